"""The episode's own return as the objective, in a form that is quick to learn.

An undiscounted value is mostly the reward that any state of the same age can expect, which swamps what tells states
and actions apart. That part, b(t), is worked out from the mean reward and the chance of an end. Networks
learn the rest, from

    r'_t+1 = r_t+1 + gamma * b(t+1) * [row t+1 has a future] - b(t)

This is shaping by a potential (Ng et al. 1999), so it changes no policy's rank, whatever b is.

A discount that starts lower, and rises during the run, is the other help.
"""

from typing import Any

import torch
from torch import Tensor

from marl_ray.algorithms.reward_sharing import RewardSharing
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive, has_future
from marl_ray.data.trajectory import Step
from marl_ray.maths import across
from marl_ray.models.clock import Clock
from marl_ray.models.normaliser import Statistic
from marl_ray.optim.optimiser import Scalar

RISEN_AT = 0.8  # the share of the budget from which the discount is the final one
LONG_EPISODE, HELD_GAP, HALVING_STEPS = 300, 0.01, 500_000
REMEMBERED_BATCHES = 10  # or one episode's, if those are more


class ExpectedReturn(Statistic):
    """b(t) for each of `size` reward streams, if every step had the mean reward and the mean chance of an end.

    A mean for each age would fit better, but would take from the networks the part of a gait that all episodes share.
    The chance of an end is at least that of the whole run. If b went on rising once ends had stopped, values would be
    too high where the policy has not been lately, and would draw it there.
    """

    sums: Tensor  # [2, 3, size] lately and ever: steps, their rewards, and those that ended before the horizon

    def __init__(self, clock: Clock, size: int) -> None:
        super().__init__()
        self.clock = clock
        self.register_buffer("sums", torch.zeros(2, 3, size, dtype=torch.float64))

    @torch.no_grad()
    def update(self, rewards: Tensor, status: Tensor, age: Tensor, episode_status: Tensor) -> None:
        """Take in rows [T+1, B, size]."""
        horizon = torch.maximum(self.clock.horizon, across.largest((age * ~alive(episode_status)).max()))
        ended = ~has_future(status[1:]) & (age[1:] < horizon).unsqueeze(-1)
        terms = torch.stack([torch.ones_like(rewards[1:]), rewards[1:], ended]) * alive(status[:-1])
        sums = across.total(terms.double().sum((1, 2)))
        keep = 1 - 1 / (horizon / len(ended)).clamp(min=REMEMBERED_BATCHES)
        self.take(torch.cat([sums, horizon.expand_as(sums[:1]), keep.expand_as(sums[:1])]))

    def merge(self, moments: Tensor) -> None:
        self.sums[0].mul_(moments[4])
        self.sums.add_(moments[:3])
        self.clock.horizon.clamp_(min=moments[3, 0].float())

    def forward(self, age: Tensor, gamma: Scalar) -> Tensor:
        """[..., size]. Beyond the horizon it falls by the mean reward, which centres an episode that never ends."""
        means = self.sums[:, 1:] / self.sums[:, :1].clamp(min=1)
        reward, ending = means[0, 0], means[:, 1].amax(0)
        lost, left = (1 - gamma * (1 - ending)).clamp(min=1e-9), (self.clock.horizon - age).unsqueeze(-1)
        steps = torch.where(left > 0, (1 - (1 - lost) ** left.double()) / lost, left)
        return (reward * steps).float()


class Objective(RewardSharing):
    """Unless the settings are `episodic`, there is no clock, and b is 0."""

    risen: Tensor | None  # how far the discount has, from 0 to 1. A longer budget on resume does not lower it again.

    def __init__(self, spec: Spec, one_per_team: bool, settings: Any, paced: bool = False) -> None:
        """`paced` is for a critic that sees each step in one update only. See `_least_gap`."""
        super().__init__(spec, one_per_team)
        self._final, self._first = settings.gamma, min(settings.gamma, settings.gamma_start or 0.0)
        self.register_buffer("risen", None if settings.gamma_start is None else torch.zeros(()))
        self.clock, self._paced = Clock(spec.horizon) if settings.episodic else None, paced
        self.expected = self.clock and ExpectedReturn(self.clock, self.size)

    def gamma(self) -> Scalar:
        """The discount as it stands."""
        if self.risen is None:
            return self._final
        gap = (self._final - self._first) * (1 - self.risen) ** 2
        return self._final - (gap.maximum(self._least_gap(self.expected)) if self._paced and self.expected else gap)

    def _least_gap(self, expected: ExpectedReturn) -> Tensor:
        """In long episodes, the last hundredth of the rise follows the steps that were seen, and not the budget.

        Such a critic is slow to learn values that reach over hundreds of steps, and the policy would follow its errors.
        """
        length = (expected.clock.horizon / LONG_EPISODE).clamp(max=1)
        held = min(1.0, (self._final - self._first) / HELD_GAP)  # less if a late reward has made it start higher
        return HELD_GAP * (held * length) ** 2 / (1 + expected.sums[1, 0].max().float() / HALVING_STEPS)

    def reach(self, progress: float) -> None:
        if self.risen is not None:
            self.risen.clamp_(min=min(1.0, progress / RISEN_AT))

    def observe(self, steps: Step, own: Tensor | None = None) -> None:
        if self.expected:
            self.expected.update(self.rewards(steps), self.status(steps, own), steps.age, steps.status)

    def baseline(self, steps: Step) -> Tensor:
        """b [T+1, B, V], which added to a network's value gives the whole."""
        if not self.expected:
            return self.shares.new_zeros((*steps.status.shape, self.size))
        return self.expected(steps.age, self.gamma())

    def centred(self, steps: Step) -> Tensor:
        """r' [T+1, B, V], which means something only after a row that is alive."""
        rewards = self.rewards(steps)
        if not self.expected:
            return rewards
        b, status = self.baseline(steps), self.status(steps)
        shaping = (self.gamma() * b[1:] * has_future(status[1:]) - b[:-1]) * alive(status[:-1])
        return torch.cat([rewards[:1], rewards[1:] + shaping])
