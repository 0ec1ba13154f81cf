"""How a run is scored. Here it is by the returns of its episodes. Self-play has a way of its own."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import ClassVar, Literal

import numpy as np

from marl_ray.data.checkpoint import Checkpoint, Snapshot
from marl_ray.data.episodes import Episodes, episode_metrics, join_episodes, scores
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Arrays
from marl_ray.maths.interval import Difference, mean_interval, paired_difference, say_difference, say_interval
from marl_ray.rollout.evaluation import EndlessEpisodeError, Evaluation, Playing
from marl_ray.rollout.mapping import Trained
from marl_ray.support.terminal import number, printable
from marl_ray.support.values import Section, Values

BASELINE = "baseline/"
SAMPLED = "sampled"  # a tally of 1 that marks the episodes as such
BOUNDS = ("score_low", "score_high")
Metrics = Mapping[str, float]


@dataclass(frozen=True)
class Scoring:
    spec: Spec
    score: str
    play: Literal["auto", "greedy", "sampled"]
    episodes: int  # the most in a match
    may_sample: bool  # whether `auto` may choose sampling

    _: KW_ONLY
    baselines: tuple[str, ...] = ()  # whose scores of the same episodes are tallies
    epsilon: float | None = None  # if what is sampled is the likeliest action, or with this chance a random one

    in_training: ClassVar[bool] = True  # whether training episodes have a score as well
    rated: ClassVar[bool] = False  # whether it plays matches
    usually_samples: ClassVar[bool] = False  # with `auto`, until an evaluation has chosen
    fewest: ClassVar[int] = 4  # episodes that make an evaluation worth having
    spacing: ClassVar[float] = 0.0  # by default, evaluations are at least this share of the run so far apart

    @property
    def samples_at_first(self) -> bool:
        return self.play == "sampled" or (self.play == "auto" and self.usually_samples)

    def way(self, samples: bool) -> str:
        return way_of_playing(samples, self.epsilon)

    @property
    def matches(self) -> int:
        """The most in an evaluation."""
        return 1

    def evaluate(self, evaluation: Evaluation, policy: Trained, checkpoint: Checkpoint, steps: float) -> Playing:
        """In about `steps`, greedily or by sampling, whichever scores more. The likeliest action can walk in circles.

        Training samples, so sampling is tried only where greedy play is behind its score.
        """
        training_score = checkpoint.counters.get("training_score")
        if self.play == "sampled":
            return marked((yield from evaluation.play(policy, True, steps=steps)))
        if self.play == "greedy" or training_score is None or not self.may_sample:
            return (yield from evaluation.play(policy, steps=steps))
        until = evaluation.played.steps + steps
        try:
            greedy = yield from evaluation.play(policy, steps=steps / 2)
        except EndlessEpisodeError:
            return marked((yield from evaluation.play(policy, True, steps=steps / 2)))
        ours, left = scores(self.spec, greedy, self.score), until - evaluation.played.steps
        if ours.mean() + _error(ours) < training_score:
            sampled = yield from evaluation.play(policy, True, steps=left)
            theirs = scores(self.spec, sampled, self.score)
            better = theirs.mean() - ours.mean() > np.hypot(_error(ours), _error(theirs))
            return marked(sampled) if better else greedy
        if len(ours) == self.episodes or left < steps / 2:
            return greedy
        more = yield from evaluation.play(policy, steps=left, episodes=range(len(ours), self.episodes))
        return join_episodes(self.spec, [greedy, more])

    def result(self, episodes: Episodes) -> dict[str, float]:
        """Of what `evaluate` played."""
        scored, result = scores(self.spec, episodes, self.score), episode_metrics(self.spec, episodes, self.score)
        for name in self.baselines:
            lead = paired_difference(scored, episodes.tallies[BASELINE + name][:, 0])
            result |= {
                f"lead{end}/{name}": it for end, it in zip(("", "_low", "_high"), lead, strict=True) if it is not None
            }
        return result | dict(zip(BOUNDS, mean_interval(scored) or (), strict=False))

    def excess(self, result: Metrics) -> float:
        """How far it is over its limits. Only weights with the least of this can be the best."""
        return 0.0

    def of_training(self, metrics: dict[str, float]) -> dict[str, float]:
        """Those of the training episodes' means that say something of the policy."""
        return metrics

    def ladder(self, before: Arrays, snapshot: Snapshot, result: Metrics) -> Arrays:
        """What later evaluations need of earlier ones."""
        return before

    def standing(self, result: Metrics) -> dict[str, float]:
        """What every metrics line has of the latest result."""
        return {}

    def summary(self, result: Metrics, best: Checkpoint | None) -> Values:
        """What the summary has of it, beyond what every run's does."""
        return {name: value for name, value in result.items() if name.startswith((BASELINE, "lead"))}

    def introduction(self) -> list[tuple[str, str]]:
        """Start-up lines."""
        return []

    def cells(self, line: Metrics, result: Metrics) -> dict[str, str]:
        """Columns of the progress table."""
        score = f"{number(line['running_score'])} so far" if "running_score" in line else number(line.get("score"))
        play = self.way(SAMPLED in result if result else self.samples_at_first)
        cells = {"score": score, play: number(result.get("score"))}
        return cells | {printable(name): number(result.get(BASELINE + name)) for name in self.baselines}

    def conclusion(self, summary: Section, last: str) -> list[str]:
        """The end of a run's closing line, and any more lines. `last` is its last evaluation's score."""
        play, episodes = summary["evaluation_play"], summary["evaluation_episodes"]
        lines = [f"score {number(summary['score'])}, {play} {last}"]
        if episodes:
            lines.append(f"{play} score: {say_interval(summary['evaluation_interval'], episodes)}")
        for name in self.baselines if episodes else ():
            lead = Difference(
                summary[f"lead/{name}"], summary.get(f"lead_low/{name}"), summary.get(f"lead_high/{name}")
            )
            lines.append(say_difference("the run", name, lead, episodes))
        return lines


class FromLogs(Scoring):
    """Its training episodes are another's, so only evaluations give a score."""

    in_training = False

    def of_training(self, metrics: dict[str, float]) -> dict[str, float]:
        return {}

    def standing(self, result: Metrics) -> dict[str, float]:
        return {"score": result["score"]}

    def introduction(self) -> list[tuple[str, str]]:
        if self.episodes:
            return [("score", "from evaluations alone, which is all that the env is used for")]
        return [("score", "none: the logs do not tell how good the policy is. With --env, it is evaluated")]


def way_of_playing(samples: bool, epsilon: float | None) -> str:
    return "greedy" if not samples else f"{epsilon:g}-greedy" if epsilon else "sampled"


def marked(episodes: Episodes) -> Episodes:
    return episodes._replace(tallies=episodes.tallies | {SAMPLED: np.ones((len(episodes.lengths), 2))})


def _error(values: np.ndarray) -> float:
    """Of their mean, and no less than what rounding makes of equal sums."""
    return float(values.std() / np.sqrt(max(1, len(values) - 1)) + 1e-6 * np.abs(values).mean())
