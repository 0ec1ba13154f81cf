"""The loss against a slow transcription of the paper."""

from itertools import product

import numpy as np
import pytest
import torch

from marl_ray import InputError
from marl_ray.data.status import Status
from tests.making import collect, learn, pair, plan, shake, tensors
from tests.toys import toy

GAMMA, LAMBDA = 0.9, 0.7
ACTIVE, _, TRUNCATED, TERMINATED, _ = Status


def slow_values(actor, x):
    for layer, norm in zip(actor.encoder.layers, actor.encoder.norms, strict=True):
        x = layer.weight[0] @ x + layer.bias
        x = ((x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt() * norm.gain + norm.shift).relu()
    return actor.head.linear.weight[0] @ x + actor.head.linear.bias


@pytest.mark.parametrize("teams", ["all", "none"])
@torch.no_grad()
def test_the_loss_equals_a_slow_transcription(teams):
    settings = {"gamma": GAMMA, "td_lambda": LAMBDA, "scale_rewards": False}
    learner, worker = pair(algo="pqn", env=toy("tasks:Shifts"), teams=teams, max_episode_steps=8, algorithm=settings)
    algorithm, batch = learner.algorithm, tensors(collect(worker).payload)
    algorithm.policy.observe(batch.steps)
    shake(algorithm)
    inputs, groups, everyone = algorithm.policy.inputs(batch), batch.steps.groups, list(algorithm.spec.places.values())

    def status(t, b, team):
        return batch.steps.status[t, b] if teams == "all" else groups[team[0][0]].status[t, b, team[0][1]]

    def q(t, b, team, greedy):
        total = 0.0
        for g, slot in (it for it in team if groups[it[0]].status[t, b, it[1]] <= TRUNCATED):
            values = slow_values(algorithm.policy.actors[g], inputs[g].vector[t, b, slot])
            acted = not greedy and groups[g].status[t, b, slot] == ACTIVE
            total += (
                values[batch.decisions[g].actions[t, b, slot]] if acted else values[groups[g].masks[t, b, slot]].max()
            )
        return total

    def target(t, b, team):
        reward = sum(groups[g].rewards[t + 1, b, slot] for g, slot in team)
        if status(t + 1, b, team) == TERMINATED:
            return reward
        best = q(t + 1, b, team, greedy=True)
        if status(t + 1, b, team) == TRUNCATED or t + 1 == 12:
            return reward + GAMMA * best
        return reward + GAMMA * ((1 - LAMBDA) * best + LAMBDA * target(t + 1, b, team))

    places = product(range(12), range(8), [everyone] if teams == "all" else [[it] for it in everyone])
    errors = [(q(*at, greedy=False) - target(*at)) ** 2 for at in places if status(*at) == ACTIVE]
    assert algorithm.loss(batch, inputs)[0].item() == pytest.approx(np.mean(errors), rel=1e-4)


def test_epsilon_falls_over_its_share_of_the_budget_and_never_rises():
    learner, worker = pair(algo="pqn", algorithm={"epsilon_share": 0.5, "epsilon_final": 0.2, "epochs": 1})
    found = []
    for version, progress in enumerate([0.25, 0.6, 0.1]):
        worker.load(version, learner.weights())
        learn(learner, collect(worker, version), progress=progress)
        found.append(learner.weights()["groups.0.head.epsilon"].item())
    assert found == pytest.approx([0.6, 0.2, 0.2])


def test_continuous_actions_are_refused():
    with pytest.raises(InputError, match="pqn needs discrete actions"):
        plan(algo="pqn", env=toy("tasks:Aim"))
