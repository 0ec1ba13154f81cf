"""The learner's side of self-play: the pool of past policies, the results against each, and who is played next."""

from collections.abc import Callable, Sequence

import numpy as np

from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.data.trajectory import Arrays
from marl_ray.rollout.messages import Fragment, Opponent, Ticket
from marl_ray.rollout.seating import LEAGUE, OpponentPool
from marl_ray.selfplay.past import evenly_spread, pack_policies, unpack_policies
from marl_ray.selfplay.plan import SelfPlay
from marl_ray.selfplay.sides import find_sides, results

RESULTS = f"{LEAGUE}results"
DECAY = 0.99  # of what earlier games against an opponent count, for each new one (Vinyals et al. 2019)
# Each opponent under way costs a forward pass for each row, so an update's episodes choose among a few draws.
DRAWS, BATCHED_DRAWS = 4, 2


def hardness(points: float, games: float) -> float:
    """Prioritised fictitious self-play's (1 - x)^2. x is the learner's mean result, after one draw as a prior."""
    return (1 - (points + 0.5) / (games + 1)) ** 2


class League(OpponentPool):
    """A snapshot's id is the version of its weights. Fixed opponents have -1, -2 and so on."""

    def __init__(self, plan: SelfPlay, saved: Arrays) -> None:
        self._tickets: dict[int, Ticket] = {}
        self._plan, self._settings, self._sides = plan, plan.settings, find_sides(plan.spec)
        self.snapshots = unpack_policies(saved, LEAGUE)
        self._results = {int(who): (points, games) for who, points, games in saved.get(RESULTS, np.zeros((0, 3)))}
        self._arrays = pack_policies(self.snapshots, LEAGUE)

    def see(self, fragments: Sequence[Fragment]) -> None:
        for fragment in fragments:
            assert fragment.games is not None
            first_side = results(self._sides[0], fragment.episodes)
            for index in np.flatnonzero(fragment.games.pooled):
                who, result = (
                    int(fragment.games.opponents[index]),
                    first_side[index] * (1 - 2 * fragment.games.sides[index]),
                )
                points, games = self._results.get(who, (0.0, 0.0))
                self._results[who] = DECAY * points + (result + 1) / 2, DECAY * games + 1

    def advance(self, version: int, weights: Callable[[], Arrays]) -> None:
        """Take a snapshot if one is due."""
        if self.snapshots and version - max(self.snapshots) < self._settings.snapshot_updates:
            return
        snapshots = self.snapshots | {version: {name: array.copy() for name, array in weights().items()}}
        self.snapshots = {it: snapshots[it] for it in evenly_spread(snapshots, self._settings.pool_size)}
        self._arrays = pack_policies(self.snapshots, LEAGUE)
        self._results = {who: it for who, it in self._results.items() if who < 0 or who in self.snapshots}

    def probs(self) -> dict[int, float]:
        members = [*range(-len(self._settings.opponents), 0), *self.snapshots]
        weights = np.array([hardness(*self._results.get(who, (0.0, 0.0))) for who in members])
        return dict(zip(members, weights / weights.sum(), strict=True))

    def draw(self, version: int) -> list[int]:
        """The opponents for episodes that start with these weights."""
        rng, probs = np.random.default_rng(draw_seeds(self._plan.seed, Stream.LEAGUE, version)), self.probs()
        count = BATCHED_DRAWS if self._plan.spec.batched else DRAWS
        return rng.choice(list(probs), count, p=list(probs.values())).tolist()

    def opponents(self, version: int, share: Callable[[Arrays], Ticket]) -> tuple[Opponent, ...]:
        """A snapshot is shared once."""
        drawn = self.draw(version)
        self._tickets = {who: ticket for who, ticket in self._tickets.items() if who in self.snapshots}
        for who in drawn:
            if who in self.snapshots and who not in self._tickets:
                self._tickets[who] = share(self.snapshots[who])
        return tuple(Opponent(who, self._tickets.get(who)) for who in drawn)

    def arrays(self) -> dict[str, np.ndarray]:
        table = np.array([(who, *counts) for who, counts in self._results.items()], float).reshape(-1, 3)
        return self._arrays | {RESULTS: table}
