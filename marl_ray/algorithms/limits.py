"""Limits on an episode's mean costs, by a Lagrange multiplier for each, which any algorithm's rewards then carry.

    r'     = r - sum_k lambda_k * c_k
    lambda = unit * (exp(max(0, I + Kp * e)) - 1)        I <- max(0, I + Ki * e)

e is how far the recent cost is over the limit, as a share of it. The proportional term damps the oscillation of a plain
multiplier (Stooke et al. 2020). `unit` is the spread of returns over that of the cost, so no unit matters, and the
exponential reaches a price of any size. The algorithm's own critic learns r', so a cost needs none of its own.
"""

import numpy as np
import torch
from torch import Tensor, nn

from marl_ray.data.episodes import COST, Episodes
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Trajectory

PROPORTIONAL, INTEGRAL, MOST_STEP, MOST_EXPONENT = 1.0, 40.0, 0.1, 10.0  # the second is over the whole budget
MARGIN = 0.025  # of a limit, by which it aims lower
REMEMBERED_EPISODES = 16


class Multipliers(nn.Module):
    moments: Tensor  # [3, 1 + costs] over all episodes so far: their count, and the sums of totals and of their squares
    recent: Tensor  # [costs]
    integral: Tensor
    prices: Tensor
    progress: Tensor
    shares: Tensor  # [agents] of the penalty, so that each team and each lone agent pays all of it

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self._spec, self._names = spec, [name for name, _ in spec.limits]
        self._limits = torch.tensor([limit for _, limit in spec.limits], dtype=torch.float64)
        self.register_buffer("moments", torch.zeros(3, 1 + len(self._names), dtype=torch.float64))
        for name in ("recent", "integral", "prices"):
            self.register_buffer(name, torch.zeros(len(self._names), dtype=torch.float64))
        self.register_buffer("progress", torch.zeros(()))
        sizes = {agent: len(team) for team in spec.teams for agent in team}
        self.register_buffer("shares", torch.tensor([1 / sizes.get(it, 1) for it in spec.agents]), persistent=False)

    def see(self, episodes: Episodes, progress: float) -> dict[str, Tensor]:
        """Those that have ended since the last update, of every learner. Returns scalars to log."""
        if count := len(episodes.lengths):
            costs = [episodes.tallies[f"{COST}{name}"][:, 0] for name in self._names]
            returns = episodes.returns @ np.ones(len(self.shares)) / float(self.shares.sum())
            totals = torch.tensor(np.stack([returns, *costs], 1)).to(self.moments)
            seen = min(REMEMBERED_EPISODES, float(self.moments[0, 0]))
            self.recent.lerp_(totals[:, 1:].mean(0), count / (count + seen))
            self.moments += torch.stack([torch.ones_like(totals), totals, totals.square()]).sum(1)
            self._steer(progress)
        return {f"multiplier/{name}": price.float() for name, price in zip(self._names, self.prices, strict=True)}

    def _steer(self, progress: float) -> None:
        mean, square = self.moments[1:] / self.moments[0]
        spread = (square - mean.square()).clamp(min=0).sqrt().maximum(0.01 * mean.abs())
        unit = spread[0].where(spread[0] > 0, 1.0) / spread[1:].where(spread[1:] > 0, torch.inf)
        limits = self._limits.to(unit)
        size = limits.abs().maximum(0.1 * square[1:].sqrt()).clamp(min=1e-300)
        error = ((self.recent - limits + MARGIN * limits.abs()) / size).clamp(-1, 1)
        step = (INTEGRAL * (progress - self.progress).abs()).clamp(max=MOST_STEP)
        self.progress.fill_(progress)
        self.integral.add_(step * error).clamp_(0, MOST_EXPONENT)
        self.prices.copy_(unit * (self.integral + PROPORTIONAL * error).clamp(min=0).expm1())

    def charged(self, batch: Trajectory) -> Trajectory:
        """At today's prices, also where it comes from a replay."""
        penalty = (batch.steps.costs * self.prices).sum(-1, keepdim=True).float() * self.shares
        groups = zip(batch.steps.groups, self._spec.slices, strict=True)
        charged = tuple(it._replace(rewards=it.rewards - penalty[..., where]) for it, where in groups)
        return batch._replace(steps=batch.steps._replace(groups=charged))
