"""The default objective is the episode's own return."""

import numpy as np
import pytest
import torch

from marl_ray.algorithms.objective import Objective
from marl_ray.algorithms.registry import ONLINE
from marl_ray.data.status import Status
from marl_ray.rollout.messages import Permit
from tests.making import collect, learn, pair, plan, tensors
from tests.toys import toy

WAGES = {"env": toy("tasks:Wages"), "max_episode_steps": 5, "max_lag": 0}
REPLAY = {"target_tau": 0.2, "replay_ratio": 4, "replay_warmup": 100}


@pytest.mark.parametrize("algo", ONLINE)
@pytest.mark.parametrize("limit", [10, 1000])
def test_no_algorithm_discounts_in_the_end(algo, limit):
    settings = plan(algo=algo, max_episode_steps=limit).algorithm.settings
    assert (settings.gamma, settings.episodic) == (1, True)


def test_a_discount_that_is_set_holds_from_the_start_and_looks_past_a_time_limit():
    settings = plan(algorithm={"gamma": 0.9}).algorithm.settings
    assert (settings.gamma_start, settings.episodic) == (None, False)


def test_the_discount_rises_to_1_and_a_larger_budget_does_not_lower_it():
    made = plan(algorithm={"gamma_start": 0.9})
    objective, found = Objective(made.spec, True, made.algorithm.settings), []
    for progress in (0, 0.4, 0.8, 0.1):
        objective.reach(progress)
        found.append(float(objective.gamma()))
    assert found == pytest.approx([0.9, 0.975, 1, 1])


@pytest.mark.parametrize(("limit", "expected"), [(1000, [0.99, 0.995, 0.999]), (3, [1, 1, 1])])
def test_in_long_episodes_ppos_last_hundredth_follows_the_steps_that_were_seen(limit, expected):
    made = plan(algorithm={"gamma_start": 0.99}, max_episode_steps=limit)
    objective, found = made.algorithm.make().estimator.objective, []
    objective.reach(1.0)
    for steps in (0, 500_000, 4_500_000):
        objective.expected.sums[1, 0] = steps
        found.append(float(objective.gamma()))
    assert found == pytest.approx(expected, abs=2e-6)


def test_a_time_limit_is_an_end_and_each_row_has_its_age():
    _, worker = pair(**WAGES)
    first, second = (collect(worker).payload.steps for _ in range(2))
    assert [*first.age[:, 0], *second.age[1:, 0]] == [t % 6 for t in range(25)]
    assert (first.status[5] == Status.TERMINATED).all()
    assert not any((group.status == Status.TRUNCATED).any() for group in first.groups)


@pytest.mark.parametrize("gamma", [1.0, 0.8])
def test_the_baseline_is_what_the_mean_step_would_add_up_to(gamma):
    made = plan(**WAGES, algorithm={"gamma": gamma, "episodic": True})
    objective, steps = (
        Objective(made.spec, False, made.algorithm.settings),
        tensors(collect(pair(**WAGES)[1], envs=512).payload).steps,
    )
    objective.observe(steps)
    steady, mortal = objective.baseline(steps)[:5, 0].T.tolist()
    assert steady == pytest.approx([sum(gamma**k for k in range(5 - t)) for t in range(5)], rel=0.01)
    goes_on = gamma / 2  # every other step of the mortal one is its last
    assert mortal == pytest.approx([sum(goes_on**k for k in range(5 - t)) for t in range(5)], rel=0.01)


@pytest.mark.parametrize("teams", ["all", "none"])
def test_centring_changes_every_return_by_the_baseline_at_its_start_alone(teams):
    settings = {"env": toy("tasks:Shifts"), "teams": teams, "algorithm": {"gamma": 0.9, "episodic": True}}
    made, steps = plan(**settings), tensors(collect(pair(**settings)[1]).payload).steps
    objective = Objective(made.spec, True, made.algorithm.settings)
    objective.observe(steps)
    plain, centred, b, status = (
        it(steps).numpy() for it in (objective.rewards, objective.centred, objective.baseline, objective.status)
    )
    for t, env, value in np.argwhere(status[:10] == Status.ACTIVE):
        end = t + np.flatnonzero(status[t:, env, value] == Status.TERMINATED)[0]
        ours, theirs = (
            sum(0.9**k * r for k, r in enumerate(it[t + 1 : end + 1, env, value])) for it in (centred, plain)
        )
        assert ours == pytest.approx(theirs - b[t, env, value], abs=1e-3)


def test_an_episode_that_never_ends_is_centred_on_its_mean_reward():
    learner, worker = pair(env=toy("tasks:Wages"), algorithm={"gamma": 1})
    steps, objective = tensors(collect(worker).payload).steps, learner.algorithm.estimator.objective
    endless = steps._replace(
        status=torch.zeros_like(steps.status), age=steps.age * 0 + 5000 + torch.arange(13)[:, None]
    )
    objective.observe(endless)
    assert objective.centred(endless)[1:10, :, 0].abs().max() < 1e-3


@pytest.mark.parametrize(
    ("algo", "algorithm", "true"),
    [
        ("ippo", {}, 18 / 7),
        ("a3c", {"lr": 0.02}, 18 / 7),
        ("pqn", {}, 18 / 7),
        ("qmix", REPLAY | {"sample_size": 8}, 18 / 5),
        ("masac", REPLAY | {"initial_temperature": 1e-6, "sample_size": 96}, 18 / 7),
        ("maddpg", REPLAY | {"sample_size": 96}, 18 / 7),
    ],
)
def test_the_critic_reaches_what_is_left_of_the_episodes_return(algo, algorithm, true):
    """One agent has 5, 4, 3, 2 and 1 to come, and the other 2 and 1."""
    learner, worker = pair(algo=algo, algorithm=algorithm, **WAGES)
    logged = []
    for version in range(40):
        worker.load(version, learner.weights())
        logged.append(learn(learner, worker.collect(Permit(version, 0, 8)), progress=version / 40).metrics)
    assert np.mean([it.get("mean_value", it.get("mean_q")) for it in logged[-8:]]) == pytest.approx(true, rel=0.03)


@pytest.mark.parametrize("algo", ["mappo", "qmix", "masac"])
def test_batches_with_no_reward_at_all_are_learned_from(algo):
    learner, worker = pair(algo=algo, algorithm={} if algo == "mappo" else {"replay_warmup": 1, "sample_size": 8})
    for version in range(2):
        worker.load(version, learner.weights())
        part = collect(worker, version)
        part.payload.steps.groups[0].rewards[:] = 0
        assert learn(learner, part).learned
