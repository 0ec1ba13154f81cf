from contextlib import closing
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest
import torch

from marl_ray.data.trajectory import VECTOR, map_arrays, rows
from marl_ray.learner.learner import Learner
from marl_ray.rollout.messages import Permit
from marl_ray.rollout.worker import Worker
from marl_ray.support.errors import RunError
from tests.making import collect, learn, pair, plan
from tests.toys import toy


def step(learner, worker, spoil=False):
    worker.load(learner.version, learner.weights())
    part = collect(worker, learner.version)
    if spoil:
        part.payload.steps.groups[0].rewards[:] = 3e38
    return part, learn(learner, part)


KEPT = {"replay_warmup": 1, "replay_ratio": 5, "burn_in": 0, "priority_exponent": 0.6}


@pytest.mark.parametrize(
    "settings",
    [
        {"rnn": "gru", "algorithm": {"target_critic_interval": 2, "proximal_decay": 0.5}},
        {"algo": "cw-qmix", "rnn": "gru", "algorithm": KEPT | {"target_interval": 3, "epsilon_steps": 500}},
    ],
)
def test_a_restored_learner_goes_on_exactly_as_the_first_does(settings):
    learner, worker = pair(**settings)
    step(learner, worker)
    restored = Learner(
        plan(**settings).learner, torch.device("cpu"), replace(learner.snapshot(), replay=learner.buffer.saved())
    )
    learn(restored, step(learner, worker)[0])
    np.testing.assert_equal(vars(restored.snapshot()), vars(learner.snapshot()))


def test_a_non_finite_update_leaves_no_trace_and_many_stop_the_run():
    learner, worker = pair()
    step(learner, worker)
    before = {name: tensor.clone() for name, tensor in learner.algorithm.state_dict().items()}
    assert step(learner, worker, spoil=True)[1].metrics is None
    torch.testing.assert_close(dict(learner.algorithm.state_dict()), before, rtol=0, atol=0)
    assert step(learner, worker)[1].metrics["entropy"] > 0
    with pytest.raises(RunError, match="10 updates in a row"):
        for _ in range(10):
            step(learner, worker, spoil=True)


def test_weights_and_undoing_follow_a_tensor_whose_storage_or_self_is_replaced():
    learner, worker = pair()
    actor = learner.algorithm.policy.actors[0]
    actor.head.linear.weight.data = actor.head.linear.weight.data.clone()  # as flatten_parameters does on a GPU
    actor.normaliser.shift = actor.normaliser.shift.clone()
    for spoil in (False, True):
        step(learner, worker, spoil)
        np.testing.assert_equal(learner.weights()["groups.0.head.linear.weight"], actor.head.linear.weight.data.numpy())
        np.testing.assert_equal(learner.weights()["groups.0.normaliser.shift"], actor.normaliser.shift.numpy())


def test_the_weights_leave_the_device_in_one_copy(monkeypatch):
    (learner, _), copies = pair(rnn="gru"), []
    monkeypatch.setattr(torch.Tensor, "cpu", lambda tensor: copies.append(tensor) or tensor)
    weights = learner.weights()
    assert weights.keys() == learner.algorithm.policy.state_dict().keys()
    assert [it.nbytes for it in copies] == [pytest.approx(sum(it.nbytes for it in weights.values()), rel=0.02)]


def test_random_streams_differ_by_run_worker_env_and_restart():
    starts = []
    for seed, place in [(0, (0, 0, 0)), (1, (0, 0, 0)), (0, (0, 1, 0)), (0, (0, 0, 1)), (0, (5, 0, 0))]:
        steps = collect(Worker(plan(env="simple_spread", seed=seed).worker, place)).payload.steps
        starts += [env.tobytes() for env in steps.groups[0].observations[VECTOR][0]]
    assert len(set(starts)) == 5 * 8


def test_a_trajectory_begins_where_the_last_one_ended():
    _, worker = pair(model={"last_action": True})
    first, second = collect(worker).payload, collect(worker).payload
    observations = [it.steps.groups[0].observations[VECTOR] for it in (first, second)]
    np.testing.assert_array_equal(observations[0][-1], observations[1][0])
    np.testing.assert_array_equal(np.eye(3)[first.decisions[0].actions[-1]], second.decisions[0].memory[0])


def test_an_update_leaves_no_denormal_momentum_and_the_envs_arithmetic_as_it_was():
    learner, worker = pair()
    first = learner.algorithm.policy.actors[0].encoder.layers[0]
    first.bias.data[0] = -1e3  # a dead ReLU
    (momentum,) = learner.algorithm.actor_optimiser.momentum.tensors()
    momentum[0, 0] = 2e-38
    learn(learner, collect(worker))
    assert not momentum[0, 0].any()
    assert torch.tensor(2e-38) / 4 > 0


def test_a_rollout_that_is_given_up_leaves_the_next_to_start_where_the_envs_stand():
    """As when the learner is lost in mid-rollout."""
    (_, whole), (_, cut) = (pair(env=toy("tasks:Shifts")) for _ in range(2))
    with closing(cut.collecting(Permit(0, 0, 8))) as given_up:
        list(islice(given_up, 5))
    expected, found = rows(collect(whole).payload.steps, slice(5, None)), collect(cut).payload.steps
    map_arrays(np.testing.assert_array_equal, rows(found, slice(8)), expected)
