"""Who sits where in training. With these two classes the learning policy has every seat. Self-play has its own."""

from collections.abc import Callable, Sequence

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.trajectory import Arrays
from marl_ray.rollout.mapping import PolicyMapping
from marl_ray.rollout.messages import Fragment, Games, Opponent, Ticket

LEAGUE = "league."  # how the arrays of an `OpponentPool` start, among the learner's


class Seating:
    """A worker's end."""

    def start(self, mapping: PolicyMapping, seed: int) -> None:
        """With fresh envs."""

    def meet(self, opponents: Sequence[Opponent], fetch: Callable[[Ticket], Arrays]) -> None:
        """These have come with the latest weights."""

    def forget(self) -> None:
        """The learner has been replaced."""

    def stepped(self, started: np.ndarray, scored: np.ndarray) -> None:
        """In the latest row, episodes have `started` in some envs [B], and been played to their end in others."""

    def take(self, episodes: Episodes) -> tuple[Episodes, Games | None]:
        """The episodes since the last call, and who played in each."""
        return episodes, None


class OpponentPool:
    """The learner's end."""

    def __init__(self, saved: Arrays) -> None:
        """`saved` has what `arrays` gave, if the run goes on from a checkpoint."""

    def see(self, fragments: Sequence[Fragment]) -> None:
        """Those of an update."""

    def advance(self, version: int, weights: Callable[[], Arrays]) -> None:
        """The learning policy has reached this version."""

    def opponents(self, version: int, share: Callable[[Arrays], Ticket]) -> tuple[Opponent, ...]:
        """Those that go to the workers with these weights."""
        return ()

    def arrays(self) -> dict[str, np.ndarray]:
        return {}
