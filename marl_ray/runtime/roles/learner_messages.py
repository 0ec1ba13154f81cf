"""What the driver and a learner say to each other."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from marl_ray.monitoring.meter import Collected, Updated
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runtime.roles.messages import Underway


class Seat(NamedTuple):
    """Where a learner is, and what it can use."""

    address: str
    port: int  # at which the first of several waits for the others
    cuda: bool
    notice: str


class Started(NamedTuple):
    snapshot: Snapshot
    device: str
    notices: tuple[str, ...]
    counters: tuple[str, ...]  # the feed's


class Start(NamedTuple):
    """What a learner goes on from."""

    snapshot: Snapshot | None = None
    progress: float = 0.0  # where the snapshot's schedules stood
    inherited: Mapping[str, np.ndarray] | None = None


class Spent(NamedTuple):
    """The budgets that the driver counts, as they stand when the learner's loop begins."""

    seconds: float
    earlier_seconds: float  # of those, in earlier invocations
    episodes: int


class Report(NamedTuple):
    """All that has happened since the last one."""

    collected: list[Collected]
    underway: list[Underway]
    updated: list[Updated]
    scheduled: dict[int, tuple[int, Snapshot]]  # by version: the step that its evaluation stands for, and its state
    queue_depth: int
    snapshot: Snapshot | None  # as of the last update that has been reported
    shard: dict[str, np.ndarray]  # with a snapshot: what a checkpoint keeps of this learner's feed
