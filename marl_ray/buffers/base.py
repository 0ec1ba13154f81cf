"""What the learner asks of a buffer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from torch import Tensor

from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.data.trajectory import Arrays, TrajectoryShape
from marl_ray.models.state import Value
from marl_ray.rollout.messages import Fragment, Permit
from marl_ray.rollout.plan import Sender

Learning = Any  # an algorithm of the base class that asks for this buffer


class Turn(NamedTuple):
    """In a synchronous run each fragment has its own worker, so that timing decides nothing."""

    rank: int
    among: int


class Learned(NamedTuple):
    logged: dict[str, Tensor]  # the algorithm's metrics
    counted: dict[str, float]  # the buffer's own
    stepped: bool = True  # whether a gradient step was taken


class Buffer(Protocol):
    """It grants permits, takes fragments, and yields the work of one update at a time. It never blocks.

    `Permits` makes the calls from `grant` to `take` one at a time. The others may run beside those.
    """

    counters: tuple[str, ...]  # reasons for dropping a fragment that the metrics count by name
    notice: str  # what the user should know of its state at the start, or ''

    def grant(self, published: int, workers: int, now: float, only: Turn | None = None) -> Permit | None:
        """A permit, if a fragment that is collected with the `published` weights would be fresh enough."""

    def revoke(self, permit: Permit) -> None:
        """Its worker will not deliver."""

    def put(self, fragment: Fragment, seconds: float) -> str | None:
        """Keep a fragment that came `seconds` after its permit, or return why it is dropped."""

    @property
    def depth(self) -> int:
        """How many updates have all their fragments."""

    def take(self) -> list[Fragment]:
        """The next update's fragments, in an order that timing does not decide."""

    def stage(self, fragment: Fragment) -> Fragment:
        """The fragment as `put` takes it, on the device where it is needed."""

    def learn(
        self,
        algorithm: Learning,
        fragments: Sequence[Fragment],
        env_steps: int,
        progress: float,
        generator: torch.Generator,
    ) -> Learned:
        """One update."""

    def for_workers(self, state: Mapping[str, Value]) -> dict[str, Value]:
        """What workers hold of the algorithm's state."""

    def saved(self) -> dict[str, np.ndarray]:
        """What is kept of it, beside the checkpoints."""


@dataclass(frozen=True)
class BufferPlan(ABC):
    """A buffer as it is planned. Only its subclasses know one kind from another."""

    shape: TrajectoryShape
    envs: int  # in one learner's share of a batch
    learners: int

    @abstractmethod
    def open(self, device: torch.device, version: int, saved: Arrays, rank: int = 0) -> Buffer:
        """For a learner that has made `version` updates. `saved` is what was kept of it."""

    @abstractmethod
    def sender(self, algorithm: AlgorithmPlan) -> Callable[[], Sender]:
        """What makes its other end, on a worker."""

    @abstractmethod
    def max_lag(self, workers: int) -> int: ...

    @abstractmethod
    def fragment_envs(self, workers: int) -> int:
        """The width of a fragment, where one learner has that many workers."""

    @property
    def is_saved(self) -> bool:
        return False

    def check_fits(self, available: float, where: str) -> None:  # noqa: B027
        """Refuse one that needs more than the `available` bytes."""

    def describe(self, lag: str) -> list[tuple[str, str]]:
        """Start-up lines about what an update learns from. `lag` ends the first."""
        lines = [("batch", f"{self.envs * self.learners} envs x {self.shape.length} steps{lag}")]
        if self.learners > 1:
            lines.append(("learners", f"{self.learners}, each with {self.envs} of those envs"))
        return lines
