import subprocess
import sys

import numpy as np
import pytest

from marl_ray import InputError, load_policy
from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.envs.naming import find_factory
from tests.making import train
from tests.toys import toy


def score(policy, env, seed, **options):
    observations, infos = env.reset(seed=seed % 2**31)
    policy.reset()
    total = 0.0
    while env.agents:
        actions = policy.act({agent: observations[agent] for agent in env.agents}, infos, **options)
        observations, rewards, _, _, infos = env.step(actions)
        total += sum(rewards.values())
    return total


@pytest.mark.parametrize(("task", "rnn"), [("Shifts", "lstm"), ("Aim", "none")])
def test_a_loaded_policy_plays_from_dicts_exactly_as_the_evaluator_did(tmp_path, task, rnn):
    summary = train(tmp_path, env=toy(f"tasks:{task}"), rnn=rnn, steps=1000)
    (tmp_path / "config.yaml").write_text("model: {hidden: [3]}")  # the checkpoint alone decides
    policy, env = load_policy(tmp_path), find_factory(toy(f"tasks:{task}"))()
    seeds = draw_seeds(0, Stream.EVALUATION, count=4)
    greedy = [score(policy, env, seed) for seed in seeds]
    assert np.mean(greedy) == pytest.approx(summary["evaluation_return"], abs=1e-4)
    assert [score(policy, env, seed, explore=True) for seed in seeds] != greedy


def test_loading_imports_neither_ray_nor_the_env(tmp_path):
    train(tmp_path)
    script = f"""
import sys
from marl_ray import load_policy
load_policy({str(next((tmp_path / "checkpoints").glob("step-*")))!r}).act({{"agent_0": [0, 1, 0]}})
assert not {{"ray", "toy_base", "pettingzoo"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_bad_observations_are_named(tmp_path):
    train(tmp_path)
    policy = load_policy(tmp_path)
    for observations, message in [
        ({"agent0": [0, 1, 0]}, "no agent 'agent0'. Did you mean 'agent_0'"),
        ({"agent_0": [0, 1]}, r"'agent_0' has shape \(2,\)"),
        ({"agent_0": [0, np.nan, 0]}, "'agent_0' has NaN"),
    ]:
        with pytest.raises(InputError, match=message):
            policy.act(observations)
