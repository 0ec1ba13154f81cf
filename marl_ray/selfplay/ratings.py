"""Bradley-Terry ratings on Elo's scale: P(i beats j) = 1 / (1 + 10^((R_j - R_i) / 400)). A draw is half a win."""

import math

import numpy as np

SCALE = 400 / math.log(10)
RESAMPLES = 200


def rating_against(ratings: np.ndarray, points: np.ndarray, games: np.ndarray) -> float:
    """The likeliest rating of a player that took `points` of `games` from opponents whose `ratings` are known.

    One more game, drawn and shared among the opponents, keeps the rating of an unbeaten player finite.
    """
    from scipy.optimize import brentq  # here, because every run imports this file as it starts
    from scipy.special import expit

    points, games = points + 0.5 / len(ratings), games + 1 / len(ratings)
    return brentq(lambda own: (points - games * expit((own - ratings) / SCALE)).sum(), -1e6, 1e6)


def fit_ratings(points: np.ndarray) -> np.ndarray:
    """The likeliest ratings, with the first player at 0. `points[i, j]` is what i took from j.

    Each player has one more game here too.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit

    count = len(points)
    points = points + 0.5 / (count - 1) * (1 - np.eye(count))

    def cost(rest: np.ndarray) -> tuple[float, np.ndarray]:
        strengths = np.append(0.0, rest)
        gaps = strengths[:, None] - strengths
        surprise = points * expit(-gaps)
        return -(points * log_expit(gaps)).sum(), (surprise.sum(0) - surprise.sum(1))[1:]

    return SCALE * np.append(0.0, minimize(cost, np.zeros(count - 1), jac=True).x)


def rating_intervals(counts: np.ndarray, seed: int) -> np.ndarray:
    """[2, players] 95% bootstrap intervals. `counts[i, j]` has i's wins, draws and losses on the first side."""
    rng, games = np.random.default_rng(seed), counts.sum(-1)
    # With the same extra game, or a clean sweep would seem to leave no doubt.
    probs = (counts + 1 / 3) / (games[..., None] + 1)
    resampled = [fit_ratings(points_of(rng.multinomial(games, probs))) for _ in range(RESAMPLES)]
    fitted = fit_ratings(points_of(counts))
    low, high = np.percentile(resampled, [2.5, 97.5], axis=0)
    return np.stack([np.minimum(low, fitted), np.maximum(high, fitted)])


def points_of(counts: np.ndarray) -> np.ndarray:
    """[players, players] from both sides."""
    wins, draws, losses = np.moveaxis(counts, -1, 0)
    return wins + draws / 2 + (losses + draws / 2).T


def share_of_gains(ours: np.ndarray, theirs: np.ndarray) -> float:
    """Of |a - b| over all pairs, the share from those where ours is higher. It is over half just if our mean is."""
    theirs = np.sort(theirs)
    below = np.searchsorted(theirs, ours)
    gain = np.mean(below * ours - np.append(0.0, theirs.cumsum())[below]) / len(theirs)
    both = 2 * gain - (ours.mean() - theirs.mean())
    return float(np.clip(gain / both, 0, 1)) if both > 1e-6 * np.abs(theirs).mean() else 0.5
