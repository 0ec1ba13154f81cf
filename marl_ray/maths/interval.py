"""How far a mean score may be from the truth."""

import math
from typing import NamedTuple

import numpy as np
import scipy

from marl_ray.support.terminal import number


def mean_interval(scores: np.ndarray) -> tuple[float, float] | None:
    """A 95% interval, or None if the scores are all the same.

    It is Student's, but reaches further towards a long tail, as Wilson's does: the variance at a true mean m is taken
    as s^2 + (m - mean) * third moment / s^2. Without that, rare wins or failures make it too narrow.
    """
    if np.ptp(scores) <= 1e-7 * np.abs(scores).max():  # what rounding makes of equal sums
        return None
    mean, variance, count = float(scores.mean()), float(scores.var(ddof=1)), len(scores)
    reach = float(scipy.special.stdtrit(count - 1, 0.975)) ** 2 / count
    lean = reach * float(np.mean((scores - mean) ** 3)) / variance / 2
    leans = (max(it, it / 2) for it in (-lean, lean))  # the other side gives up less, as a sample's skew is unsure
    below, above = (it + math.sqrt(it**2 + reach * variance) for it in leans)
    return mean - below, mean + above


def say_interval(interval: tuple[float, float] | None, episodes: int) -> str:
    if interval:
        return f"95% interval {number(interval[0])} to {number(interval[1])}, from {episodes:,} episodes"
    if episodes > 1:
        return f"all {episodes:,} episodes scored the same, so there is no interval"
    return "from one episode, so there is no interval"


class Difference(NamedTuple):
    """A mean difference between two players on the same episodes, with its 95% interval. One episode gives none."""

    mean: float
    low: float | None
    high: float | None


def paired_difference(ours: np.ndarray, theirs: np.ndarray) -> Difference:
    """The luck of an episode is in both its scores, and so drops out."""
    gaps = ours - theirs
    gaps = np.where(np.abs(gaps) <= 1e-6 * np.abs(ours), 0.0, gaps)  # what rounding makes of equal sums
    mean = float(gaps.mean())
    return Difference(mean, *(mean_interval(gaps) or (mean, mean))) if len(gaps) > 1 else Difference(mean, None, None)


def say_difference(ours: str, theirs: str, found: Difference, episodes: int) -> str:
    if found.low is None or found.high is None:
        return f"{ours} and {theirs} are too close to tell from one episode."
    evidence = f"95% interval {number(found.low)} to {number(found.high)}, on the same {episodes:,} episodes"
    if found.low > 0 or found.high < 0:
        word = "better" if found.low > 0 else "worse"
        return f"{ours} is {word} than {theirs}: the difference is {number(found.mean)} ({evidence})."
    return f"{ours} and {theirs} are too close to tell: the difference is {number(found.mean)} ({evidence})."
