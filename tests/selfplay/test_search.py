"""Looking ahead: the tree against games that are solved, the copies that it plays in, and the ways to ask for it."""

import json
from functools import cache

import numpy as np
import pyspiel
import pytest

from marl_ray import InputError, load_policy
from marl_ray.analysis.copying import why_no_lookahead
from marl_ray.cli.main import main
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.positions import position_in
from marl_ray.rollout.tree import Judged, search
from tests.making import train
from tests.toys import toy
from tests.toys.boards import Remote, Three

TIC_TAC_TOE = "spiel:tic_tac_toe"


def knowing_nothing(moves, favourite=None):
    """A judge that guesses 0, and counts the positions that it is shown."""

    def judge(positions):
        judge.sizes.append(len(positions))
        legal = np.array([it.shown()[1]["action_mask"] if it.mover else [False] * moves for it in positions])
        movers = np.array([it.mover == "player_1" for it in positions], int)
        rewards = np.array([list(it.rewards.values()) for it in positions])
        chances = np.where(np.arange(moves) == favourite, 0.0, -np.log(moves) if favourite is None else -30)
        return Judged(movers, rewards, 0 * rewards, legal, np.tile(chances, (len(positions), 1)))

    judge.sizes = []
    return judge


def searched(state, judge, budget):
    return search(position_in(state), judge, lambda position, move: position.after(move), budget, 1.0)


def after(game, moves):
    state = pyspiel.load_game(game).new_initial_state()
    for move in moves:
        state.apply_action(move)
    return state


@cache
def solved(game, moves):
    """The first player's return under best play."""
    if (state := after(game, moves)).is_terminal():
        return state.returns()[0]
    return (max, min)[state.current_player()](solved(game, (*moves, it)) for it in state.legal_actions())


@pytest.mark.parametrize(("game", "left"), [("tic_tac_toe", 5), ("dots_and_boxes(num_rows=1,num_cols=3)", 5)])
def test_the_move_that_is_found_is_as_good_as_minimaxs(game, left):
    """In dots and boxes, a player may move twice."""
    rng, count, mattered = np.random.default_rng(0), pyspiel.load_game(game).num_distinct_actions(), 0
    for _ in range(40):
        moves = ()
        while len(moves) < count - left and not (state := after(game, moves)).is_terminal():
            moves += (int(rng.choice(state.legal_actions())),)
        if not (state := after(game, moves)).is_terminal():
            move = int(searched(state, knowing_nothing(count), 400).argmax())
            assert solved(game, (*moves, move)) == solved(game, moves)
            mattered += len({solved(game, (*moves, it)) for it in state.legal_actions()}) > 1
    assert mattered > 15


def test_a_threat_is_blocked_that_the_policy_has_all_but_ruled_out():
    assert searched(after("connect_four", [0, 6, 0, 6, 0]), knowing_nothing(7, favourite=3), 128).argmax() == 0


def test_a_search_that_finds_nothing_keeps_to_the_policy_and_to_its_budget():
    logits = searched(after("connect_four", []), judge := knowing_nothing(7, favourite=3), 20)
    assert logits.tolist() == [-8, -8, -8, 0, -8, -8, -8]
    assert judge.sizes == [1, 3, 3, 3, 3, 3, 3, 2]


@pytest.mark.parametrize(
    ("env", "why"),
    [
        (TIC_TAC_TOE, ""),
        ("classic/connect_four-v3", ""),
        (toy("boards:Three"), ""),
        (toy("boards:Locked"), "cannot pickle"),
        (toy("boards:Remote"), "does not go on as it does"),
        (toy("boards:Forgetful"), "does not go on as it does"),
        (toy("boards:Dealt"), "chance"),
        ("spiel:phantom_ttt", "hides something"),
        ("spiel:pig", "chance"),
    ],
)
def test_only_a_faithful_copy_of_a_game_that_hides_nothing_is_searched(env, why):
    found = why_no_lookahead(recipe := EnvRecipe(env), recipe.probe())
    assert why in found
    assert bool(why) == bool(found)


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """Networks that have learned next to nothing."""
    folder, small = tmp_path_factory.mktemp("boards"), {"board_blocks": 1, "grid_channels": 8}
    for name, env, model in (("own", toy("boards:Three"), small), ("spiel", TIC_TAC_TOE, small)):
        train(folder / name, env=env, self_play=True, steps=1500, model=model, evaluation={"episodes": 0})
    train(folder / "flat", env=TIC_TAC_TOE, self_play=True, model={"board_blocks": 0}, evaluation={"episodes": 0})
    return folder


def result_of(capsys, *words):
    capsys.readouterr()
    assert main([*map(str, words), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(("run", "seat"), [("own", "white"), ("spiel", "player_1")])
def test_evaluate_searches_against_an_opponent_and_gives_the_network_alone_too(runs, capsys, run, seat):
    words = "evaluate", runs / run, "--episodes", 30, "--play", f"{seat}=random"
    result, plain = result_of(capsys, *words), result_of(capsys, *words, "--search", 0)
    assert (result["search"], "search" in plain) == (128, False)
    lost = f"win_rate/{seat}"
    assert result[lost] < 0.1 < min(plain[lost], result["without_search"][lost])


def test_a_game_that_cannot_be_copied_is_played_without_search_unless_that_is_asked_for(runs, capsys):
    words = ["evaluate", str(runs / "own"), "--env", toy("boards:Remote"), "--episodes", "2", "--play", "white=random"]
    assert "search" not in result_of(capsys, *words)
    assert main([*words, "--search", "16"]) != 0
    assert "a deep copy of it does not go on as it does" in capsys.readouterr().err


def test_a_tournament_searches_only_if_asked(runs, capsys):
    words = "tournament", runs / "spiel", "--episodes", 30
    plain, ahead = result_of(capsys, *words), result_of(capsys, *words, "--search", 128)
    ratings = [{it["name"]: it["rating"] for it in result["players"]} for result in (plain, ahead)]
    assert ratings[1][str(runs / "spiel")] > ratings[0][str(runs / "spiel")] + 200


def test_a_loaded_policy_looks_ahead_in_the_env_that_it_is_given(runs):
    (env := Three()).reset()
    for move in (0, 4, 1):
        env.step(move)
    policy, seen = load_policy(runs / "own", seed=0), env.observe("white")
    assert policy.probabilities({"white": seen})["white"][2] < 0.5
    assert [policy.act({"white": seen}, env=env) for _ in range(5)] == [{"white": 2}] * 5
    assert env.observe("white")["observation"].sum() == 3
    env.step(2)
    with pytest.raises(InputError, match="does not show this observation"):
        policy.act({"white": seen}, env=env)


def test_a_loaded_policy_looks_ahead_from_an_openspiel_state(runs):
    state = after("tic_tac_toe", [0, 4, 1])
    seen = {"player_1": np.reshape(state.observation_tensor(1), (3, 3, 3))}
    assert load_policy(runs / "spiel").act(seen, env=state, explore=False) == {"player_1": 2}
    with pytest.raises(InputError, match="this is none"):
        load_policy(runs / "flat").act(seen, env=state)


def test_a_loaded_policy_refuses_an_env_whose_copies_share_its_board(runs):
    (env := Remote()).reset()
    with pytest.raises(InputError, match="changed the game itself"):
        load_policy(runs / "own").act({"black": env.observe("black")}, env=env)
