"""Running means and deviations."""

import math

import torch
from torch import Tensor, nn

from marl_ray.data.status import alive
from marl_ray.maths import across
from marl_ray.maths.returns import lambda_returns
from marl_ray.nets.settings import INPUT_LIMIT


class Normaliser(nn.Module):
    """Moments of each of `size` features. Until its first update it changes nothing."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, keep: float = 1.0) -> None:
        """`keep` is the weight left to earlier data at each update; below 1, the moments follow a moving target."""
        super().__init__()
        self._keep = keep
        self.deferred: list[Tensor] | None = None  # if a list, updates go there, for another process to `merge`
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    @torch.no_grad()
    def update(self, x: Tensor, mask: Tensor) -> None:
        """Take in x [..., size] where `mask` is true. That is [..., 1], or [..., size] if features count apart."""
        rows = math.prod(x.shape[:-1])
        x, weights = x.reshape(rows, -1), mask.reshape(rows, -1).float()
        added = across.total(weights.sum(0))
        batch_mean = across.total((x * weights).sum(0)) / added.clamp(min=1)
        batch_squares = across.total((x - batch_mean).square_().mul_(weights).sum(0))
        moments = torch.stack([added.expand_as(batch_mean), batch_mean, batch_squares])
        if self.deferred is None:
            self.merge(moments)
        else:
            self.deferred.append(moments)

    def merge(self, moments: Tensor) -> None:
        """Take in a count, a mean and a sum of squared deviations, by the pairwise rule of Chan et al. (1979)."""
        added, batch_mean, batch_squares = moments
        kept = self.count * self._keep
        total = (kept + added).clamp(min=1e-30)
        gap = batch_mean - self.mean
        self.variance.copy_((self.variance * kept + batch_squares + gap.square() * kept * added / total) / total)
        self.mean.add_(gap * added / total)
        self.count.copy_(kept + added)
        self.shift.copy_(self.mean)
        # The second term keeps float32 rounding in a large constant from being blown up into a signal.
        floor = 1e-10 + (1e-6 * self.mean).square()
        self.scale.copy_(torch.where(self.count > 0, (self.variance + floor).sqrt(), 1.0))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift).div_(self.scale)

    def restore(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift

    def bounded(self, x: Tensor) -> Tensor:
        """Normalised for use as a network's input."""
        return self(x).clamp_(-INPUT_LIMIT, INPUT_LIMIT)


class ReturnScale(nn.Module):
    """A divisor for each of `size` reward streams that keeps its values near 1 in size.

    Rewards are not shifted, because where episodes can end that would change the task.
    """

    largest: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.returns = Normaliser(size)
        self.register_buffer("largest", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def update(self, rewards: Tensor, status: Tensor, gamma: float) -> None:
        """Take in rows [T+1, B, size]."""
        returns = lambda_returns(rewards, torch.zeros_like(rewards), status, gamma, 1.0)
        self.returns.update(returns, alive(status[:-1]))
        self.largest.clamp_(min=across.largest(rewards.abs().amax((0, 1))))
        # Where rewards are rare, the mean square alone would make the first of them enormous.
        size = torch.maximum((self.returns.variance + self.returns.mean.square()).sqrt().float(), self.largest / 4)
        self.scale.copy_(torch.where(size > 0, size, 1.0))
