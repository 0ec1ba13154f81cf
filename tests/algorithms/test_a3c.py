"""The pushed gradient against a slow transcription in one process, and the gradient feed."""

from copy import deepcopy
from functools import cache
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marl_ray.buffers.gradients import Gradient, GradientBuffer
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR
from marl_ray.rollout.messages import Fragment, Permit
from marl_ray.rollout.worker import Worker
from marl_ray.runs.folder import find_checkpoint
from tests.algorithms.test_ddpg import network
from tests.making import (
    collect,
    learn,
    lines,
    pair,
    plan,
    rolled_out,
    shake,
    tensors,
    train,
)
from tests.toys import toy

GAMMA, LAMBDA, ENTROPY, LR = 0.9, 0.7, 0.1, 0.01
PLAIN = {"gamma": GAMMA, "gae_lambda": LAMBDA, "entropy": ENTROPY, "lr": LR, "optimiser": "adam"}
PLAIN |= {"normalise_advantages": False, "normalise_values": False}
MODEL = {"hidden": [8], "agent_id": False, "normalise_observations": False}


def slow_loss(algorithm, batch):
    (step,), (actor,), critic = batch.steps.groups, algorithm.policy.actors, algorithm.critic

    def value(t, b, n):
        return network(
            critic.bodies[0], critic.heads[0], torch.cat([torch.ones(1), step.observations[VECTOR][t, b, n]]), 0
        )[0]

    def advantage(t, b, n):
        if t == len(step.status) - 1 or step.status[t, b, n] != Status.ACTIVE:
            return 0
        following = 0 if step.status[t + 1, b, n] == Status.TERMINATED else value(t + 1, b, n).item()
        delta = step.rewards[t + 1, b, n].item() + GAMMA * following - value(t, b, n).item()
        return delta + GAMMA * LAMBDA * advantage(t + 1, b, n)

    terms = []
    for t, b, n in product(*map(range, batch.decisions[0].actions.shape)):
        if step.status[t, b, n] == Status.ACTIVE:
            log_pi = network(actor.encoder, actor.head.linear, step.observations[VECTOR][t, b, n], 0).log_softmax(0)
            a, v = advantage(t, b, n), value(t, b, n)
            policy = -log_pi[batch.decisions[0].actions[t, b, n]] * a + ENTROPY * (log_pi.exp() * log_pi).sum()
            terms.append(policy + 0.5 * 0.5 * (a + v.item() - v) ** 2)
    return sum(terms) / len(terms)


@pytest.mark.parametrize(
    ("optimiser", "average", "limit", "episode"),
    [("adam", 1, 100, None), ("rmsprop", 1, 0.01, 4), ("adam", 3, 0.01, 4)],
)
def test_the_learner_applies_the_gradient_of_the_slow_loss_clipped(optimiser, average, limit, episode):
    algorithm = PLAIN | {"optimiser": optimiser, "average": average, "max_grad_norm": limit}
    settings = {"algo": "a3c", "model": MODEL, "algorithm": algorithm, "max_episode_steps": episode}
    learner, _ = pair(**settings)
    shake(learner.algorithm)
    learner._commit()
    slow, parts = deepcopy(learner.algorithm), []
    for place in range(average):
        worker, twin = Worker(plan(**settings).worker, (place,)), Worker(plan(**settings).worker, (place,))
        for each in (worker, twin):
            each.load(0, learner.weights())
        parts.append(collect(worker))
        (slow_loss(slow, tensors(rolled_out(twin, 8))) / average).backward()
    norm = torch.nn.utils.clip_grad_norm_(slow.parameters(), limit).item()
    assert (norm > limit) == (limit < 1)
    {"adam": torch.optim.Adam, "rmsprop": torch.optim.RMSprop}[optimiser](slow.parameters(), lr=LR, eps=1e-5).step()
    assert learn(learner, *parts).metrics["grad_norm"] == pytest.approx(norm, rel=1e-4)
    torch.testing.assert_close(
        dict(learner.algorithm.named_parameters()), dict(slow.named_parameters()), atol=2e-4, rtol=0
    )


def test_an_lstms_state_crosses_rollouts_and_the_loss_sees_what_acted():
    learner, worker = pair(algo="a3c", env=toy("tasks:Recall"), rnn="lstm", batch={"envs": 8, "length": 4})
    shake(learner.algorithm)
    learner._commit()
    worker.load(0, learner.weights())
    collect(worker)
    batch = tensors(rolled_out(worker, 8))
    (did,), (run,) = batch.decisions, learner.algorithm.policy.unroll(batch)
    assert did.memory.abs().sum(-1).min() > 0
    torch.testing.assert_close(run.distribution.log_prob(torch.cat([did.actions, did.actions[:1]]))[:-1], did.log_probs)


def test_the_learners_normalisers_take_in_what_workers_saw():
    learner, worker = pair(algo="a3c", env=toy("tasks:Shifts"))
    learn(learner, collect(worker))
    assert learner.algorithm.policy.actors[0].normaliser.mean.tolist() == pytest.approx([5001.5] * 4, abs=0.5)


def part(permit, serial, value=1.0):
    return Fragment(permit, Gradient(np.array([value]), {}, {}), 0, 0, None, (0, serial))


@cache
def averaging(average, max_lag):
    return plan(algo="a3c", max_lag=max_lag, algorithm={"average": average})


def test_repeated_stale_and_non_finite_gradients_are_dropped_and_named():
    feed, fresh = GradientBuffer(averaging(1, 1).buffer, torch.device("cpu"), 5), Permit(6, 0, 1)
    given = [part(fresh, 1), part(fresh, 1), part(fresh, 2, np.nan), part(fresh, 3), part(fresh, 4)]
    expected = [None, "repeated_gradients", "non_finite_gradients", None, "stale_gradients"]
    assert [feed.put(it, 0.0) for it in given] == expected
    assert [feed.take()[0].origin[-1] for _ in range(2)] == [1, 3]


@given(st.integers(0, 4), st.integers(1, 3), st.randoms(use_true_random=True))
def test_in_any_order_of_events_no_gradient_is_applied_twice_or_too_late(max_lag, average, random):
    feed = GradientBuffer(averaging(average, max_lag).buffer, torch.device("cpu"), 0)
    collecting, applied, published = [], [], 0
    for _ in range(20_000):
        match random.choice(["grant", "grant", "deliver", "deliver", "lose", "update"]):
            case "grant" if permit := feed.grant(published, 4, 0.0):
                collecting.append(part(permit, 0)._replace(version=published, origin=(permit.fragment, 0)))
            case "deliver" if collecting:
                sent = collecting.pop(random.randrange(len(collecting)))
                for _ in range(random.randint(1, 2)):
                    feed.put(sent, 0.1)
                if random.random() < 0.2:  # its worker dies as it pushes
                    feed.revoke(sent.permit)
            case "lose" if collecting:
                feed.revoke(collecting.pop(random.randrange(len(collecting))).permit)
            case "update" if feed.depth:
                parts = feed.take()
                assert all(published - it.version <= max_lag for it in parts)
                applied += [it.permit.fragment for it in parts]
                published += 1
        if published == 10:
            break
    assert len(set(applied)) == len(applied) == 10 * average


def test_the_age_bound_is_twice_the_workers_and_each_workers_losses_are_logged(tmp_path):
    assert plan(algo="a3c").buffer.max_lag(5) == 10
    summary = train(tmp_path, algo="a3c", workers=2, worker_cpus=0.1, steps=3000)
    assert (summary["stale_gradients"], summary["non_finite_gradients"]) == (0, 0)
    assert 0 < max(line.get("policy_lag_max", 0) for line in lines(tmp_path)) <= 4
    assert {name for line in lines(tmp_path) for name in line} >= {"worker_value_loss/1", "worker_return/1"}


@pytest.mark.parametrize("settings", [{"algo": "a3c", "algorithm": {"average": 2}}, {"algo": "matd3", "steps": 3000}])
def test_a_synchronous_run_repeats_bit_for_bit(tmp_path, settings):
    for name in "ab":
        train(tmp_path / name, max_lag=0, workers=3, worker_cpus=0.1, **settings)
    np.testing.assert_equal(*(vars(find_checkpoint(tmp_path / name).snapshot) for name in "ab"))
