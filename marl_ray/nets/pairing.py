"""Two halves of an update at once, where the learner has part of a second core.

Torch's own threads split each small product and then spin at a barrier, which loses time on a core that is shared with
a worker. Two long jobs that meet once do not.
"""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import TypeVar

import torch

First = TypeVar("First")
Second = TypeVar("Second")
_helper: ThreadPoolExecutor | None = None


def use_helper(wanted: bool) -> None:
    """For this process, from now on."""
    global _helper
    if _helper is not None:
        _helper.shutdown()
    _helper = ThreadPoolExecutor(1, "helper", torch.set_num_threads, (1,)) if wanted else None


def both(first: Callable[[], First], second: Callable[[], Second]) -> tuple[First, Second]:
    """Their results. Neither may change what the other reads, a random generator included."""
    if _helper is None:
        return first(), second()
    future = _helper.submit(second)
    try:
        return first(), future.result()
    finally:
        wait([future])


def branch(generator: torch.Generator | None) -> torch.Generator | None:
    """A stream for one of the two jobs, so that their timing does not decide which numbers each gets."""
    return generator and torch.Generator().manual_seed(int(torch.randint(2**62, (), generator=generator)))
