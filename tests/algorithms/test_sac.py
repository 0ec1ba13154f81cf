"""The update against a slow transcription of the papers."""

import math
from copy import deepcopy
from itertools import product

import pytest
import torch
from torch.distributions import Normal, TanhTransform, TransformedDistribution

from marl_ray.data.status import Status
from marl_ray.data.trajectory import rows
from marl_ray.models import distributions
from tests.algorithms.test_ddpg import GAMMA, LR, RIVALS, SMALL, TAU, Slow, network
from tests.making import clip_by_group, replayed
from tests.toys import toy

NOISE = 0.4  # stands for every Gaussian draw, and for every uniform one
PLAIN = {"gamma": GAMMA, "scale_rewards": False, "optimiser": "adam", "actor_delay": 1, "critic_hidden": [8]}
PLAIN |= {"actor_lr": LR, "critic_lr": LR, "temperature_lr": LR, "target_tau": TAU, "initial_temperature": 0.5}
NO_IDS = {"model": {"hidden": [8], "agent_id": False}}


def bounded(x):
    """A clamp that passes a gradient if descending it leads back inside."""
    beyond = (x - x.clamp(-7, 1)).detach()
    y = x - beyond
    if y.requires_grad:
        y.register_hook(lambda gradient: torch.where(gradient * beyond < 0, 0, gradient))
    return y


class SlowSac(Slow):
    def legal(self, t, b, me):
        """For each choice, its legal options, as places among all the options."""
        sizes, masks = self.it.spec.groups[me[0]].choices, self.steps.groups[me[0]].masks
        spans = [range(sum(sizes[:index]), sum(sizes[: index + 1])) for index in range(len(sizes))]
        return [[it for it in span if masks is None or masks[t, b, me[1], it]] for span in spans]

    def policy(self, t, b, me):
        """Each legal action, encoded, with its chance and log pi. And one action that is a sample."""
        group, output = self.it.spec.groups[me[0]], self.output(self.it.policy, t, b, me)
        options, legal = sum(group.choices), self.legal(t, b, me)
        mean, deviation = output[options : group.action_size], bounded(output[group.action_size :] - 1).exp()
        squash = TanhTransform(cache_size=1)
        reals = squash(mean + NOISE * deviation)
        density = TransformedDistribution(Normal(mean, deviation), squash).log_prob(reals).sum() if group.reals else 0
        chances = [dict(zip(own, output[own].softmax(0), strict=True)) for own in legal]

        def encoded(chosen):
            return torch.cat([torch.tensor([float(it in chosen) for it in range(options)]), reals])

        every = [
            (it, math.prod((own[at] for own, at in zip(chances, it, strict=True)), start=torch.ones(())))
            for it in product(*legal)
        ]
        sample = [next(it for it in own if sum(own[at] for at in own if at <= it) >= 1 - NOISE) for own in chances]
        return [(encoded(it), chance, chance.log() + density) for it, chance in every], encoded(sample)

    def replayed(self, t, b):
        return {it: self.it.policy.actors[it[0]].encode(action) for it, action in super().replayed(t, b).items()}

    def q(self, critic, t, b, me, actions):
        sizes = self.it.spec.groups[me[0]].choices
        options, reals = actions[me][: sum(sizes)], actions[me][sum(sizes) :]
        x = torch.cat([*self.context(t, b, me, actions | {me: torch.cat([0 * options, reals])}), reals])
        values = network(critic.bodies[me[0]], critic.heads[me[0]], x, me[1])
        return values.view(sizes)[tuple(it.argmax() for it in options.split(list(sizes)))] if sizes else values[0]

    def soft_value(self, critics, t, b, me, others):
        alpha = self.it.log_alpha[0][me[0]].detach().exp()
        return sum(
            chance * (min(self.q(it, t, b, me, others | {me: action}) for it in critics) - alpha * log_pi)
            for action, chance, log_pi in self.policy(t, b, me)[0]
        )

    @torch.no_grad()
    def y(self, t, b, me):
        reward = self.reward(t, b, me)
        if self.steps.status[t + 1, b] == Status.TERMINATED:
            return reward
        following = {agent: self.policy(t + 1, b, agent)[1] for agent in self.agents}
        return reward + GAMMA * self.soft_value(self.it.target_critics, t + 1, b, me, following)

    def actor_term(self, t, b, me):
        return -self.soft_value(self.it.critics, t, b, me, self.replayed(t, b))

    @torch.no_grad()
    def excess_entropy(self, t, b, me):
        every = self.policy(t, b, me)[0]
        target = 0.2 * math.log(len(every)) - self.it.spec.groups[me[0]].reals
        return -sum(chance * log_pi for _, chance, log_pi in every) - target


@pytest.mark.parametrize(
    ("algo", "settings"),
    [
        ("masac", RIVALS),
        ("isac", RIVALS | {"teams": "none", "model": {"hidden": [8], "share_weights": False}}),
        ("masac", SMALL | NO_IDS | {"env": toy("tasks:Echo"), "env_kwargs": {"length": 2}}),
        ("isac", SMALL | NO_IDS | {"env": toy("spaces:Console")}),
        ("masac", SMALL | NO_IDS | {"env": toy("spaces:Console")}),
    ],
)
@pytest.mark.parametrize("whole", [False, True])
def test_one_update_equals_a_slow_transcription(algo, settings, whole, monkeypatch):
    monkeypatch.setattr(distributions, "drawn_like", lambda draw, like, generator: torch.full_like(like, NOISE))
    algorithm, sample = replayed(algo=algo, **settings, algorithm=PLAIN | {"whole_joint_action": whole})
    slow, norms = SlowSac(deepcopy(algorithm), sample.batch), []
    excess = [
        torch.stack([slow.excess_entropy(t, b, me) for t, b in slow.rows for me in slow.agents if me[0] == g]).mean()
        for g in range(len(algorithm.spec.groups))
    ]
    inputs, steps = algorithm.policy.inputs(sample.batch), rows(sample.batch.steps, slice(-1))
    unrolled = sample.unroll(algorithm.policy, inputs, stop=sample.length)
    loss = algorithm.temperature_loss(steps, unrolled, algorithm.sample_actions(steps, unrolled, None))
    torch.testing.assert_close(
        torch.autograd.grad(loss, algorithm.log_alpha[0])[0], torch.stack(excess), atol=1e-3, rtol=1e-3
    )

    for part, term in [(slow.it.critics, slow.critic_term), (slow.it.policy, slow.actor_term)]:
        slow.mean_by_group(term).backward(inputs=list(part.parameters()))
        norms.append(clip_by_group(part).item())
        torch.optim.Adam(part.parameters(), lr=LR, eps=1e-5).step()
    with torch.no_grad():
        slow.it.log_alpha[0].sub_(LR * torch.stack(excess).sign())  # Adam's first step
        for theirs, ours in zip(slow.it.target_critics.parameters(), slow.it.critics.parameters(), strict=True):
            theirs.copy_((1 - TAU) * theirs + TAU * ours)
    metrics, _ = algorithm.learn(sample, 0.0)
    assert [metrics["critic_grad_norm"].item(), metrics["actor_grad_norm"].item()] == pytest.approx(norms, rel=1e-3)
    torch.testing.assert_close(dict(algorithm.named_parameters()), dict(slow.it.named_parameters()), atol=5e-4, rtol=0)
