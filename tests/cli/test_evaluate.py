import json

import imageio.v3 as imageio
import pytest

from marl_ray.cli.main import main
from tests.making import train


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("push")
    for seed in (0, 1):
        train(folder / str(seed), env="simple_push", seed=seed)
    return str(folder / "0"), str(folder / "1")


def test_each_group_can_be_played_by_another_run_or_at_random(runs, capsys):
    def returns(run, *words):
        assert main(["evaluate", run, "--json", "--seed", "3", *words]) == 0
        return json.loads(capsys.readouterr().out)["group_return/adversary"]

    first, second = runs
    mixed = returns(first, "--play", f"agent={second}")
    assert mixed == returns(second, "--play", f"adversary={first}")
    assert len({mixed, returns(first), returns(second), returns(first, "--play", "agent=random")}) == 4


def test_exploring_differs_from_greedy_play_and_repeats(runs, capsys):
    for words in ([], ["--explore"], ["--explore"]):
        assert main(["evaluate", runs[0], "--json", *words]) == 0
    greedy, sampled, again = capsys.readouterr().out.splitlines()
    assert greedy != sampled == again


@pytest.mark.parametrize(("env", "file"), [("simple_push", "a.gif"), ("mpe2.simple_push_v3", "deep/a.MP4")])
def test_a_video_has_a_frame_for_each_row(runs, tmp_path, env, file):
    assert main(["evaluate", runs[0], "--env", env, "--episodes", "1", "--video", str(tmp_path / file)]) == 0
    frames = imageio.imread(tmp_path / file, index=None)
    assert len(frames) in (25, 26)  # a GIF joins the first two, in which nothing has moved yet
    assert (frames[0] != frames[-1]).any()


def test_the_window_shows_the_frames(runs, monkeypatch):
    import pygame

    shown = []
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setattr(
        pygame.display, "flip", lambda: shown.append(pygame.image.tobytes(pygame.display.get_surface(), "RGB"))
    )
    assert main(["evaluate", runs[0], "--show", "--episodes", "1", "--max-episode-steps", "4"]) == 0
    assert len(shown) == 5
    assert shown[0] != shown[-1]


def test_an_env_with_no_picture_leaves_an_older_video_alone(tmp_path, capsys):
    train(tmp_path / "run")
    (tmp_path / "a.gif").write_text("older")
    assert main(["evaluate", str(tmp_path / "run"), "--video", str(tmp_path / "a.gif")]) == 2
    assert "draw" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.glob("*.gif")] == ["older"]


def test_one_seat_of_a_group_can_be_played_at_random_and_the_output_says_who_played(tmp_path, capsys):
    run = str(tmp_path)
    train(run, steps=6000, evaluation={"episodes": 0})
    assert main(["evaluate", run, "--json", "--play", "agent_1=random"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["players"] == {"agent_0": run, "agent_1": "random"}
    assert (found["agent_return/agent_0"], found["agent_return/agent_1"]) == (10, pytest.approx(10 / 3, abs=0.5))
    assert main(["evaluate", run, "--play", f"agent_0={run}", "--play", "agent=random"]) == 0
    assert f"seats   agent_0: {run}\nseats   agent_1: random" in capsys.readouterr().out
    assert main(["evaluate", run, "--play", "agent=random"]) == 0
    shown = capsys.readouterr().out
    assert ("played no seat" in shown, "greedy" in shown, "training steps" in shown) == (True, False, False)
