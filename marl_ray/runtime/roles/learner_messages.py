"""What the driver and a learner say to each other."""

from typing import NamedTuple

from marl_ray.data.checkpoint import Snapshot
from marl_ray.data.trajectory import Arrays
from marl_ray.learner.learner import Update
from marl_ray.rollout.messages import Place
from marl_ray.runtime.roles.messages import Underway


class Seat(NamedTuple):
    """Where a learner is, and what it can use."""

    address: str
    port: int  # at which the first of several waits for the others
    cuda: bool
    notice: str
    secret: bytes  # the first one's is what all must know


class Started(NamedTuple):
    snapshot: Snapshot
    device: str
    notices: tuple[str, ...]
    counters: tuple[str, ...]  # the buffer's


class Start(NamedTuple):
    """What a learner goes on from."""

    snapshot: Snapshot | None = None
    progress: float = 0.0  # where the snapshot's schedules stood
    inherited: Arrays | None = None


class Spent(NamedTuple):
    """The budgets that the driver counts, as they stand when the learner's loop begins."""

    seconds: float
    earlier_seconds: float  # of those, in earlier invocations
    episodes: int


class Collected(NamedTuple):
    """One fragment that reached the learner."""

    place: Place
    env_steps: int
    episodes: int
    dropped: str | None  # why it was not used
    collect_seconds: float
    transfer_seconds: float
    sections: dict[str, float]  # seconds within collecting
    running_score: float | None  # of its worker's unfinished episodes
    notices: tuple[str, ...] = ()


class Updated(NamedTuple):
    update: Update
    at: float  # the run's training time when it ended
    seconds: float
    sections: dict[str, float]  # seconds within it
    notices: tuple[str, ...] = ()


class Report(NamedTuple):
    """All that has happened since the last one."""

    collected: list[Collected]
    underway: list[Underway]
    updated: list[Updated]
    scheduled: dict[int, tuple[int, Snapshot]]  # by version: the step that its evaluation stands for, and its state
    queue_depth: int
    snapshot: Snapshot | None  # as of the last update that has been reported
