"""A self-play run's rating while it trains.

Weights that are evaluated play random play, which is 0, and a few earlier weights of the run, the rungs. They then
become a rung themselves, with the rating that they earned. So the rating goes on rising once random play always loses.
"""

import re
from collections.abc import Mapping, Sequence
from pathlib import PurePath

import numpy as np

from marl_ray.analysis.evaluation import Evaluation, Playing
from marl_ray.analysis.ratings import rating_against
from marl_ray.config.plan import Plan
from marl_ray.config.self_play import RANDOM, RUNGS
from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.seeds import Stream, draw_seed
from marl_ray.engine.lineup import Guest
from marl_ray.engine.players import Entrant
from marl_ray.envs.sides import find_sides, results, with_rates
from marl_ray.nets.policy import Policy
from marl_ray.runs.past import Weights, evenly_spread, pack_policies, unpack_policies
from marl_ray.support.user_code import portable

RATING = "rating"


def with_rung(ladder: Weights, version: int, weights: Weights, rating: float) -> dict[str, np.ndarray]:
    """Rungs are chosen by age alone. Keeping the highest would keep the luckiest, and inflate later ratings."""
    rungs = unpack_policies(ladder) | {version: {**weights, RATING: np.array([rating])}}
    return pack_policies({it: rungs[it] for it in evenly_spread(rungs, RUNGS)})


def rate(evaluation: Evaluation, plan: Plan, policy: Policy, version: int, ladder: Weights, steps: float) -> Playing:
    """In about `steps`. The episodes' tallies have the rating, and the rates against each opponent."""
    spec, sides = plan.spec, find_sides(plan.spec)
    rated: list[tuple[str, Guest, float | None]] = []

    def seed() -> int:
        return draw_seed(plan.config.seed, Stream.PLAYER, version, len(rated))

    rated.append((RANDOM, Entrant(RANDOM).guest(spec, seed()), 0.0))
    for rung_version, rung in unpack_policies(ladder).items():
        if rung_version != version:
            earlier = plan.make_policy()
            earlier.load_weights({name: array for name, array in rung.items() if name != RATING})
            rated.append(("past", Guest(earlier, earlier.make_generator(seed())), rung[RATING].item()))
    for name, entrant in _named(plan.opponents).items():
        rated.append((name, entrant.guest(spec, seed(), plan.config.model.custom), None))

    played, evidence, each = list[Episodes](), [], steps / (len(rated) * len(sides))
    for name, guest, rating in rated:
        for side in sides:
            episodes = yield from evaluation.play(policy, True, [(guest, ~side.seats)], (version, len(played)), each)
            played.append(with_rates(episodes, side, f"versus_{name}/"))
            if rating is not None:
                evidence.append((rating, (results(side, episodes) + 1).sum() / 2, len(episodes.lengths)))
    everything = join_episodes(spec, played)
    tally = np.tile([rating_against(*np.array(evidence).T), 1.0], (len(everything.lengths), 1))
    return everything._replace(tallies=everything.tallies | {RATING: tally})


def _named(opponents: Sequence[Entrant]) -> Mapping[str, Entrant]:
    """Fixed opponents, by the names that they have in metrics."""
    found: dict[str, Entrant] = {}
    for number, entrant in enumerate(opponents, 1):
        name = re.sub(r"\W", "_", PurePath(portable(entrant.name).rpartition(":")[2]).name)
        if entrant.name != RANDOM:
            found[f"{name}_{number}" if name in (*found, RANDOM, "past") else name] = entrant
    return found
