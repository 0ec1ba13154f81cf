"""How far a mean score may be from the truth."""

import math

import numpy as np
from scipy.special import stdtrit

from marl_ray.support.terminal import number


def mean_interval(scores: np.ndarray) -> tuple[float, float] | None:
    """A 95% interval, or None if the scores are all the same.

    It is Student's, but reaches further towards a long tail, as Wilson's does: the variance at a true mean m is taken
    as s^2 + (m - mean) * third moment / s^2. Without that, rare wins or failures make it too narrow.
    """
    if np.ptp(scores) <= 1e-7 * np.abs(scores).max():  # what rounding makes of equal sums
        return None
    mean, variance, count = float(scores.mean()), float(scores.var(ddof=1)), len(scores)
    reach = float(stdtrit(count - 1, 0.975)) ** 2 / count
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
