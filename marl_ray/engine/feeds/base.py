"""What the learner asks of a feed."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np

from marl_ray.config.plan import Plan
from marl_ray.data.trajectory import Trajectory
from marl_ray.engine.feeds.images import shrink
from marl_ray.engine.parts import Part, Permit

if TYPE_CHECKING:  # workers import this file
    from torch import Generator, Tensor


class Turn(NamedTuple):
    """In a synchronous run each part has its own worker, so that timing decides nothing."""

    rank: int
    among: int


class Learned(NamedTuple):
    logged: dict[str, "Tensor"]  # the algorithm's metrics
    counted: dict[str, float]  # the feed's own
    stepped: bool = True  # whether a gradient step was taken


class Feed(Protocol):
    """It grants permits, takes parts, and yields the work of one update at a time. It never blocks.

    `Permits` makes the calls from `grant` to `take` one at a time. The others may run beside those.
    """

    counters: tuple[str, ...]  # reasons for dropping a part that the metrics count by name
    notice: str  # what the user should know of its state at the start, or ''

    def grant(self, published: int, workers: int, now: float, only: Turn | None = None) -> Permit | None:
        """A permit, if a part that is collected with the `published` weights would be fresh enough."""

    def revoke(self, permit: Permit) -> None:
        """Its worker will not deliver."""

    def put(self, part: Part, seconds: float) -> str | None:
        """Keep a part that came `seconds` after its permit, or return why it is dropped."""

    @property
    def depth(self) -> int:
        """How many updates have all their parts."""

    def take(self) -> list[Part]:
        """The next update's parts, in an order that timing does not decide."""

    def stage(self, part: Part) -> Part:
        """The part as `put` takes it, on the device where it is needed."""

    def learn(
        self, algorithm: Any, parts: Sequence[Part], env_steps: int, progress: float, generator: "Generator"
    ) -> Learned:
        """One update."""

    def for_workers(self, state: Mapping[str, Any]) -> dict[str, Any]:
        """What workers hold of the algorithm's state."""

    def saved(self, beside: bool = False) -> dict[str, np.ndarray]:
        """What each checkpoint keeps of it or, with `beside`, what one file beside them does."""


class Sender:
    """A feed's other end, on a worker. This one holds nothing but the policy, and sends trajectories."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan

    def load(self, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
        """Take in what `Feed.for_workers` gave, and return the policy's share."""
        return weights

    def payload(self, trajectory: Trajectory) -> Any:
        return shrink(trajectory, self._plan) if self._plan.spec.has_images else trajectory
