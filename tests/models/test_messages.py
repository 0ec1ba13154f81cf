"""Who hears whom, who is taught by it, and a task that needs it."""

import pytest
import torch

from marl_ray import InputError, load_policy
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR
from marl_ray.envs.naming import find_factory
from marl_ray.models.attention import HEADS, attend
from tests.making import collect, pair, plan, shake, tensors, train
from tests.toys import toy

TALKING = {"env": toy("sets:Whispers"), "model": {"communication": "attention"}}
SCOUT, GUNNER, SPY = range(3)


def test_attention_equals_a_slow_transcription():
    queries, keys, values = torch.randn(3, 4, 6, generator=torch.Generator().manual_seed(0))
    allowed = torch.ones(4, 4, dtype=torch.bool).tril(-1)
    found, size = attend(queries, keys, values, allowed), 6 // HEADS
    assert not found[0].any()
    for agent in range(1, 4):
        for head in (slice(at, at + size) for at in range(0, 6, size)):
            weights = [(queries[agent, head] @ keys[other, head] / size**0.5).exp() for other in range(agent)]
            expected = sum(it * values[other, head] for other, it in enumerate(weights)) / sum(weights)
            torch.testing.assert_close(found[agent, head], expected)


@pytest.mark.parametrize(
    ("status", "heard"),
    [
        (Status.ACTIVE, True),
        (Status.TRUNCATED, True),
        (Status.WAITING, False),
        (Status.TERMINATED, True),  # a deployed policy cannot tell a last observation from any other
        (Status.ABSENT, False),
    ],
)
def test_only_team_mates_that_are_there_are_heard_and_get_gradients(status, heard):
    learner, worker = pair(**TALKING, env_kwargs={"spy": True})
    policy, batch = learner.algorithm.policy, tensors(collect(worker).payload)
    shake(policy)
    batch.steps.groups[SCOUT].status[:] = status
    seen = [group.observations[VECTOR].requires_grad_() for group in batch.steps.groups]
    runs, voices = policy.unroll(batch), [actor.voice.speak.weight for actor in policy.actors]

    def sources(listener, among):
        found = torch.autograd.grad(runs[listener].features.sum(), among, retain_graph=True, materialize_grads=True)
        return [bool(it.any()) for it in found]

    assert sources(GUNNER, seen) == [heard, True, False]
    assert sources(GUNNER, voices)[SCOUT] == heard
    assert sources(SPY, seen) == [False, False, True]


def mean_return(policy):
    env, total = find_factory(TALKING["env"])(), 0
    for seed in range(100):
        observations, _ = env.reset(seed)
        policy.reset()
        while env.agents:
            observations, rewards, *_ = env.step(policy.act(observations))
            total += sum(rewards.values())
    return total / 100


@pytest.mark.parametrize(
    ("algo", "steps"),
    [("mappo", 15_000), *(pytest.param(it, 12_000, marks=pytest.mark.slow) for it in ("vdn", "isac", "maddpg"))],
)
@pytest.mark.slow
def test_a_task_that_needs_messages_is_solved_and_falls_to_chance_without_them(tmp_path, algo, steps):
    train(tmp_path, algo=algo, steps=steps, batch={}, learner_threads=1, evaluation={"episodes": 0}, **TALKING)
    policy = load_policy(tmp_path)
    assert mean_return(policy) >= 0.98 * 10
    for actor in policy._policy.actors:
        actor.voice.speak.weight.data.zero_()
        actor.voice.speak.bias.data.zero_()
    assert mean_return(policy) == pytest.approx(10 / 4, abs=0.5)


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"teams": "none"}, "no agent of this env has one"),
        ({"algo": "happo"}, "cannot teach messages"),
        ({"model": {"communication": "Attention", "custom": toy("models:Counter")}}, "a memory of its own"),
    ],
)
def test_what_cannot_talk_is_refused(settings, said):
    with pytest.raises(InputError, match=said):
        plan(**TALKING | settings)
