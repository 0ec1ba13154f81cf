"""By default, evaluation takes a small share of a run's steps."""

import pytest

from marl_ray import Config, Trainer
from marl_ray.cli.main import main
from marl_ray.config.layers import read_config
from marl_ray.envs.naming import find_factory
from tests.making import lines, plan, said_in_training, train
from tests.toys import toy

QUICK = {"local": True, "model": {"hidden": [8]}, "algorithm": {"epochs": 1}, "rnn": "none"}
LONG = [pytest.param(*it, marks=pytest.mark.slow) for it in [(5000, 50, False), (300, 200, True)]]


@pytest.mark.parametrize(("length", "budget", "uneven"), [(10, 50, False), (10, 800, True), (100, 70, False), *LONG])
def test_under_a_fifth_with_the_survey(tmp_path, length, budget, uneven):
    kwargs = {"length": length, "uneven": uneven, "folder": str(tmp_path)}
    config = Config(env=toy("scored:logged_by_role"), env_kwargs=kwargs, steps=length * budget, **QUICK)
    summary = Trainer(config.model_copy(update={"run_dir": str(tmp_path / "run")}), quiet=True).run()
    played = sum(int(line.split()[1]) for line in (tmp_path / "others").read_text().splitlines())
    assert summary["env_steps"] / 20 < played < summary["env_steps"] / 5
    assert summary["evaluation_episodes"] >= 3
    low, high = summary["evaluation_interval"]
    assert low < summary["evaluation_score"] < high


@pytest.mark.parametrize(("length", "steps"), [(20, 30_000), (1000, 60_000)])
def test_also_where_all_copies_step_together(tmp_path, length, steps):
    env = find_factory(name := toy("scored:BatchedDays"))
    env.made, config = [], Config(env=name, env_kwargs={"length": length}, steps=steps, run_dir=tmp_path, **QUICK)
    summary = Trainer(config.model_copy(update={"max_lag": 0}), quiet=True).run()
    assert summary["evaluation_episodes"] >= 2
    *others, trained = sorted(it.steps for it in env.made)
    assert 0 < sum(others) < summary["env_steps"] / 5 < trained


def test_a_budget_with_room_has_a_curve_and_the_cost_is_said_at_the_start(tmp_path, capsys):
    said = said_in_training(capsys, tmp_path, steps=16_000, evaluation={}, algorithm={"epochs": 1})
    assert "evaluation at most 2,000 steps in all (12.5% of training's), which is about 200 episodes" in said
    assert sum("evaluation/score" in line for line in lines(tmp_path)) >= 15


def test_a_size_that_is_set_is_played_in_full_on_resume_too(tmp_path):
    assert train(tmp_path, evaluation={})["evaluation_episodes"] < 8
    words = ["--local", "--resume", "--run-dir", str(tmp_path), "--set", "evaluation.episodes=40"]
    assert main(["train", *words]) == 0
    assert read_config(tmp_path / "config.yaml")["evaluation"]["share"] is None
    assert lines(tmp_path)[-1]["evaluation/episodes"] == 40


def test_a_heavy_env_on_a_small_budget_gets_twenty_updates():
    made = plan(batch={}, copy_cost="heavy", steps=10_000, max_episode_steps=720)
    assert made.config.batch.envs * made.config.batch.length * 20 <= 10_000
