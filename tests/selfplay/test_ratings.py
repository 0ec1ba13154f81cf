"""Ratings against win tables whose true ratings are known."""

import math

import numpy as np
import pytest

from marl_ray.selfplay.ratings import fit_ratings, points_of, rating_against, rating_intervals

TRUE = np.array([0.0, 150.0, 400.0, -100.0])
CHANCES = 1 / (1 + 10 ** ((TRUE - TRUE[:, None]) / 400)) * (1 - np.eye(4))


def test_many_games_give_the_true_ratings():
    assert fit_ratings(1e5 * CHANCES) == pytest.approx(TRUE, abs=0.1)
    others = [0, 1, 3]
    assert rating_against(TRUE[others], 1e5 * CHANCES[2, others], np.full(3, 1e5)) == pytest.approx(400, abs=0.1)


def test_an_unbeaten_player_has_the_odds_of_one_more_drawn_game():
    assert rating_against(np.zeros(1), np.array([64.0]), np.array([64.0])) == pytest.approx(400 * math.log10(129))
    assert fit_ratings(np.array([[0, 0], [64.0, 0]]))[1] == pytest.approx(400 * math.log10(129), abs=0.1)


def test_a_draw_is_half_a_point_for_each():
    counts = np.array([[[0, 0, 0], [5, 2, 1]], [[3, 4, 1], [0, 0, 0]]])
    assert points_of(counts).tolist() == [[0, 9], [7, 0]]


def test_intervals_cover_the_true_ratings_and_are_no_wider_than_they_need_be():
    rng, covered, widths, fitted = np.random.default_rng(0), [], [], []
    for seed in range(12):
        wins = rng.binomial(50, CHANCES)
        counts = np.stack([wins, 0 * wins, (50 - wins) * (1 - np.eye(4, dtype=int))], -1)
        low, high = rating_intervals(counts, seed)
        covered += list((low <= TRUE) & (high >= TRUE))[1:]
        widths.append(high - low)
        fitted.append(fit_ratings(points_of(counts)))
    assert np.mean(covered) > 0.85
    assert np.mean(widths) < 6 * np.std(fitted, 0).mean()
