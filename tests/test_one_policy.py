"""Training's policy, `evaluate`, `load_policy` and ONNX earn the same in each of the same episodes."""

import io
import json
import tempfile
from contextlib import redirect_stdout
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from marl_ray import load_policy
from marl_ray.cli.main import main
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.data.trajectory import VECTOR, blank_step
from marl_ray.envs.naming import find_factory
from marl_ray.envs.observations import read_observation
from marl_ray.runs.checkpoints import LATEST, write_checkpoint
from marl_ray.support.turns import to_the_end
from tests.making import pair, plan, shake
from tests.toys import toy

EPISODES = 6
SEEDS = draw_seeds(0, Stream.EVALUATION, count=EPISODES)
TASKS = st.fixed_dictionaries(
    {
        "deaths": st.sampled_from([None, "last", "none", "every"]),
        "masks": st.sampled_from([None, "ones", "added"]),
        "sets": st.booleans(),
    }
)
CASES = st.tuples(
    st.sampled_from(["mappo", "mat", "happo", "a3c", "qmix", "pqn", "masac", "maddpg"]),
    st.sampled_from(["none", "gru", "lstm"]),
    st.booleans(),  # messages
    st.booleans(),  # turns
    TASKS,
)


def in_a_plain_loop(env, reset, act):
    scores = []
    for seed in SEEDS:
        reset()
        first, score = env.reset(seed=seed % 2**31), 0.0
        if first is None:
            for agent in env.agent_iter():
                observation, _, ended, _, info = env.last()
                env.step(None if ended else act({agent: observation}, {agent: info})[agent])
                score += sum(env.rewards.values()) * (not ended)
        else:
            observations, infos = first
            while env.agents:
                actions = act(observations, infos)
                observations, rewards, _, _, infos = env.step({agent: actions[agent] for agent in env.agents})
                score += sum(rewards.values())
        scores.append(score)
    return scores


class Exported:
    def __init__(self, file, spec):
        self.session, self.spec = onnxruntime.InferenceSession(file), spec

    def reset(self):
        inputs = self.session.get_inputs()
        self.memory = {it.name: np.zeros((1, *it.shape[1:]), np.float32) for it in inputs if "memory" in it.name}

    def act(self, observations, infos):
        feed = dict(self.memory)
        for group, step in zip(self.spec.groups, blank_step(self.spec, 1).groups, strict=True):
            for agent in observations.keys() & set(group.agents):
                slot, mask = group.agents.index(agent), infos[agent].get("action_mask", np.ones(4, np.int8))
                for name, array in read_observation(group, observations[agent]).items():
                    step.observations[name][0, slot] = array
                step.masks[0, slot] = mask == (1 if mask.dtype == np.int8 else 0)
            active = np.array([[agent in observations for agent in group.agents]])
            named = step.observations | {"observation": step.observations[VECTOR], "mask": step.masks, "active": active}
            feed |= {f"{group.name}.{name}": array for name, array in named.items()}
        results = self.session.run(None, {it.name: feed[it.name] for it in self.session.get_inputs()})
        outputs = {it.name: result for it, result in zip(self.session.get_outputs(), results, strict=True)}
        self.memory = {name: outputs[name.replace("memory", "next_memory")] for name in self.memory}
        actions = {
            it: outputs[f"{own.name}.action"][0, at] for own in self.spec.groups for at, it in enumerate(own.agents)
        }
        return {agent: int(actions[agent]) for agent in observations}


def in_training(worker, made):
    """The worker's own loop and steppers, with greedy choices."""
    stepper, scores = worker.prepare(1).stepper, []
    worker._runner.mapping._generator = None
    for seed in SEEDS:
        worker._runner.mapping.memory = worker._policy.blank_memory(1)
        worker._runner.reset([seed])
        to_the_end(worker.rolling_out(worker._runner))
        scores.append(stepper.take_episodes().returns[0].sum())
    return scores


def check(case, onnx):
    algo, rnn, messages, turns, task = case
    env, model = toy("drawn:InTurn" if turns else "drawn:Crew"), {"hidden": [16]}
    model |= {"communication": "attention"} if messages and algo != "happo" else {}
    values = {
        "algo": algo,
        "rnn": rnn,
        "env": env,
        "env_kwargs": task,
        "model": model,
        "batch": {"envs": 4, "length": 20},
    }
    made, (learner, worker) = plan(**values), pair(**values)
    shake(policy := learner.algorithm.policy, 0.5)
    learner._commit()
    worker._policy = policy.eval()
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(printed := io.StringIO()):
        saved = Checkpoint(
            learner.snapshot(), made.config.stored(), made.spec, made.algorithm.kind.head, {"progress": 0.0}
        )
        write_checkpoint(Path(folder, "checkpoints"), saved, LATEST, 1)
        assert main(["evaluate", folder, "--json", "--episodes", str(EPISODES)]) == 0
        evaluated, players = json.loads(printed.getvalue())["scores"], [load_policy(folder)]
        if onnx:
            assert main(["export", folder, "--onnx", f"{folder}/it.onnx"]) == 0
            players.append(Exported(f"{folder}/it.onnx", made.spec))
    assert len(set(evaluated)) > 1
    assert in_training(worker, made) == pytest.approx(evaluated, abs=1e-4)
    for player in players:
        assert in_a_plain_loop(find_factory(env)(**task), player.reset, player.act) == pytest.approx(
            evaluated, abs=1e-4
        )


@settings(max_examples=25)
@given(CASES)
@example(("mappo", "none", True, False, {"deaths": "last", "masks": None, "sets": False}))
@example(("mat", "gru", True, False, {"deaths": "last", "masks": "added", "sets": False}))
def test_training_evaluate_and_load_policy_agree(case):
    check(case, onnx=False)


@pytest.mark.slow
@settings(max_examples=5)
@given(CASES)
@example(("mat", "lstm", True, False, {"deaths": "last", "masks": "added", "sets": True}))
@example(("qmix", "gru", True, True, {"deaths": "last", "masks": "ones", "sets": False}))
def test_onnx_agrees_with_them(case):
    check(case, onnx=True)
