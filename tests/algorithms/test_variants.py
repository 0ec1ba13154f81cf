"""The methods that a variant overrides, and the baselines, against transcriptions of their papers."""

import math
from itertools import product

import pytest
import torch

import marl_ray
from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.ppo import Acted
from marl_ray.data.status import acts
from marl_ray.models.mixers import Duplex
from marl_ray.runs.folder import find_checkpoint
from tests.making import EXAMPLES, collect, learn, lines, pair, shake, tensors, train
from tests.toys import toy

SOON = {"replay_warmup": 1, "replay_ratio": 8, "sample_size": 16}


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *product(["Mappo"], ["advantage", "action_loss", "value_error"]),
        *product(["Qmix"], ["target", "value_error"]),
        *product(["Maddpg", "Masac"], ["target", "action_loss", "value_error"]),
    ],
)
def test_each_public_method_decides_what_is_learned(monkeypatch, name, method):
    def weights():
        learner, worker = pair(algo=name.lower(), algorithm={} if name == "Mappo" else SOON)
        learn(learner, collect(worker))
        return torch.nn.utils.parameters_to_vector(learner.algorithm.parameters())

    stock, kind = weights(), getattr(marl_ray, name)
    assert issubclass(kind, Algorithm)
    before = getattr(kind, method)
    monkeypatch.setattr(kind, method, lambda *given: -before(*given))
    assert not torch.allclose(stock, weights())


def test_a_variant_has_its_own_setting_and_metric(tmp_path):
    train(tmp_path, algo=f"{EXAMPLES / 'variants.py'}:Anchored", algorithm={"pull": 3})
    assert lines(tmp_path)[-1]["moved"] > 0


def test_a_variant_has_its_own_mixer(tmp_path):
    assert train(tmp_path, algo=f"{EXAMPLES / 'variants.py'}:Weighted", algorithm=SOON)["learning_updates"] > 0
    assert "q_tot.mixers.0.weights.weight" in find_checkpoint(tmp_path).snapshot.learner


def test_a2c_has_the_plain_policy_gradient_less_for_actions_that_have_become_rarer():
    algorithm, advantages = pair(algo="ia2c")[0].algorithm, torch.randn(3)
    log_probs, acting = torch.tensor([0.4, 0.8, 0.1]).log().requires_grad_(), torch.tensor(0.4).log()
    algorithm.action_loss(Acted(None, None, log_probs, (log_probs - acting).exp(), advantages)).sum().backward()
    torch.testing.assert_close(log_probs.grad, -torch.tensor([1, 1, 0.25]) * advantages)
    assert algorithm.settings.epochs == 1


def test_coma_weighs_down_actions_that_have_become_rarer_since_they_were_taken():
    learner, worker = pair(algo="coma")
    coma, batch = learner.algorithm, tensors(collect(worker).payload)
    shake(coma)
    inputs, actions, _ = coma.prepare(batch, torch.Generator())
    now = coma.policy.unroll(batch)[0].distribution.log_prob(actions[0])[:-1].detach()

    def loss(log_ratio):
        stored = batch._replace(decisions=(batch.decisions[0]._replace(log_probs=now - log_ratio),))
        return float(coma.actor_loss(stored, inputs, actions)[1]["policy_loss"])

    assert abs(loss(0)) > 0.01
    assert [loss(1), loss(-1)] == pytest.approx([loss(0), loss(0) / math.e], rel=1e-3)


@pytest.mark.slow
def test_a2c_learns_continuous_actions_from_data_that_lags(tmp_path):
    task = {"env": "simple_speaker_listener", "env_kwargs": {"continuous_actions": True}}
    summary = train(
        tmp_path, algo="maa2c", steps=1_500_000, seed=2, model={}, batch={}, evaluation={"episodes": 256}, **task
    )
    assert summary["evaluation_score"] > -20  # random play has -71, and a listener that ignores the speaker about -28


def test_comas_advantage_is_against_the_agents_other_actions_with_the_rest_held():
    learner, worker = pair(algo="coma", env_kwargs={"agents": 3})
    coma, batch = learner.algorithm, tensors(collect(worker).payload)
    shake(coma)

    inputs, actions, _ = coma.prepare(batch, torch.Generator())
    (run,) = unrolled = coma.policy.unroll(batch)
    (found,), acted, taken = coma.advantages(unrolled, inputs, actions), acts(batch.steps.groups[0].status), actions[0]
    for module in (coma.policy, coma.critic_input):
        module.observe = lambda steps: None
    for agent in range(3):
        expected = 0
        for option in range(coma.spec.groups[0].action_size):
            other = taken.clone()
            other[..., agent] = option
            changed = batch._replace(decisions=(batch.decisions[0]._replace(actions=other[:-1]),))
            (values,) = coma.critic.apart(coma.prepare(changed, torch.Generator())[0])
            weight = (taken[..., agent] == option) * 1.0 - run.distribution.log_prob(other)[..., agent].exp()
            expected = expected + weight * values[..., agent, option]
        where = acted[:-1, :, agent]
        torch.testing.assert_close(found[:-1, :, agent][where], expected[:-1][where], atol=1e-4, rtol=1e-4)


def test_qplexs_mixer_is_a_duelling_sum_whose_best_is_each_agents_best():
    torch.manual_seed(0)
    shake(mixer := Duplex(2, 3, 4))
    utilities, joint = torch.randn(2, 4), torch.tensor(list(product(range(4), repeat=2)))
    state, present, best = torch.randn(3).expand(16, 3), torch.ones(16, 2, dtype=bool), utilities.amax(1)
    chosen = utilities[[0, 1], joint]
    found, (w, b, importance) = mixer(chosen, present, state, best, joint), mixer.coefficients(present, state, joint)
    advantages = w * (chosen - best) - 0.1 * (chosen != best)
    torch.testing.assert_close(found[:, 0], (w * best + b).sum(1) + (importance * advantages).sum(1))
    assert joint[found.argmax()].equal(utilities.argmax(1))


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "solves"), [("qplex", True), ("qmix", False)])
def test_qplex_solves_the_matrix_game_of_its_paper(tmp_path, algo, solves):
    game = {"env": "matrix_game", "env_kwargs": {"payoff": [[8, -12, -12], [-12, 6, 0], [-12, 0, 6]]}}
    settings = {
        "algorithm": {"epsilon_final": 1, "replay_ratio": 8, "sample_size": 16},
        "model": {},
        "batch": {},
        "evaluation": {"play": "greedy"},
    }
    assert (train(tmp_path, algo=algo, steps=40_000, **game, **settings)["evaluation_score"] == 8) == solves


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["ia2c", "maa2c", "coma", "qplex"])
def test_the_baselines_learn_with_masks_and_agents_that_leave(tmp_path, algo):
    summary = train(tmp_path, algo=algo, env=toy("tasks:Shifts"), steps=50_000, model={}, batch={})
    assert summary["evaluation_score"] >= 0.95 * 21
