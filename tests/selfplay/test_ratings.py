"""Ratings against win tables whose true ratings are known."""

import json
import math
import shutil

import numpy as np
import pytest

from marl_ray.cli.main import main
from marl_ray.data.episodes import Episodes
from marl_ray.envs.loading import EnvRecipe
from marl_ray.launch.survey.games import hides_nothing
from marl_ray.selfplay.ratings import fit_ratings, points_of, rating_against, rating_intervals, share_of_gains
from marl_ray.selfplay.sides import Side, are_decided, find_sides, results, share_of_points, worth_in_games
from tests.making import played_at_random, train
from tests.toys import toy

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


SIDES = [Side(name, (name,), np.arange(2) == index) for index, name in enumerate("ab")]


def played(*returns, **tallies):
    return Episodes(np.array(returns, float).T, np.ones(len(returns[0]), int), tallies)


def test_the_share_of_gains_equals_its_formula():
    ours, theirs = np.random.default_rng(0).integers(-3, 9, 50) / 2, np.random.default_rng(1).integers(5, size=31) * 1.0
    gaps = np.subtract.outer(ours, theirs)
    assert share_of_gains(ours, theirs) == pytest.approx(gaps.clip(0).sum() / abs(gaps).sum())
    assert share_of_gains(np.full(3, 0.1), np.full(7, 0.1)) == 0.5


def test_one_large_win_outweighs_many_small_losses():
    won = np.array([13.0, -1, -1, -1])
    first, second = played(won, -won), played(-won, won)
    assert not are_decided(SIDES, [first, second])
    assert share_of_points(SIDES, first, second, True) == 0.25
    assert share_of_points(SIDES, first, second, False) > 0.6


def test_a_side_that_always_earns_more_is_compared_with_itself():
    first, second = played([30, 20, 40], [-30, -25, -40]), played([10, 0, 25], [-10, -2, -25])
    assert share_of_points(SIDES, first, second, True) == 0.5
    assert share_of_points(SIDES, first, second, False) == pytest.approx(
        1 - share_of_points(SIDES, second, first, False)
    )
    assert share_of_points(SIDES, first, second, False) > 0.8


def test_both_ways_agree_where_there_are_only_wins_and_losses():
    won = np.array([1.0, 1, 1, -1])
    matches = played(won, -won), played(-won, won)
    assert are_decided(SIDES, matches)
    assert [share_of_points(SIDES, *matches, it) for it in (True, False)] == pytest.approx([0.75, 0.75])


@pytest.mark.parametrize(("shared", "factor"), [(0, 1), (3, 10)])
def test_games_count_for_more_by_the_share_of_luck_that_cancels(shared, factor):
    luck, own, other = np.random.default_rng(0).normal(size=(3, 4000))
    first, second = (played(shared * luck + it, -shared * luck - it) for it in (own, other))
    assert worth_in_games(SIDES, first, second, False) == pytest.approx(8000 * factor, rel=0.1)


@pytest.mark.parametrize("env", ["spiel:leduc_poker", toy("games:Quiz")])
def test_a_player_that_samples_exactly_ties_with_its_copy(tmp_path, capsys, env):
    train(tmp_path / "one", env=env, self_play=True, evaluation={"episodes": 0})
    shutil.copytree(tmp_path / "one", tmp_path / "two")
    capsys.readouterr()
    assert main(["tournament", str(tmp_path / "one"), str(tmp_path / "two"), "--episodes", "70", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    one, two = (place for place, it in enumerate(result["players"]) if it["name"] != "random")
    assert result["table"][one][two] == pytest.approx(0.5, abs=1e-9)


def test_the_last_outcome_that_the_env_names_decides_whatever_was_earned():
    spec, episodes = played_at_random(toy("games:Judged"), 20)
    left, right = sides = find_sides(spec)
    assert are_decided(sides, [episodes])
    assert results(left, episodes).tolist() == (-results(right, episodes)).tolist()
    assert results(left, episodes).tolist() == (-np.sign(episodes.returns[:, 0])).tolist()


@pytest.mark.parametrize(
    ("env", "expected"),
    [
        ("classic/tictactoe-v3", True),
        ("classic/connect_four-v3", True),
        ("spiel:kuhn_poker", False),
        ("spiel:phantom_ttt", False),
        ("spiel:matrix_rps", False),
    ],
)
def test_a_game_that_hides_nothing_is_told_by_playing_it(env, expected):
    recipe = EnvRecipe(env)
    assert hides_nothing(recipe, recipe.probe()) == expected


def test_a_zero_sum_game_is_rated_without_self_play_too(tmp_path):
    summary = train(
        tmp_path, env=toy("games:Quiz"), steps=9000, algo="ippo", evaluation={"episodes": 16, "steps": 9000}
    )
    assert summary["episode_return"] == 0
    assert summary["score"] == summary["evaluation_score"] == summary["rating"] > 200
