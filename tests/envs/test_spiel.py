"""OpenSpiel's games, and exploitability against values that are known."""

import numpy as np
import pytest
import torch

from marl_ray import InputError
from marl_ray.envs.adapters.spiel import load_game
from marl_ray.envs.loading import EnvRecipe
from marl_ray.selfplay.exploitability import exploitability
from tests.making import collect, pair, plan, played_at_random, shake


def uniform(game, **settings):
    made = plan(env=f"spiel:{game}", **settings)
    policy = made.algorithm.make_policy()
    policy.actors[0].head.linear.weight.data.zero_()
    return load_game(game, {}), policy, made.spec


@pytest.mark.parametrize(("game", "known"), [("kuhn_poker", 11 / 24), ("leduc_poker", 4.747222 / 2)])
def test_random_play_has_its_published_exploitability(game, known):
    assert exploitability(*uniform(game)) == pytest.approx(known, abs=1e-5)


def test_a_simultaneous_games_equilibrium_cannot_be_exploited_but_its_likeliest_move_can():
    game, policy, spec = uniform("matrix_brps")
    policy.actors[0].head.linear.bias.data[:] = torch.tensor([1.0, 10, 5]).log()
    assert exploitability(game, policy, spec) == pytest.approx(0, abs=1e-5)
    assert exploitability(game, policy, spec, greedy=True) == pytest.approx(5)


def test_the_tabulated_policy_is_the_one_that_plays_with_its_memory():
    from open_spiel.python.algorithms.expected_game_score import policy_value

    from marl_ray.selfplay.exploitability import _Tabular, _tabulate

    learner, worker = pair(env="spiel:kuhn_poker", rnn="gru", batch={"envs": 8, "length": 200})
    shake(policy := learner.algorithm.policy, 0.4)
    worker.load(0, {name: it.numpy() for name, it in policy.state_dict().items()})
    played, game = collect(worker, envs=256).episodes.returns[:, 0], load_game("kuhn_poker", {})
    table = _Tabular(game, _tabulate(game, policy, learner.algorithm.spec, greedy=False))
    exact = policy_value(game.new_initial_state(), [table, table])[0]
    assert played.mean() == pytest.approx(exact, abs=3 * played.std() / len(played) ** 0.5)


@pytest.mark.parametrize(("game", "message"), [("connect_four", "more than the limit"), ("tiny_hanabi", "zero-sum")])
def test_exploitability_is_refused_where_it_cannot_be_found(game, message):
    with pytest.raises(InputError, match=message):
        exploitability(*uniform(game))


def test_random_games_end_as_theory_says():
    _, episodes = played_at_random("spiel:tic_tac_toe", 2000)
    assert not episodes.returns.sum(1).any()
    assert [np.mean(episodes.returns[:, 0] == it) for it in (1, 0, -1)] == pytest.approx(
        [0.585, 0.127, 0.288], abs=0.03
    )


@pytest.mark.parametrize(
    ("name", "kwargs", "message"),
    [("kuhn_pokr", {}, "Did you mean 'kuhn_poker'"), ("kuhn_poker", {"player": 3}, "Did you mean 'players'")],
)
def test_a_wrong_name_gets_a_suggestion(name, kwargs, message):
    with pytest.raises(InputError, match=message):
        EnvRecipe(f"spiel:{name}", kwargs).probe()


def test_parameters_can_be_part_of_the_name():
    assert len(EnvRecipe("spiel:kuhn_poker(players=3)").probe().agents) == 3


@pytest.mark.parametrize(
    ("game", "mixes"),
    [("connect_four", False), ("pig", False), ("kuhn_poker", True), ("matrix_rps", True), ("oshi_zumo", True)],
)
def test_self_play_has_a_magnet_where_cards_or_simultaneous_moves_are_hidden(game, mixes):
    settings = plan(env=f"spiel:{game}", self_play=True).algorithm.settings
    assert (settings.magnet > 0, settings.anneal_entropy) == (mixes, not mixes)
