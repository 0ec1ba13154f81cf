"""ONNX, load_policy and the training worker act alike."""

from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box

from marl_ray import Config, load_policy
from marl_ray.cli.main import main
from marl_ray.data.status import acts
from marl_ray.data.trajectory import VECTOR, leaves, rows
from marl_ray.envs.observations import as_observed
from marl_ray.launch.plan import make_plan
from marl_ray.rollout.worker import Worker
from marl_ray.runs.folder import find_checkpoint
from marl_ray.support.turns import to_the_end
from tests.making import train
from tests.toys import toy

SOON = {"algorithm": {"replay_warmup": 1}}
CASES = [
    {"algo": "mappo", "env": toy("tasks:Shifts"), "rnn": "lstm"},
    {"algo": "a3c", "env": toy("spaces:Spot"), "steps": 5000, "model": {"hidden": [16], "share_weights": False}},
    {"algo": "qmix", "env": toy("apis:Bet"), "rnn": "gru", **SOON},
    {"algo": "maddpg", "env": toy("spaces:Console"), **SOON},
    {"algo": "ippo", "env": toy("tasks:Aim"), "model": {"custom": toy("models:Counter")}},
]
TALKING = {"teams": "all", "model": {"communication": "attention"}, "steps": 3000}
LONGER = [
    {"algo": "mat", "env": toy("tasks:Shifts"), "rnn": "gru"},
    {"algo": "masac", "env": toy("sets:Network"), **TALKING, **SOON},
    {"algo": "pqn", "env": toy("sets:Market"), "rnn": "gru", "steps": 3000},
    {"algo": "happo", "env": toy("spaces:Console")},
    {"algo": "iql", "env": toy("demands:Touching"), "model": {"share_weights": False}, "steps": 3000, **SOON},
    {"algo": "matd3", "env": toy("demands:Reach"), **SOON},
]
CASES += [pytest.param(it, marks=pytest.mark.slow) for it in LONGER]


@pytest.mark.parametrize("settings", CASES, ids=lambda settings: settings["algo"])
def test_onnx_load_policy_and_the_worker_take_the_same_actions(tmp_path, settings):
    train(tmp_path, evaluation={"episodes": 4, "play": "greedy"}, **settings)
    model = settings.get("model", {}).get("custom")
    assert main(["export", str(tmp_path), "--onnx", str(tmp_path / "it.onnx"), *["--model", model] * bool(model)]) == 0
    checkpoint = find_checkpoint(tmp_path)
    made = make_plan(Config.parse(checkpoint.config))
    worker = Worker(replace(made.worker, make_policy=made.algorithm.make_policy), (0,))  # through torch
    worker._policy.load_weights(checkpoint.snapshot.policy)
    worker.prepare(5)
    worker._runner.mapping._generator = None  # greedy
    batch, groups = to_the_end(worker.rolling_out(worker._runner)), checkpoint.spec.groups
    loaded, session = load_policy(tmp_path, model=model), onnxruntime.InferenceSession(tmp_path / "it.onnx")
    memory = {f"{group.name}.memory": did.memory[0] for group, did in zip(groups, batch.decisions, strict=True)}
    compared = set()
    for t in range(np.flatnonzero(batch.steps.status[:, 0])[0]):
        feed, observations, infos = dict(memory), {}, {}
        for group, step in zip(groups, rows(batch.steps, t).groups, strict=True):
            flat = group.images or not isinstance(group.observation_space, Box)
            shape = (group.observation_size,) if flat else group.observation_space.shape
            given = step.observations | {
                "observation": step.observations[VECTOR].reshape(*step.status.shape, *shape),
                "mask": step.masks,
                "active": acts(step.status),
            }
            feed |= {f"{group.name}.{name}": array for name, array in given.items()}
            for slot in np.flatnonzero(acts(step.status[0])):
                observations[group.agents[slot]] = as_observed(group, rows(step.observations, (0, slot)))
                infos[group.agents[slot]] = {} if step.masks is None else {"action_mask": step.masks[0, slot]}
        results = session.run(None, {it.name: feed[it.name] for it in session.get_inputs()})
        outputs = {it.name: result for it, result in zip(session.get_outputs(), results, strict=True)}
        memory = {name: outputs.get(name.replace(".memory", ".next_memory")) for name in memory}
        actions = loaded.act(observations, infos)
        for group, actor, step, did in zip(
            groups, worker._policy.actors, batch.steps.groups, batch.decisions, strict=True
        ):
            workers = leaves(actor.head.actions.to_env(actor.head.unpack(torch.from_numpy(did.actions[t]))))
            exported = [array for name, array in outputs.items() if name.startswith(f"{group.name}.action")]
            for theirs, ours in zip(exported, workers, strict=True):
                np.testing.assert_allclose(
                    theirs[acts(step.status[t])], ours[acts(step.status[t])], rtol=1e-4, atol=1e-5
                )
            for slot in np.flatnonzero(acts(step.status[t, 0])):
                for theirs, ours in zip(leaves(actions[group.agents[slot]]), workers, strict=True):
                    np.testing.assert_allclose(theirs, ours[0, slot], rtol=1e-4, atol=1e-5)
                    compared.add(str(theirs))
    assert len(compared) > 1
