"""What an agent, or an episode, is doing in one row, and what follows from that for learning.

| status     | policy loss | value loss | the row before it bootstraps | memory      |
|------------|-------------|------------|------------------------------|-------------|
| ACTIVE     | yes         | yes        | yes, trace continues         | kept        |
| WAITING    | no          | yes        | yes, trace continues         | kept        |
| TRUNCATED  | no          | no         | yes, trace stops             | reset after |
| TERMINATED | no          | no         | no                           | reset after |
| ABSENT     | no          | no         | no                           | reset after |

A time limit does not change whose turn it was. Built-in algorithms are told, by `TRUNCATED_WAITING` in place of
TRUNCATED. Others see only the five above.

The predicates take NumPy arrays or tensors.
"""

from enum import IntEnum
from typing import Any

Array = Any  # of NumPy or of torch


class Status(IntEnum):
    ACTIVE = 0
    WAITING = 1  # alive, but not its turn
    TRUNCATED = 2
    TERMINATED = 3
    ABSENT = 4


TRUNCATED_WAITING = 5


def acts(status: Array) -> Array:
    """Rows whose action reached the env."""
    return status == Status.ACTIVE.value


def alive(status: Array) -> Array:
    """Rows that have a successor: they carry a value loss, the trace and the memory."""
    return status <= Status.WAITING.value


def has_future(status: Array) -> Array:
    """Rows whose value stands for reward still to come, so that the row before may bootstrap from it."""
    return (status <= Status.TRUNCATED.value) | (status == TRUNCATED_WAITING)


def waits(status: Array) -> Array:
    """Rows in which it is another's turn."""
    return (status == Status.WAITING.value) | (status == TRUNCATED_WAITING)


def cut_short(status: Array, where: Array, keep_turn: bool) -> Array:
    """With a time limit for those that are alive `where` it says."""
    later = Status.TRUNCATED.value - status
    if keep_turn:
        later = later + status * (TRUNCATED_WAITING - Status.TRUNCATED.value)
    return status + later * (where & alive(status))


def shown(status: Array, ended: bool) -> Array:
    """Rows whose observation a deployed policy is given. With `ended`, that includes an agent's last."""
    return (status <= (Status.TERMINATED if ended else Status.TRUNCATED).value) & (status != Status.WAITING.value)
