"""The commands that play a two-sided game: tournaments, other players, a person, and export."""

import io
import json

import numpy as np
import onnxruntime
import pytest

from marl_ray import load_policy
from marl_ray.cli.main import main
from tests.making import train
from tests.toys import toy


@pytest.fixture(scope="module")
def quiz(tmp_path_factory):
    folder = tmp_path_factory.mktemp("runs") / "<b>quiz"
    train(folder, env=toy("games:Quiz"), self_play={"snapshot_updates": 5}, steps=5000, evaluation={"episodes": 0})
    return str(folder)


@pytest.fixture(scope="module")
def kuhn(tmp_path_factory):
    train(folder := tmp_path_factory.mktemp("kuhn"), env="spiel:kuhn_poker", self_play=True, evaluation={"episodes": 0})
    return str(folder)


def printed(capsys, *words):
    capsys.readouterr()
    assert main([*words, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_a_tournament_ranks_players_from_both_sides(quiz, capsys, tmp_path):
    words = ["tournament", quiz, toy("games:knowing"), "--episodes", "40"]
    result = printed(capsys, *words, "--out", str(tmp_path))
    assert [it["name"] for it in result["players"]] == [toy("games:knowing"), quiz, "random"]
    assert result["players"][-1] == {"name": "random", "rating": 0, "low": 0, "high": 0}
    assert all(0 < it["low"] < it["rating"] < it["high"] for it in result["players"][:2])
    assert [it["wins"] + it["draws"] + it["losses"] for it in result["matches"]] == [40] * 6
    assert result["table"][0][1] + result["table"][1][0] == pytest.approx(1)
    assert result == json.loads((tmp_path / "tournament.json").read_text()) == printed(capsys, *words)
    page = (tmp_path / "index.html").read_text()
    assert "&lt;b&gt;quiz" in page
    assert "<b>" not in page
    assert main(["tournament", quiz, "--past", "3", "--episodes", "2"]) == 0
    assert capsys.readouterr().out.count("quiz at update") == 3


def test_a_tournament_refuses_runs_of_different_games(quiz, kuhn, capsys):
    assert main(["tournament", quiz, kuhn]) == 2
    assert f"{kuhn} cannot play" in capsys.readouterr().err


def test_a_side_can_be_given_to_a_function(quiz, capsys):
    result = printed(capsys, "evaluate", quiz, "--play", f"blue={toy('games:knowing')}")
    assert result["win_rate/red"] == result["loss_rate/blue"] == 0
    assert result["loss_rate/red"] == result["win_rate/blue"] == pytest.approx(1 - result["draw_rate/red"])


def test_an_illegal_move_of_a_function_is_named(tmp_path, capsys):
    train(tmp_path, env="spiel:tic_tac_toe", self_play=True, evaluation={"episodes": 0})
    assert main(["evaluate", str(tmp_path), "--play", f"player_1={toy('games:cheating')}"]) == 2
    assert "chose 0 for 'player_1', which is not a legal action" in capsys.readouterr().err


def test_a_self_play_run_samples_unless_it_is_told_to_be_greedy(kuhn, capsys):
    sampled, greedy = (printed(capsys, "evaluate", kuhn, "--exploitability", *it) for it in ([], ["--greedy"]))
    assert sampled == printed(capsys, "evaluate", kuhn, "--exploitability", "--explore")
    assert sampled["exploitability"] != greedy["exploitability"] >= 1 / 6
    policy, seen = load_policy(kuhn, seed=0), {"player_0": np.eye(11, dtype=np.float32)[[0, 2]].sum(0)}

    def moves(**how):
        return [policy.reset() or policy.act(seen, **how)["player_0"] for _ in range(400)]

    chances = policy.probabilities(seen)["player_0"]
    assert np.mean(moves()) == pytest.approx(chances[1], abs=0.08)
    assert set(moves(explore=False)) == {chances.argmax()}
    assert policy.probabilities(seen, {"player_0": {"action_mask": [0, 1]}})["player_0"].tolist() == [0, 1]


def test_an_exported_self_play_run_samples_and_gives_its_probabilities(kuhn, tmp_path):
    assert main(["export", kuhn, "--onnx", str(tmp_path / "kuhn.onnx")]) == 0
    seen = np.eye(11, dtype=np.float32)[[0, 2]].sum(0)
    inputs = {"observation": np.tile(seen, (4000, 2, 1)), "mask": np.ones((4000, 2, 2), bool)}
    inputs |= {"memory": np.zeros((4000, 2, 2), np.float32), "active": np.tile([True, False], (4000, 1))}
    actions, chances = onnxruntime.InferenceSession(tmp_path / "kuhn.onnx").run(
        ["player.action", "player.probabilities"], {f"player.{name}": it for name, it in inputs.items()}
    )
    assert chances[0, 0] == pytest.approx(load_policy(kuhn).probabilities({"player_0": seen})["player_0"], abs=1e-5)
    assert actions[:, 0].mean() == pytest.approx(chances[0, 0, 1], abs=0.04)


def test_a_person_plays_by_number_or_by_name_and_sees_no_hidden_card(kuhn, capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO("7\n BET \n"))
    assert main(["evaluate", kuhn, "--play", "player_0=human"]) == 0
    asked, _, after = capsys.readouterr().err.partition("'7' is not one of the moves")
    assert asked.split("\n")[1:3] in [[card, "moves: 0 (Pass), 1 (Bet)"] for card in "012"]
    assert "the game is over" in after
    assert main(["evaluate", kuhn, "--play", "player_0=human"]) == 2
    assert "the input ended" in capsys.readouterr().err


def test_a_person_is_shown_a_pettingzoo_board(tmp_path, capsys, monkeypatch):
    train(tmp_path, env="pettingzoo.classic.tictactoe_v3", self_play=True, evaluation={"episodes": 0})
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join("401235678") + "\n"))
    assert main(["evaluate", str(tmp_path), "--play", "player_1=human"]) == 0
    assert ". . .\n. . .\n. . .\n" in capsys.readouterr().err
