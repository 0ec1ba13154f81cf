"""A player beside its baselines, on the same episodes."""

from collections.abc import Mapping

from marl_ray.data.episodes import Episodes, episode_metrics, scores
from marl_ray.data.spec import Spec
from marl_ray.maths.interval import paired_difference, say_difference
from marl_ray.support.terminal import aligned, number
from marl_ray.support.values import Values


def compare(spec: Spec, score: str, ours: Episodes, baselines: Mapping[str, Episodes]) -> dict[str, Values]:
    """For each baseline: its score, how far ours is above that, the interval of that, and its other means."""
    found = {}
    for name, theirs in baselines.items():
        mean, low, high = paired_difference(scores(spec, ours, score), scores(spec, theirs, score))
        interval = None if low is None else [low, high]
        found[name] = episode_metrics(spec, theirs, score) | {"difference": mean, "interval": interval}
        found[name]["scores"] = scores(spec, theirs, score).tolist()
    return found


def comparison_lines(who: str, spec: Spec, score: str, ours: Episodes, baselines: Mapping[str, Episodes]) -> list[str]:
    """For each baseline, a table of the score and the env's own metrics, and a sentence."""
    lines = []
    for name, theirs in baselines.items():
        paired = {"score": (scores(spec, ours, score), scores(spec, theirs, score))}
        for metric in (it for it in ours.tallies if it in theirs.tallies):
            a, b = ours.tallies[metric], theirs.tallies[metric]
            if (both := (a[:, 1] > 0) & (b[:, 1] > 0)).any():
                label = metric if both.all() else f"{metric}, in the {both.sum():,} episodes where both have it"
                paired[label] = a[both, 0] / a[both, 1], b[both, 0] / b[both, 1]
        rows = [["", who, name, "difference", "95% interval"]]
        for metric, (a, b) in paired.items():
            mean, low, high = paired_difference(a, b)
            rows.append([metric, number(a.mean()), number(b.mean()), number(mean), f"{number(low)} to {number(high)}"])
        sentence = say_difference(who, name, paired_difference(*paired["score"]), len(ours.lengths))
        lines += ["", *aligned(rows, left=0), sentence]
    return lines
