"""Whole runs in one process."""

import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marl_ray import Config, InputError, RunError, Trainer
from marl_ray.cli.main import main
from marl_ray.config.layers import read_config
from marl_ray.monitoring.bottleneck import bottleneck
from marl_ray.runs.folder import RunFolder, find_checkpoint
from marl_ray.runtime.capacity import Node, plan_capacity
from tests.live import only_rises
from tests.making import SMALL, lines, plan, train
from tests.toys import toy


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file() and file.name != ".lock"}


def test_a_run_folder_has_all_that_was_promised(tmp_path):
    summary = train(tmp_path, note="first try")
    assert json.loads((tmp_path / "summary.json").read_text()) == summary
    assert (summary["status"], summary["note"], summary["worker_restarts"]) == ("finished", "first try", 0)
    logged = {name for line in lines(tmp_path) for name in line}
    assert logged >= {"policy_loss", "value_loss", "entropy", "actor_grad_norm", "critic_grad_norm", "mean_advantage"}
    assert logged >= {"episode_length", "worker_rate/0", "group_return/agent", "evaluation/episode_return"}
    last = lines(tmp_path)[-1]
    assert last["episode_return"] == pytest.approx(last["agent_return/agent_0"] + last["agent_return/agent_1"])
    for name in ("env_steps", "seconds", "steps_per_second", "episode_return"):
        assert summary[name] == last[name]
    point = EventAccumulator(str(tmp_path)).Reload().Scalars("episode_return")[-1]
    assert (point.step, point.value) == (last["env_steps"], pytest.approx(last["episode_return"]))
    assert find_checkpoint(tmp_path, best=True).evaluation_score == summary["best_evaluation_score"]
    texts = EventAccumulator(str(tmp_path)).Reload()
    assert texts.Tensors("note")[0].tensor_proto.string_val == [b"    first try"]
    assert b"    algo: mappo" in texts.Tensors("settings")[0].tensor_proto.string_val[0]
    made_with = json.loads((tmp_path / "provenance.jsonl").read_text())
    assert (made_with["versions"]["numpy"], made_with["hardware"]["cores"]) == (np.__version__, os.cpu_count())


def test_the_saved_config_reruns_the_run(tmp_path):
    train(tmp_path / "a", max_lag=0, algorithm={"entropy": 3e-4})
    assert main(["train", "--config", str(tmp_path / "a" / "config.yaml"), "--run-dir", str(tmp_path / "b")]) == 0
    np.testing.assert_equal(*(vars(find_checkpoint(tmp_path / name).snapshot) for name in "ab"))


def test_resume_starts_a_run_goes_on_with_it_and_leaves_a_finished_one_alone(tmp_path):
    first = train(tmp_path, resume=True)
    assert train(tmp_path, resume=True)["env_steps"] == first["env_steps"]
    second = train(tmp_path, resume=True, steps=800, algorithm={"entropy": 0.5}, batch={"envs": 4})
    assert 800 <= second["env_steps"] < 800 + 4 * 12
    assert second["seconds"] > first["seconds"]
    assert read_config(tmp_path / "config.yaml")["algorithm"]["entropy"] == 0.5
    assert only_rises(tmp_path)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"resume": False}, "already holds a run"),
        ({"algo": "ippo"}, "algo cannot change"),
        ({"model": {"hidden": [8]}}, "model.hidden cannot change"),
        ({"env_kwargs": {"length": 3}}, "env_kwargs.length cannot change"),
        ({"algorithm": {"optimiser": "adam"}}, "algorithm.optimiser cannot change"),
    ],
)
def test_a_refused_command_leaves_the_run_as_it_was(tmp_path, change, named):
    train(tmp_path)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=named):
        train(tmp_path, **{"resume": True} | change)
    assert contents(tmp_path) == before


def test_two_runs_never_write_one_folder(tmp_path):
    with RunFolder(str(tmp_path), resume=True) as holder:
        holder.claim()
        with pytest.raises(InputError, match="another run is writing"):
            train(tmp_path, resume=True)


def episodes(folder):
    return [json.loads(line) for line in (folder / "episodes.jsonl").read_text().splitlines()]


@pytest.mark.parametrize(("target", "stop"), [(0, True), (4.5, True), (4.5, False)])
def test_a_run_is_solved_by_the_first_full_window_that_reaches_its_target(tmp_path, target, stop):
    goal = {"score": "max", "target_return": target, "return_window": 50, "stop_at_target": stop}
    summary = train(tmp_path, steps=None, episodes=300, log_episodes=True, **goal)
    scores = [max(episode["returns"]) for episode in episodes(tmp_path)]
    first = next(end for end in range(50, len(scores) + 1) if np.mean(scores[end - 50 : end]) >= target)
    assert (summary["solved"]["episodes"], summary["status"]) == (first, "solved" if stop else "finished")
    assert 0 <= summary["episodes"] - (first if stop else 300) <= 16
    assert summary["score"] == pytest.approx(np.mean(scores[-50:]))


def test_episodes_are_numbered_once_across_a_resume_that_goes_back(tmp_path):
    train(tmp_path, log_episodes=True, steps=1000, checkpoint={"steps": 300})
    shutil.rmtree(max((tmp_path / "checkpoints").glob("step-*")))
    train(tmp_path, resume=True, steps=1500)
    numbers = [episode["episode"] for episode in episodes(tmp_path)]
    assert numbers == list(range(1, len(numbers) + 1))


def test_callbacks_get_each_line_and_each_evaluation_and_can_stop_the_run(tmp_path):
    seen, judged = [], []

    def on_evaluation(result):
        judged.append(result)
        trainer.stop()

    config = Config(**SMALL, local=True, run_dir=tmp_path, evaluation={"seconds": 0.1}, profile=True)
    trainer = Trainer(config, quiet=True, on_metrics=seen.append, on_evaluation=on_evaluation)
    summary = trainer.run()
    assert (summary["status"], seen) == ("interrupted", lines(tmp_path))
    assert [result["score"] for result in judged] == [summary["evaluation_score"]]
    assert summary["profile"]["worker"].keys() >= {"env", "inference", "transfer", "waiting"}
    assert summary["profile"]["learner"].keys() >= {"forward", "backward", "optimiser", "waiting"}
    assert [sum(shares.values()) for shares in summary["profile"].values()] == pytest.approx([1, 1], abs=0.01)


def test_the_time_limit_holds_in_training_and_evaluation(tmp_path):
    summary = train(tmp_path, env=toy("faulty:Endless"), max_episode_steps=7)
    assert summary["episode_return"] == summary["evaluation_return"] == 14


def test_weights_go_back_on_the_schedule(tmp_path):
    train(tmp_path, max_lag=2, sync_interval=3, steps=1000)
    assert max(line.get("policy_lag_max", 0) for line in lines(tmp_path)) == 2


def test_an_env_that_returns_nan_stops_the_run(tmp_path):
    with pytest.raises(RunError, match="'agent_1' has NaN, at step 3"):
        train(tmp_path, env=toy("faulty:Breach"), env_kwargs={"how": "nan observation"})


@pytest.mark.parametrize(
    ("settings", "nodes", "wanted", "fit"),
    [
        ({}, [Node(8, 2**35)], 8, 8),
        ({"env": "simple_spread"}, [Node(2, 2**35)], 1, 1),
        ({"workers": 64}, [Node(0, 2**35), Node(4, 2**35), Node(4, 2**35)], 64, 8),
        ({"workers": 64, "worker_cpus": 0.01}, [Node(2, 2**30)], 64, 5),
        ({"workers": 100}, [Node(128, 2**40)], 64, 64),
    ],
)
def test_the_number_of_workers_follows_cpus_memory_and_the_batch(settings, nodes, wanted, fit):
    capacity = plan_capacity(plan(batch={"envs": 64}, **settings), nodes, sum(node.cpus for node in nodes), True)
    assert (capacity.wanted, capacity.fit) == (wanted, fit)


@pytest.mark.parametrize(
    ("settings", "cpus", "threads"),
    [
        ({}, 2, (1, 2)),
        ({}, 1, (1, 1)),
        ({}, 8, (6, 8)),
        ({}, 64, (8, 8)),
        ({"local": True}, 2, (2, 2)),
        ({"learner_threads": 1}, 8, (1, 1)),
        ({"env": toy("tasks:Echo")}, 4, (1, 4)),
        ({"env": toy("tasks:Echo"), "max_lag": 0}, 4, (1, 1)),
        ({"env": toy("tasks:Echo"), "learners": 2}, 4, (1, 1)),
    ],
)
def test_the_learner_takes_the_time_that_workers_leave(settings, cpus, threads):
    capacity = plan_capacity(plan(**{"env": "simple_spread"} | settings), [Node(cpus, 2**35)], cpus, False)
    assert capacity.learner_threads == threads


@pytest.mark.parametrize(
    ("learner", "collecting", "transfer", "max_lag", "limit"),
    [
        (0.95, 0.2, 0.01, 1, "learner"),
        (0.1, 0.95, 0.01, 1, "workers"),
        (0.3, 0.3, 0.6, 1, "network"),
        (0.5, 0.45, 0.01, 0, "synchrony"),
    ],
)
def test_the_verdict_names_what_limits_the_run(learner, collecting, transfer, max_lag, limit):
    line = {"learner_busy": learner, "worker_busy": collecting, "worker_transfer": transfer}
    assert bottleneck(line, plan(max_lag=max_lag))[0] == limit


def test_a_run_that_was_killed_before_its_last_evaluation_gets_it_on_resume(tmp_path):
    first = train(tmp_path)
    (tmp_path / "summary.json").unlink()
    (tmp_path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines(tmp_path)[:-1]))
    assert train(tmp_path, resume=True)["evaluation_score"] == first["evaluation_score"] is not None
    assert lines(tmp_path)[-1]["evaluation/env_steps"] == first["env_steps"]


def test_a_run_that_is_stopped_while_it_starts_claims_no_limit_and_no_checkpoint(tmp_path, capsys):
    trainer = Trainer(Config(local=True, run_dir=tmp_path))
    trainer.stop()
    assert trainer.run()["status"] == "interrupted"
    shown = capsys.readouterr().out
    assert "To go on" in shown
    assert "limited by" not in shown
    assert "saved" not in shown


@pytest.mark.skipif(sys.platform != "linux", reason="only there does torch use GNU's OpenMP")
@pytest.mark.parametrize(
    ("chosen", "spins"), [({}, 10_000), ({"GOMP_SPINCOUNT": "7"}, 7), ({"OMP_WAIT_POLICY": "PASSIVE"}, 0)]
)
def test_torchs_threads_spin_only_briefly_unless_the_user_has_chosen(chosen, spins):
    plain = {name: value for name, value in os.environ.items() if "OMP_" not in name}
    command = [sys.executable, "-c", "import marl_ray, torch"]
    shown = subprocess.run(command, env=plain | chosen | {"OMP_DISPLAY_ENV": "verbose"}, capture_output=True, text=True)
    assert f"GOMP_SPINCOUNT = '{spins}'" in shown.stderr
