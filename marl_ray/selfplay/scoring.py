"""A run's rating in a game with two sides, while it trains.

Weights that are evaluated play random play, which is 0, and a few earlier weights of the run, the rungs. They then
become a rung themselves, with the rating that they earned. So the rating goes on rising once random play always loses.
Each game is played twice, with the sides swapped and the same luck.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from marl_ray.config.players import RANDOM
from marl_ray.data.checkpoint import Checkpoint, Snapshot
from marl_ray.data.episodes import Episodes, episode_metrics, join_episodes
from marl_ray.data.seeds import Stream, draw_seed
from marl_ray.data.trajectory import Arrays
from marl_ray.rollout.evaluation import FEWEST_EVALUATED, Evaluation, Playing
from marl_ray.rollout.mapping import Player, Trained
from marl_ray.rollout.players import Entrant, by_short_name
from marl_ray.rollout.scoring import Metrics, Scoring
from marl_ray.selfplay.past import evenly_spread, pack_policies, unpack_policies
from marl_ray.selfplay.plan import SelfPlay
from marl_ray.selfplay.ratings import rating_against
from marl_ray.selfplay.sides import (
    DECIDED,
    RESULTS,
    are_decided,
    find_sides,
    say_rates,
    share_of_points,
    with_rates,
    worth_in_games,
)
from marl_ray.support.terminal import number, printable
from marl_ray.support.user_code import portable
from marl_ray.support.values import Section, Values

RATING, RUNGS = "rating", 4


@dataclass(frozen=True)
class Rating(Scoring):
    plan: SelfPlay
    make_policy: Callable[[], Trained]
    self_play: bool  # or the run is only rated

    in_training = False
    rated = True
    fewest = 80  # for up to ten matches
    spacing = 1 / 8  # later weights differ less, so it takes more games to tell them apart

    @property
    def matches(self) -> int:
        """Each side plays random play and each other opponent."""
        return 2 * (1 + RUNGS + len(self.plan.fixed))

    def evaluate(self, evaluation: Evaluation, policy: Trained, checkpoint: Checkpoint, steps: float) -> Playing:
        """The episodes' tallies have the rating, and the rates against each opponent."""
        sides, version, opponents = find_sides(self.spec), checkpoint.snapshot.version, self._opponents(checkpoint)
        played, games = list[Episodes](), range(self._games(checkpoint, steps / (len(opponents) * len(sides))))
        for index, (name, player, _) in enumerate(opponents):
            for side in sides:
                seated, match = [(player, ~side.seats)], (version, index)
                episodes = yield from evaluation.play(policy, self.play == "sampled", seated, match, episodes=games)
                played.append(with_rates(episodes, side, f"versus_{name}/"))
        everything, decided, evidence = join_episodes(self.spec, played), are_decided(sides, played), []
        for (_, _, rating), first, second in zip(opponents, played[::2], played[1::2], strict=True):
            if rating is not None:
                worth = worth_in_games(sides, first, second, decided)
                evidence.append((rating, worth * share_of_points(sides, first, second, decided), worth))
        found = {RATING: rating_against(*np.array(evidence).T), DECIDED: decided}
        tallies = {name: np.tile([value, 1.0], (len(everything.lengths), 1)) for name, value in found.items()}
        return everything._replace(tallies=everything.tallies | tallies)

    def _games(self, checkpoint: Checkpoint, steps: float) -> int:
        """How many fit into about `steps`, if they are as long as training's."""
        if steps == math.inf:
            return self.episodes
        length = checkpoint.counters.get("episode_length", self.spec.horizon or math.inf)
        return min(self.episodes, max(FEWEST_EVALUATED, int(steps / length)))

    def _opponents(self, checkpoint: Checkpoint) -> list[tuple[str, Player, float | None]]:
        """Each with its name in metrics, and its rating if it has one."""
        found: list[tuple[str, Player, float | None]] = []

        def seed() -> int:
            return draw_seed(self.plan.seed, Stream.PLAYER, checkpoint.snapshot.version, len(found))

        found.append((RANDOM, Entrant(RANDOM).player(self.spec, seed()), 0.0))
        for version, rung in unpack_policies(checkpoint.ladder).items():
            if version != checkpoint.snapshot.version:
                earlier = self.make_policy()
                earlier.load_weights({name: array for name, array in rung.items() if name != RATING})
                generator = earlier.make_generator(seed()) if self.play == "sampled" else None
                found.append(("past", Player(earlier, generator), rung[RATING].item()))
        for name, entrant in by_short_name(
            [it for it in self.plan.fixed if it.name != RANDOM], (RANDOM, "past")
        ).items():
            found.append((name, entrant.player(self.spec, seed(), self.plan.model), None))
        return found

    def result(self, episodes: Episodes) -> dict[str, float]:
        metrics = episode_metrics(self.spec, episodes, self.score)
        return metrics | {"score": metrics[RATING]}

    def ladder(self, before: Arrays, snapshot: Snapshot, result: Metrics) -> Arrays:
        """Rungs are chosen by age alone. Keeping the highest would keep the luckiest, and inflate later ratings."""
        rungs = unpack_policies(before) | {snapshot.version: {**snapshot.policy, RATING: np.array([result[RATING]])}}
        return pack_policies({it: rungs[it] for it in evenly_spread(rungs, RUNGS)})

    def of_training(self, metrics: dict[str, float]) -> dict[str, float]:
        return {name: value for name, value in metrics.items() if name != "score"}

    def standing(self, result: Metrics) -> dict[str, float]:
        return dict.fromkeys(("score", RATING), result[RATING])

    def summary(self, result: Metrics, best: Checkpoint | None) -> Values:
        return {name: value for name, value in result.items() if name.startswith((RATING, "versus_"))}

    def introduction(self) -> list[tuple[str, str]]:
        settings, sides = self.plan.settings, " against ".join(side.name for side in find_sides(self.spec))
        score = ("score", "a rating: random play is 0, and a lead of 400 means odds of 10 to 1")
        if not self.self_play:
            return [score]
        pool = ", ".join([f"up to {settings.pool_size} snapshots", *map(portable, settings.opponents)])
        pooled = f"; {settings.pool_share:.0%} of episodes against a pool of {pool}" * bool(settings.pool_share)
        return [("self-play", sides + pooled), score]

    def cells(self, line: Metrics, result: Metrics) -> dict[str, str]:
        cells = {RATING: f"{result[RATING]:z,.0f}" if result else "-"}
        for side in find_sides(self.spec):
            if not result.get(DECIDED, 1):
                cells[printable(f"{side.name} v random")] = number(result[f"versus_random/return/{side.name}"])
                continue
            rates = [result.get(f"versus_random/{word}_rate/{side.name}") for word in RESULTS]
            shown = "/".join(f"{100 * rate:.0f}" for rate in rates if rate is not None)
            cells[printable(f"{side.name} v random W/D/L")] = shown or "-"
        return cells

    def conclusion(self, summary: Section, last: str) -> list[str]:
        lines = [f"rating {last}"]
        for prefix in dict.fromkeys(name.partition("/")[0] for name in summary if name.startswith("versus_")):
            who = "earlier weights" if prefix == "versus_past" else prefix.removeprefix("versus_")
            for side in find_sides(self.spec):
                lines.append(f"as {side.name} against {who}: {say_rates(summary, side, f'{prefix}/')}")
        return lines
