"""What workers do in NumPy is what the torch policy would do."""

import subprocess
import sys
from pickle import dumps

import numpy as np
import pytest
import torch

from marl_ray.data.status import Status, acts
from marl_ray.data.trajectory import leaves, map_arrays, rows
from marl_ray.models.actor import Actor
from marl_ray.models.numpy_actor import NumpyPolicy
from tests.making import collect, pair, plan, shake, tensors
from tests.toys import toy

OWN = {"share_weights": False}
CASES = [
    ("mappo", "tasks:Shifts", "none", {}),
    ("mappo", "tasks:Shifts", "gru", OWN | {"last_action": True}),
    ("mappo", "tasks:Aim", "lstm", OWN),
    ("mappo", "spaces:Console", "lstm", {"last_action": True, "hidden": [8, 12, 8]}),
    ("mappo", "apis:Bet", "gru", {}),
    ("ippo", "tasks:Echo", "none", {"normalise_observations": False, "agent_id": False}),
    ("iql", "tasks:Shifts", "gru", {"last_action": True}),
    ("iql", "spaces:Console", "none", {"last_action": True}),
    ("pqn", "tasks:Shifts", "none", OWN),
    ("pqn", "apis:Bet", "gru", {"hidden": [8, 12]}),
    ("masac", "tasks:Shifts", "none", {}),
    *((algo, "demands:Reach", "none", {}) for algo in ("mappo", "masac", "maddpg")),
    ("isac", "spaces:Console", "none", {"last_action": True}),
    ("maddpg", "tasks:Shifts", "none", OWN),
    ("maddpg", "tasks:Aim", "gru", {"last_action": True}),
    ("maddpg", "spaces:Console", "none", {"last_action": True}),
]


def both(algo, env, rnn, model):
    """A torch policy with no weight left at its first value, the same in NumPy, and a trajectory."""
    given = {"algo": algo, "env": toy(env), "rnn": rnn, "model": {"hidden": [8]} | model}
    given["env_kwargs"] = {"lever": False} if (algo, env) == ("iql", "spaces:Console") else {}
    given["algorithm"] = {"iql": {"epsilon_start": 0.4}, "maddpg": {"noise": "ou"}}.get(algo, {})
    learner, worker = pair(**given)
    policy, batch = learner.algorithm.policy, collect(worker).payload
    policy.observe(tensors(batch.steps))
    shake(policy)
    light = plan(**given).worker.make_policy()
    assert isinstance(light, NumpyPolicy)
    light.load_weights({name: it.numpy() for name, it in policy.state_dict().items()})
    return policy, light, batch


@pytest.mark.parametrize("case", CASES, ids=str)
@torch.no_grad()
def test_it_gives_torchs_probabilities_memory_and_env_actions(case, monkeypatch):
    policy, light, batch = both(*case)
    rng, memory = np.random.default_rng(0), light.blank_memory(8)
    for t in range(len(batch.steps.status)):
        row = rows(batch.steps, t)
        ours = light.act(row, memory, rng)
        for actor, choice in zip(policy.actors, ours, strict=True):
            actions = torch.from_numpy(choice.actions)[None]

            def draw(distribution, noise, generator, actions=actions):
                scored = hasattr(distribution, "log_prob")
                return actions, distribution.log_prob(actions) if scored else torch.zeros(noise.shape[:-1]), noise

            monkeypatch.setattr(actor.head, "draw", draw)
        through_torch = policy.act(row, memory, torch.Generator())
        for actor, step, choice, theirs in zip(policy.actors, row.groups, ours, through_torch, strict=True):
            acted, kept = acts(step.status), actor.layout.memory_size
            assert choice.memory.dtype == np.float32
            np.testing.assert_allclose(choice.log_probs[acted], theirs.log_probs[acted], atol=1e-4, rtol=1e-4)
            np.testing.assert_allclose(choice.memory[..., :kept], theirs.memory[..., :kept], atol=1e-5)
            assert not choice.memory[step.status > Status.WAITING].any()
            for mine, wanted in zip(leaves(choice.env_actions), leaves(theirs.env_actions), strict=True):
                np.testing.assert_allclose(mine, wanted, rtol=1e-6, atol=1e-7, strict=True)
        memory = [choice.memory for choice in ours]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_it_draws_actions_and_noise_as_often_as_torch_does(case):
    policy, light, batch = both(*case)
    row = map_arrays(lambda array: array[2, :1].repeat(20_000, 0), batch.steps)
    memory = [it + np.float32(0.3) for it in light.blank_memory(20_000)]
    drawn = [it.act(row, memory, it.make_generator(0)) for it in (light, policy)]
    for actor, ours, theirs in zip(policy.actors, *drawn, strict=True):
        mine, wanted = (
            np.concatenate([actor.encode(torch.from_numpy(it.actions)), it.memory], -1) for it in (ours, theirs)
        )
        tolerance = 0.05 * wanted.std(0, float) + 0.003
        assert (abs(mine.mean(0, float) - wanted.mean(0, float)) <= tolerance).all()
        assert (abs(mine.var(0, float) - wanted.var(0, float)) <= 2 * tolerance * np.maximum(wanted.std(0), 0.5)).all()


def test_images_a_users_model_and_a_users_policy_act_through_torch(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from marl_ray.algorithms.ppo import Mappo\n"
        "class Mine(Mappo):\n"
        "    make_policy = classmethod(lambda cls, *given: Mappo.make_policy(*given))\n"
    )
    assert isinstance(plan().worker.make_policy(), NumpyPolicy)
    assert not isinstance(plan(env=toy("spaces:Spot")).worker.make_policy(), NumpyPolicy)
    assert not isinstance(plan(model={"custom": "examples/custom_model.py:Pooled"}).worker.make_policy(), NumpyPolicy)
    assert not isinstance(plan(algo=f"{tmp_path}/mine.py:Mine").worker.make_policy(), NumpyPolicy)


@pytest.mark.parametrize("algo", ["mappo", "qmix", "matd3"])
def test_a_worker_collects_without_importing_torch(algo):
    program = """
import pickle, sys
import marl_ray.runtime.actors
from marl_ray.runtime.roles.worker import Worker
from marl_ray.rollout.messages import Permit
assert Worker(pickle.load(sys.stdin.buffer), (0,)).collect(Permit(0, 0, 2)).env_steps
assert not {"torch", "numba", "pyarrow", "rich", "tensorboard"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], input=dumps(plan(algo=algo, rnn="gru").worker), check=True)


@pytest.mark.parametrize("layer", [lambda: torch.nn.Linear(16, 16), torch.nn.Tanh])
def test_a_layer_that_the_copy_lacks_is_not_left_out(monkeypatch, layer):
    make, perceive = Actor.__init__, Actor.perceive

    def with_layer(self, *given):
        make(self, *given)
        self.extra = layer()
        for parameter in self.extra.parameters():
            torch.nn.init.zeros_(parameter)

    def through_layer(self, *given):
        seen, memory = perceive(self, *given)
        return seen._replace(features=seen.features + self.extra(seen.features)), memory

    monkeypatch.setattr(Actor, "__init__", with_layer)
    monkeypatch.setattr(Actor, "perceive", through_layer)
    assert not isinstance(plan().worker.make_policy(), NumpyPolicy)
