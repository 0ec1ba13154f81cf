import shutil
import signal
import tempfile
from pathlib import Path

import numpy as np
import pytest
import ray
import torch

from marl_ray import Config
from marl_ray.config.layers import read_config
from marl_ray.launch.plan import make_plan
from marl_ray.runs.folder import find_checkpoint
from tests.live import LiveRun, until
from tests.making import EXAMPLES, lines, train
from tests.toys import toy


@pytest.mark.slow
def test_with_no_lag_a_run_repeats_bit_for_bit_on_ray_and_in_one_process(tmp_path, address):
    settings = {"env": toy("tasks:Shifts"), "rnn": "gru", "max_lag": 0, "workers": 2, "steps": 1500, "device": "cpu"}
    settings["learner_threads"] = 1  # two would wait for each other at every operation, beside a busy test
    settings["model"] = {"hidden": [96]}  # weights too large to ride inside a reply
    train(tmp_path / "ray", local=False, evaluation={"episodes": 0}, **settings)
    train(tmp_path / "local", **settings)
    train(tmp_path / "other", seed=1, **settings)
    on_ray, local, other = (vars(find_checkpoint(tmp_path / name).snapshot) for name in ("ray", "local", "other"))
    np.testing.assert_equal(on_ray, local)
    with pytest.raises(AssertionError):
        np.testing.assert_equal(on_ray["policy"], other["policy"])
    assert {line["policy_lag"] for line in lines(tmp_path / "ray")} == {0}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("algo", "env", "metrics"),
    [
        (f"{EXAMPLES}/variants.py:Anchored", "simple", {"moved"}),
        (f"{EXAMPLES}/variants.py:Weighted", "simple_spread", {"td_error"}),
        ("adversary=maddpg,agent=ippo", "simple_adversary", {"critic_loss/adversary", "policy_loss/agent"}),
    ],
    ids=["loss", "mixer", "groups"],
)
def test_variants_and_mixed_algorithms_train_and_resume(tmp_path, address, algo, env, metrics):
    settings = {"algo": algo, "env": env, "local": False, "workers": 1, "device": "cpu", "evaluation": {"episodes": 0}}
    settings["algorithm"] = {} if "Anchored" in algo else {"replay_warmup": 100}
    first = train(tmp_path, steps=600, **settings)
    assert train(tmp_path, steps=1200, resume=True, **settings)["updates"] > first["updates"]
    assert metrics <= lines(tmp_path)[-1].keys()


@pytest.mark.slow
def test_workers_are_a_ceiling_and_more_join_when_room_appears(tmp_path, address):
    until(lambda: ray.available_resources().get("CPU") == 3)
    tenant = ray.remote(num_cpus=2)(type("Tenant", (), {})).remote()
    until(lambda: ray.available_resources().get("CPU") == 1)
    words = ["--workers", 64, "--max-lag", 2, "--seconds", 200, "--set", "evaluation.episodes=0"]
    with LiveRun(tmp_path / "ceiling", "--address", address, *words) as run:
        assert run.line()["workers"] == 1
        assert "1 of 64: 1 CPUs are free" in run.output
        assert "GPU" not in ray.available_resources()  # the learner has it
        assert ("holds a GPU that it cannot use: " in run.output) != torch.cuda.is_available()
        ray.kill(tenant)
        run.line(lambda line: line["workers"] == 3 and all(line.get(f"worker_rate/{slot}") for slot in range(3)))
        assert run.end(signal.SIGINT) == 0
    assert max(line.get("policy_lag_max", 0) for line in lines(run.folder)) == 2  # collecting overlaps learning


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU must be one that torch cannot use")
def test_a_gpu_that_does_not_work_leaves_the_recipe_of_a_cpu(tmp_path, address):
    until(lambda: ray.available_resources().get("GPU") == 1)
    settings = {
        "env": "vmas:balance",
        "workers": 1,
        "seconds": 15,  # enough for an update on a busy machine
        "max_episode_steps": 5,
        "evaluation": {"episodes": 0},
    }
    on_a_cpu, on_a_gpu = (make_plan(Config(**settings), gpu).config for gpu in (False, True))
    train(tmp_path, local=False, steps=None, batch={}, **settings)
    stored = read_config(tmp_path / "config.yaml")
    assert stored["batch"]["envs"] == on_a_cpu.batch.envs < on_a_gpu.batch.envs
    assert stored["rollouts"] == on_a_cpu.rollouts != on_a_gpu.rollouts


@pytest.mark.slow
def test_a_run_that_has_ended_leaves_the_gpu_and_the_cpus_free_for_the_next(tmp_path, address):
    until(lambda: [ray.available_resources().get(it) for it in ("CPU", "GPU")] == [3, 1])
    train(tmp_path, local=False, workers=2)
    assert [ray.available_resources().get(it) for it in ("CPU", "GPU")] == [3, 1]


def test_the_plain_command_starts_its_own_ray_finds_a_users_file_and_saves_on_ctrl_c(tmp_path, monkeypatch):
    shutil.copytree(Path(toy("tasks:")).parent, tmp_path / "my envs")
    (tmp_path / "my envs" / "tasks.py").rename(tmp_path / "my envs" / "random.py")
    with tempfile.TemporaryDirectory(prefix="ray") as ray_folder:
        monkeypatch.setenv("RAY_TMPDIR", ray_folder)
        words = ["--env", "my envs/random.py:Echo", "--address", "local", "--set", "checkpoint.seconds=999"]
        with LiveRun(tmp_path / "plain", *words, cwd=tmp_path) as run:
            seen = run.line()["env_steps"]
            assert run.end(signal.SIGINT) == 0, run.output
    assert "dashboard  http://127.0.0.1:" in run.output
    assert "Traceback" not in run.output
    assert find_checkpoint(run.folder).snapshot.env_steps == run.summary["env_steps"] >= seen > 0
