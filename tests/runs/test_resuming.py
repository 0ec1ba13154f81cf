"""A resumed run goes on from all that it had, and says what it found."""

import json
import shutil

import pytest
import torch

from marl_ray import Config, Trainer
from marl_ray.cli.main import main
from marl_ray.config.layers import read_config
from marl_ray.learner.learner import Learner
from marl_ray.runs.folder import find_checkpoint
from tests.making import SMALL, collect, learn, lines, pair, plan, train
from tests.toys import toy


def resume(folder, *words):
    return main(["train", "--local", "--resume", "--run-dir", str(folder), *map(str, words)])


def remove(folder, pattern):
    for path in folder.glob(pattern):
        shutil.rmtree(path)


def test_with_no_checkpoint_it_starts_again_with_its_settings(tmp_path, capsys):
    train(tmp_path, seed=7)
    remove(tmp_path, "checkpoints/*")
    assert resume(tmp_path) == 0
    assert "has no checkpoint, so it starts again" in capsys.readouterr().out
    assert find_checkpoint(tmp_path).config["seed"] == 7


@pytest.mark.parametrize("steps", [1, 800])
def test_with_only_a_best_checkpoint_it_goes_on_from_that(tmp_path, capsys, steps):
    best = train(tmp_path)["best_evaluation_env_steps"]
    remove(tmp_path, "checkpoints/step-*")
    assert resume(tmp_path, "--steps", steps) == 0
    said = capsys.readouterr().out
    assert "only its best checkpoint" in said
    assert f"resuming from step {best}" in said
    assert find_checkpoint(tmp_path).snapshot.env_steps >= max(best, steps)


@pytest.mark.parametrize("state", ["empty", "missing"])
def test_without_its_config_it_takes_the_checkpoints_settings(tmp_path, capsys, state):
    train(tmp_path, seed=7)
    before = read_config(tmp_path / "config.yaml")
    (tmp_path / "config.yaml").write_text("") if state == "empty" else (tmp_path / "config.yaml").unlink()
    assert resume(tmp_path, "--steps", 600) == 0
    assert f"config.yaml is {state}" in capsys.readouterr().out
    assert read_config(tmp_path / "config.yaml") == before | {"steps": 600}


def test_the_text_none_that_format_1_wrote_bare_stays_text(tmp_path):
    train(tmp_path, env=toy("faulty:Breach"), env_kwargs={"how": "None"})
    file = tmp_path / "config.yaml"
    file.write_text(file.read_text().replace("'None'", "None"))
    assert resume(tmp_path, "--steps", 600) == 0
    assert read_config(file)["env_kwargs"] == {"how": "None"}


def test_a_small_replay_is_back_by_default_and_is_in_no_checkpoint(tmp_path, capsys):
    rows = train(tmp_path, algo="vdn")["updates"] * 96
    assert not list(tmp_path.glob("checkpoints/*/replay*"))
    assert resume(tmp_path, "--steps", 600) == 0
    assert f"the replay is back, with {rows} steps" in capsys.readouterr().out


def test_without_its_replay_it_refills_for_a_quarter_of_the_budget_at_most(tmp_path):
    first = train(tmp_path, algo="vdn", steps=960, env=toy("faulty:Endless"), evaluation={"episodes": 0})
    (tmp_path / "replay.safetensors").write_bytes(b"damaged")
    assert resume(tmp_path, "--steps", 960 + 33 * 96, "--set", "algorithm.replay_warmup=1") == 0
    second = json.loads((tmp_path / "summary.json").read_text())
    assert second["learning_updates"] - first["learning_updates"] == 33 - 8


def test_a_larger_budget_moves_schedules_back_little_by_little():
    learner, worker = pair(env=toy("faulty:Endless"), steps=960)
    for version in range(10):
        worker.load(version, learner.weights())
        ended = learn(learner, collect(worker, version)).progress
    longer = Learner(
        plan(env=toy("faulty:Endless"), steps=9600).learner, torch.device("cpu"), learner.snapshot(), ended
    )
    found = []
    for version in range(10, 35):
        worker.load(version, longer.weights())
        found.append(learn(longer, collect(worker, version)).progress)
    assert found[0] == ended == 0.9
    assert max(abs(after - before) for before, after in zip(found, found[1:], strict=False)) < 0.05  # noqa: RUF007
    assert found[-1] == pytest.approx(0.34)


@pytest.mark.parametrize(("ended", "held"), [(1.0, 0.75), (0.5, 0.5)])
def test_a_larger_budget_raises_a_replay_methods_rates_to_a_quarter_at_most(ended, held):
    settings = {"env": toy("faulty:Endless"), "algo": "iql", "algorithm": {"replay_warmup": 1, "replay_ratio": 1}}
    learner, worker = pair(**settings, steps=3840)
    longer = Learner(plan(**settings, steps=3840).learner, torch.device("cpu"), learner.snapshot(), ended)
    found = []
    for version in range(40):
        worker.load(version, longer.weights())
        found.append(learn(longer, collect(worker, version)).progress)
    assert found[0] == ended
    assert min(found) == found[15] == held
    assert found[-1] == 39 / 40


def test_where_the_schedules_stood_is_saved(tmp_path):
    train(tmp_path, env=toy("faulty:Endless"), steps=960, evaluation={"episodes": 0})
    checkpoint = find_checkpoint(tmp_path)
    assert checkpoint.progress == 0.9
    assert lines(tmp_path)[-1]["learning_updates"] == 10


def test_matd3s_delay_goes_on_counting():
    settings = {"algo": "matd3", "env": toy("tasks:Aim"), "algorithm": {"replay_warmup": 1, "sample_size": 96}}
    settings["algorithm"] |= {"replay_ratio": 1}  # one critic step for each batch
    learner, worker = pair(**settings)
    assert "actor_grad_norm" not in learn(learner, collect(worker)).metrics
    restored = Learner(plan(**settings).learner, torch.device("cpu"), learner.snapshot())
    assert "actor_grad_norm" in learn(restored, collect(worker, 1)).metrics


def test_after_a_learners_restart_no_score_is_of_weights_that_the_run_has_not_reached(tmp_path, monkeypatch):
    update, failed, found = Learner.update, [], []

    def failing_once(learner, *given):
        if found and not failed:
            failed.append(learner.env_steps)
            raise RuntimeError("lost")
        return update(learner, *given)

    def see(line):
        if failed:
            assert line["env_steps"] >= found[0]["env_steps"]

    monkeypatch.setattr(Learner, "update", failing_once)
    monkeypatch.setattr("marl_ray.runtime.record.Record.checkpoint_due", lambda _: False)
    config = Config(**SMALL, local=True, run_dir=tmp_path, steps=8000, evaluation={"episodes": 2, "steps": 1000})
    summary = Trainer(config, True, see, found.append).run()
    assert (summary["learner_restarts"], summary["evaluation_env_steps"]) == (1, summary["env_steps"])
    assert [it["env_steps"] for it in found] == sorted({it["env_steps"] for it in found})
