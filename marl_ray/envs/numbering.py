"""Numbers for the copies of an env, so that each can have a port or a folder of its own."""

import getpass
import tempfile
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

from marl_ray.support.values import Section

PARAMETER = "env_index"
MOST_EVALUATORS = 8


class Owner(NamedTuple):
    """One of the processes of a run that make envs."""

    number: int = 0
    among: int = 1


class Owners(NamedTuple):
    """Workers count from 1, as in RLlib. The first evaluator is 0, and the others and the driver come last."""

    workers: int = 1

    def worker(self, slot: int) -> Owner:
        return Owner(1 + slot, self.workers + MOST_EVALUATORS + 1)

    def evaluator(self, index: int) -> Owner:
        return self.worker(self.workers + index - 1 if index else -1)

    @property
    def driver(self) -> Owner:
        return self.evaluator(MOST_EVALUATORS)


class EnvConfig(dict):
    """The one argument of an RLlib env, with the attributes of RLlib's `EnvContext`."""

    remote = recreated_worker = False

    def __init__(self, values: Section, worker_index: int, vector_index: int, num_workers: int) -> None:
        super().__init__(values)
        self.worker_index, self.vector_index, self.num_workers = worker_index, vector_index, num_workers


def claim_index(owner: Owner, until: ExitStack) -> int:
    """The owner's lowest number that no live copy on this machine has. It is free again when `until` closes.

    Owners' numbers interleave, which keeps a run's copies apart across machines. A lock on a file keeps them apart from
    those of other runs, and from those of a worker that is still ending. It goes with its process.
    """
    from filelock import FileLock, Timeout

    folder = Path(tempfile.gettempdir(), f"marl_ray-env-index-{getpass.getuser()}")
    folder.mkdir(exist_ok=True)
    for index in count(owner.number, owner.among):
        with suppress(Timeout):
            until.enter_context(FileLock(folder / str(index), blocking=False, thread_local=False))
            break
    return index
