"""Rollouts on the learner's device, which here is the CPU."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from marl_ray import Config, InputError, RunError
from marl_ray.data.trajectory import map_arrays
from marl_ray.launch.plan import make_plan
from marl_ray.rollout.on_device import DeviceWorker
from marl_ray.rollout.worker import Worker
from tests.making import (
    EXAMPLES,
    collect,
    lines,
    plan,
    said_in_training,
    shake,
    train,
)
from tests.toys import toy

ECHO = toy("on_tensors:Echo")
CPU = torch.device("cpu")


@pytest.mark.parametrize(
    "settings",
    [
        {"env": "vmas:balance", "batch": {"envs": 8, "length": 40}},  # its copies end at different times
        {"env": "vmas:simple_spread", "env_kwargs": {"max_steps": 9, "continuous_actions": False}, "algo": "qmix"},
        {"env": ECHO, "algo": "vdn", "rnn": "gru", "max_episode_steps": 5},
        {"env": f"{EXAMPLES}/tensor_env.py:Flock", "algo": "maddpg", "groups": {"pair": ["bird_2", "bird_0"]}},
        pytest.param({"env": "smax:3m"}, marks=pytest.mark.slow),
        pytest.param({"env": "jaxmarl:MPE_simple_reference_v3"}, marks=pytest.mark.slow),
    ],
    ids=lambda it: it["env"].rpartition(":")[2],
)
def test_its_trajectories_and_episodes_are_those_of_a_worker_on_numpy(settings):
    made = plan(**settings)
    made = replace(
        made, worker=replace(made.worker, make_policy=made.algorithm.make_policy)
    )  # so that both draw their actions through torch
    shake(policy := made.algorithm.make_policy())
    found = []
    for worker in (
        DeviceWorker(made.worker, (0,), policy, CPU),
        Worker(replace(made.worker, make_policy=lambda: policy), (0,)),
    ):
        worker.version = 0
        parts = [collect(worker) for _ in range(3)]
        found.append([(map_arrays(np.asarray, it.payload), it.env_steps, it.episodes) for it in parts])
    np.testing.assert_equal(*found)
    assert sum(len(episodes.lengths) for *_, episodes in found[0]) >= 4


@pytest.mark.parametrize("rollouts", ["learner", "workers"])
@pytest.mark.parametrize(
    ("fault", "said"),
    [("nan", "observation of 'agent_1' has NaN, at step 3"), ("mask", "mask of 'agent_0' allows no action, at step 2")],
)
def test_a_fault_is_named_as_a_worker_names_it(tmp_path, rollouts, fault, said):
    with pytest.raises(RunError, match=said):
        train(tmp_path, env=ECHO, env_kwargs={"fault": fault}, rollouts=rollouts, evaluation={"episodes": 0})


@pytest.mark.parametrize("algo", ["mappo", "qmix"])
def test_a_run_learns_with_no_worker_and_goes_on_with_one(tmp_path, capsys, algo):
    said = said_in_training(capsys, tmp_path, algo=algo, env=ECHO, rollouts="learner", steps=10_000)
    assert "workers    none: the learner steps the envs itself" in said
    assert (lines(tmp_path)[-1]["workers"], lines(tmp_path)[-1]["policy_lag"]) == (0, 0)
    assert lines(tmp_path)[-1]["env/right"] > 0.9
    summary = train(tmp_path, algo=algo, env=ECHO, steps=10_500, resume=True, device="cpu")
    assert (summary["workers"], summary["evaluation_return"]) == (1, 10)


def test_a_curriculum_remakes_the_learners_envs(tmp_path):
    stages = [{"env_kwargs": {"length": 3}, "until_steps": 300}, {"env_kwargs": {"length": 7}}]
    train(tmp_path, env=f"{EXAMPLES}/tensor_env.py:Flock", rollouts="learner", curriculum=stages, steps=700)
    assert [lines(tmp_path)[it]["episode_length"] for it in (0, -1)] == [3, 7]


@pytest.mark.parametrize(
    ("settings", "gpu", "rollouts", "envs"),
    [
        ({"env": ECHO}, False, "auto", 128),
        ({"env": ECHO}, True, "learner", 4096),
        ({"env": ECHO, "workers": 64}, True, "learner", 4096),
        ({"env": ECHO, "steps": 120_000_000}, True, "learner", 1024),  # so that the budget holds 4,000 updates
        ({"env": ECHO, "steps": 3_000_000}, True, "learner", 128),
        ({"env": ECHO, "episodes": 50_000, "max_episode_steps": 100}, True, "learner", 128),
        ({"env": "vmas:balance"}, True, "learner", 4096),
        ({"env": "vmas:balance", "steps": 3_000_000}, True, "auto", 128),
        ({"env": "vmas:balance", "batch": {"envs": 512}}, True, "auto", 512),
        ({"env": "vmas:balance", "steps": 3_000_000, "batch": {"envs": 4096}}, True, "learner", 4096),
        ({"env": ECHO, "batch": {"envs": 32}}, True, "learner", 32),
        ({"env": ECHO, "algo": "qmix"}, True, "learner", 1024),
        ({"env": ECHO, "rollouts": "workers"}, True, "workers", 128),
        ({"env": ECHO, "rollouts": "learner"}, False, "learner", 128),
        ({"env": ECHO, "algo": "a3c"}, True, "auto", 64),
        ({"env": "simple_spread"}, True, "auto", 256),
    ],
)
def test_a_gpu_takes_over_an_env_on_tensors_and_widens_its_batch(settings, gpu, rollouts, envs):
    made = make_plan(Config.parse(settings), gpu=gpu)
    assert (made.config.rollouts, made.config.batch.envs) == (rollouts, envs)


@pytest.mark.parametrize(("settings", "said"), [({}, "needs an env on tensors"), ({"env": ECHO, "algo": "a3c"}, "a3c")])
def test_what_the_learner_cannot_step_is_refused(settings, said):
    with pytest.raises(InputError, match=said):
        plan(rollouts="learner", **settings)
