"""A run is "finished", with status 0, only if it has learned. Anything else is said plainly."""

import json

import pytest

from marl_ray import InputError, RunError
from marl_ray.cli.main import main
from tests.making import lines, plan, train
from tests.toys import toy


def command(folder, *words):
    return main(["train", "--local", "--run-dir", str(folder), *map(str, words)])


def status(folder):
    return json.loads((folder / "summary.json").read_text())["status"]


def test_a_budget_that_ends_before_the_first_gradient_step_fails(tmp_path):
    with pytest.raises(RunError, match="before the first gradient step"):
        train(tmp_path, algo="vdn", algorithm={"replay_warmup": 2000})
    assert status(tmp_path) == "failed"


def test_the_default_warm_up_leaves_a_short_run_time_to_learn(tmp_path):
    assert train(tmp_path, algo="vdn")["learning_updates"] > 0


@pytest.mark.slow
def test_a_slow_env_shows_its_steps_and_running_score_and_fails_if_no_batch_is_full(tmp_path, capsys):
    slow = ["--env", toy("tasks:Echo"), "--env-kwargs", '{"sleep": 0.01, "length": 1000}', "--seconds", 7]
    assert command(tmp_path, *slow, "--set", "batch.envs=16", "batch.length=100", "evaluation.episodes=0") == 1
    shown, first = capsys.readouterr(), lines(tmp_path)[0]
    assert "of a batch's 1,600 steps had been collected" in shown.err
    assert (first["env_steps"], first["collected_steps"] > 0, first["running_score"] > 0) == (0, True, True)
    assert f"collected {first['collected_steps']}" in shown.out
    assert "so far" in shown.out


def test_a_run_in_which_no_episode_ends_says_so(tmp_path, capsys):
    endless = ["--env", toy("faulty:Endless"), "--steps", 96, "--set", "batch.envs=8", "batch.length=12"]
    assert command(tmp_path, *endless, "evaluation.episodes=0") == 0
    assert "no training episode ended" in capsys.readouterr().out
    assert lines(tmp_path)[-1]["running_score"] >= 2 * 12


@pytest.mark.parametrize("save_replay", [None, False])
def test_a_learner_whose_every_gradient_step_fails_is_not_saved_by_its_warm_up(tmp_path, save_replay):
    settings = {"algorithm": {"replay_warmup": 500, "save_replay": save_replay}, "checkpoint": {"steps": 100}}
    with pytest.raises(RunError, match="out of memory"):
        train(tmp_path, algo=toy("algorithms:NeverLearns"), steps=1200, **settings)
    assert status(tmp_path) == "failed"


@pytest.mark.parametrize(("when", "code", "said"), [("made", 2, "SystemExit"), ("step", 1, "sys.exit(0)")])
def test_an_env_that_calls_sys_exit_is_no_success(tmp_path, capsys, when, code, said):
    env = ["--env-kwargs", f"{{when: {when}}}"]
    assert command(tmp_path, "--env", toy("faulty:Quits"), *env) == code
    assert said in capsys.readouterr().err
    assert main(["check", toy("faulty:Quits"), *env]) in (1, 2)


def test_networks_that_cannot_fit_are_refused_before_they_are_made():
    with pytest.raises(InputError, match=r"needs about [\d,.]+ GiB"):
        plan(env_kwargs={"agents": 1000}, model={"hidden": [8192] * 8, "share_weights": False})


def test_tiny_rewards_are_not_shown_as_zero(tmp_path, capsys):
    assert command(tmp_path, "--env", toy("faulty:Faint"), "--steps", 100, "--set", "batch.envs=8") == 0
    assert main(["evaluate", str(tmp_path), "--episodes", "2"]) == main(["check", toy("faulty:Faint")]) == 0
    shown = capsys.readouterr().out
    assert all(f"{label} 0.000200" in shown for label in ("score", "greedy", "return ", "return"))
