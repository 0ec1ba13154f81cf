"""The network for boards, who gets it, and the outside opponent."""

import json

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box

from benchmarks.gomoku import Gomoku
from marl_ray import Config, InputError, load_policy
from marl_ray.cli.main import main
from marl_ray.launch.plan import make_plan
from marl_ray.models.boards import Board
from tests.making import shake, train

GOMOKU, TIC_TAC_TOE = "benchmarks.gomoku:Gomoku", "spiel:tic_tac_toe"


def read(board, observed, moving=None):
    moving = torch.ones(len(observed), dtype=bool) if moving is None else moving
    return board(board.planes(observed, None), observed, moving)


@pytest.mark.parametrize(("shape", "stone"), [((2, 13, 14), (1, 6, 6)), ((13, 14, 2), (6, 6, 1))])
@pytest.mark.parametrize(("moves", "kinds"), [(13 * 14, 1), (13 * 14 + 1, 1), (13 * 14 * 3, 3)])
def test_a_stone_one_cell_further_moves_the_logits_with_it(shape, stone, moves, kinds):
    shake(board := Board(0, Box(0, 1, shape), 2 * 13 * 14, 8, 1, moves))
    (planes := torch.zeros(shape))[stone] = 1
    _, logits = read(board, torch.stack([planes, planes.roll(1, shape.index(14))]).flatten(1))
    here, further = logits[:, : 13 * 14 * kinds].view(2, 13, 14, kinds)
    assert here[6, 6].ne(here[6, 7]).all()
    torch.testing.assert_close(here[3:10, 3:10], further[3:10, 4:11])


def test_skipping_those_who_wait_changes_nothing(monkeypatch):
    shake(board := Board(0, Box(0, 1, (3, 6, 7)), 126, 8, 1, 7))
    observed, moving = torch.rand(9, 126), torch.arange(9) % 3 > 0
    monkeypatch.setattr("marl_ray.models.pieces.CACHED_NUMBERS", 3000)
    skipped = read(board, observed, moving)
    monkeypatch.setattr(torch.compiler, "is_compiling", lambda: True)
    torch.testing.assert_close(skipped, read(board, observed, moving), atol=1e-4, rtol=1e-4)
    assert skipped[1][moving].all()
    assert not skipped[0][~moving].any()


def test_a_board_game_gets_the_same_recipe_from_openspiel_and_from_a_users_class():
    theirs, ours = (
        make_plan(Config(self_play=True, steps=10**6, step_cost="quick", **env), surveyed=True).config
        for env in ({"env": TIC_TAC_TOE}, {"env": GOMOKU, "env_kwargs": {"size": 3, "needed": 3}})
    )
    assert (ours.model.board_blocks, ours.algorithm["critic"], ours.algorithm["magnet"]) == (2, "board", 0)
    assert (ours.model, ours.algorithm, ours.batch) == (theirs.model, theirs.algorithm, theirs.batch)


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "spiel:phantom_ttt"},
        {"self_play": False},
        {"model": {"board_blocks": 0}},
        {"model": {"share_weights": False}},
    ],
)
def test_other_runs_have_no_board(settings):
    config = make_plan(Config.parse({"env": TIC_TAC_TOE, "self_play": True} | settings)).config
    assert (config.model.board_blocks, config.algorithm["critic"]) == (0, "flat")


def test_a_batch_of_few_envs_gets_no_more_minibatches_than_it_can_fill():
    configs = (make_plan(Config(env=TIC_TAC_TOE, self_play=True, batch=it)).config for it in ({}, {"envs": 6}))
    assert [it.algorithm["minibatches"] for it in configs] == [32, 6]


def test_a_run_with_a_board_resumes_and_starts_another(tmp_path):
    settings = {"env": TIC_TAC_TOE, "self_play": True, "model": {}, "evaluation": {"episodes": 0}}
    first = train(tmp_path / "first", steps=300, **settings)
    assert train(tmp_path / "first", steps=600, resume=True, **settings)["updates"] > first["updates"]
    assert train(tmp_path / "second", steps=300, init_from=tmp_path / "first", **settings)["status"] == "finished"


def test_the_export_of_a_board_gives_the_policys_probabilities(tmp_path):
    game = {"env": GOMOKU, "env_kwargs": {"size": 4, "needed": 3}, "model": {"board_blocks": 1}}
    train(tmp_path, self_play=True, algorithm={"actor_lr": 0.02}, evaluation={"episodes": 0}, **game)
    assert main(["export", str(tmp_path), "--onnx", str(tmp_path / "board.onnx"), "--probabilities"]) == 0
    (env := Gomoku(4, 3)).reset()
    env.step(5)
    seen = env.observe("white")
    (expected,) = load_policy(tmp_path).probabilities({"white": seen}).values()
    given = {"observation": seen["observation"].astype(np.float32), "mask": seen["action_mask"] > 0}
    feed = {f"black_white.{name}": np.stack([it, it])[None] for name, it in given.items()}
    (found,) = onnxruntime.InferenceSession(tmp_path / "board.onnx").run(["black_white.probabilities"], feed)
    assert np.ptp(expected[expected > 0]) > 0.01
    np.testing.assert_allclose(found[0, 1], expected, atol=1e-4)


def test_mcts_never_loses_tic_tac_toe_to_random_play(capsys):
    words = ["evaluate", "random", "--env", TIC_TAC_TOE, "--episodes", "30", "--play", "player_1=MCTS:500", "--json"]
    assert main(words) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["win_rate/player_0"] == 0
    assert result["loss_rate/player_0"] > 0.6


@pytest.mark.parametrize(
    ("env", "player", "why"),
    [("spiel:kuhn_poker", "mcts:10", "nothing is hidden"), (TIC_TAC_TOE, "mcts:0", "2 rollouts")],
)
def test_mcts_is_refused_where_it_cannot_play_fairly(tmp_path, env, player, why):
    with pytest.raises(InputError, match=why):
        train(tmp_path, env=env, self_play={"opponents": player})


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_defaults_learn_not_to_lose_tic_tac_toe(tmp_path, capsys):
    train(tmp_path, env=TIC_TAC_TOE, self_play=True, steps=1_000_000, model={}, batch={}, evaluation={"episodes": 0})
    lost = []
    for own in (0, 1):
        match = ["--episodes", "100", "--play", f"player_{1 - own}=mcts:200", "--search", "0"]
        assert main(["evaluate", str(tmp_path), *match, "--json"]) == 0
        lost.append(json.loads(capsys.readouterr().out)[f"loss_rate/player_{own}"])
    assert np.mean(lost) <= 0.05
