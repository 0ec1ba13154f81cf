"""Running means and deviations."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_ray.data.status import alive
from marl_ray.maths import across
from marl_ray.maths.returns import lambda_returns
from marl_ray.models.constants import INPUT_LIMIT
from marl_ray.models.layers import Output

ROUNDING = {torch.float32: 1e-6, torch.float64: 1e-14}  # of a number, with room for a few operations
LEAST_SCALE, LEAST_INPUT_SCALE = 1e-5, 1e-30  # only inputs are clipped, so only they cannot overflow
LARGEST = 1e15
MOST, FAR, SAMPLED_ROWS = 0.95, 50.0, 256
SETTLING_BATCHES, SHRINKING, GROWING = 4, 0.8, 3.0


class Statistic(nn.Module):
    """It follows the data, and not a gradient."""

    deferred: list[Tensor] | None = None  # if a list, updates go there, for another process to `merge`

    def take(self, moments: Tensor) -> None:
        if self.deferred is None:
            self.merge(moments)
        else:
            self.deferred.append(moments)

    def merge(self, moments: Tensor) -> None:
        raise NotImplementedError


class Normaliser(Statistic):
    """Moments of each of `size` features. Until its first update it changes nothing."""

    count: Tensor
    mean: Tensor
    variance: Tensor
    shift: Tensor
    scale: Tensor

    def __init__(self, size: int, keep: float = 1.0) -> None:
        """`keep` is the weight left to earlier data at each update; below 1, the moments follow a moving target."""
        super().__init__()
        self._keep, self._rounding, self._least = keep, ROUNDING[torch.float32], LEAST_SCALE
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros(size, dtype=torch.float64))
        self.register_buffer("shift", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    @torch.no_grad()
    def update(self, x: Tensor, mask: Tensor) -> None:
        """Take in x [..., size] where `mask` is true. That is [..., 1], or [..., size] if features count apart."""
        rows = math.prod(x.shape[:-1])
        self.take(self._moments(x.reshape(rows, -1), mask.reshape(rows, -1)))

    def _moments(self, x: Tensor, mask: Tensor) -> Tensor:
        weights = mask.to(x.dtype)
        added = across.total(weights.sum(0))
        batch_mean = across.total((x * weights).sum(0)) / added.clamp(min=1)
        batch_squares = across.total((x - batch_mean).square_().mul_(weights).sum(0))
        return torch.stack([added.expand_as(batch_mean), batch_mean, batch_squares]).double()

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
        # The second term keeps the rounding of a large constant from being blown up into a signal.
        floor = self._least**2 + (self._rounding * self.mean).square()
        self.scale.copy_(torch.where(self.count > 0, (self.variance + floor).sqrt(), 1.0))

    def forward(self, x: Tensor) -> Tensor:
        return (x - self.shift).div_(self.scale)

    def restore(self, x: Tensor) -> Tensor:
        return x * self.scale + self.shift


class ValueNormaliser(Normaliser):
    """For a critic's outputs. As in PopArt (van Hasselt et al. 2016), new moments do not inflate the values.

    Otherwise one batch of rare failures multiplies every value, and the policy follows that error. A scale that shrinks
    is not made up for, since the weights would then grow without bound while rewards are constant.
    """

    def __init__(self, size: int) -> None:
        super().__init__(size, keep=0.95)
        self._heads: list[tuple[Output, slice]] = []

    def serve(self, heads: Sequence[Output], sizes: Sequence[int]) -> None:
        """A critic's last layers, and how many of the values each gives."""
        self._heads += [(head, slice(sum(sizes[:at]), sum(sizes[: at + 1]))) for at, head in enumerate(heads)]

    def merge(self, moments: Tensor) -> None:
        begun, shift, scale = self.count > 0, self.shift.clone(), self.scale.clone()
        super().merge(moments)
        gain = torch.where(begun, (scale / self.scale).clamp(max=1), 1.0)
        offset = torch.where(begun, (shift - self.shift) / self.scale, 0.0)
        for head, values in self._heads:
            head.rescale(gain[values], offset[values])


class InputNormaliser(Normaliser):
    """For what an env shows. A value that is both rare and huge stays out of the moments, which it would ruin for good.

    Huge is `FAR` times a feature's *spread*: the distance from its centre within which most of a batch lies. That is
    followed a little at a time, so a burst of huge values does not move it, and a lasting change does.
    """

    usual: Tensor  # [2, size] how many batches have shown a spread, and the spread

    def __init__(self, size: int, doubles: bool = False) -> None:
        """With `doubles` it is given float64, and shifts it before the cast."""
        super().__init__(size)
        self._rounding, self._least = ROUNDING[torch.float64 if doubles else torch.float32], LEAST_INPUT_SCALE
        self.register_buffer("usual", torch.zeros(2, size, dtype=torch.float64))

    def bounded(self, x: Tensor) -> Tensor:
        """Normalised for use as a network's input."""
        centred = (x - self.mean).float() if x.dtype == torch.float64 else x - self.shift
        return centred.div_(self.scale).clamp_(-INPUT_LIMIT, INPUT_LIMIT)

    def _moments(self, x: Tensor, mask: Tensor) -> Tensor:
        stride = len(x) // SAMPLED_ROWS | 1  # odd, so that it does not pick the same one of a pair of agents
        sample = torch.where(mask[::stride], x[::stride].double(), torch.nan)
        median = _over_learners(sample.nanmedian(0).values).nan_to_num()
        settled = self.usual[0] >= SETTLING_BATCHES
        centre = torch.where(settled, self.mean, median)
        spread = _over_learners(_spread((sample - centre).abs())).nan_to_num()
        usual = torch.where(settled, self.usual[1], spread)
        # In units of the spread, float32 has room for the squares of numbers of any size.
        origin, unit = centre.to(x.dtype), torch.where(usual > 0, usual.clamp(min=LEAST_INPUT_SCALE), 1.0).to(x.dtype)
        z = (x - origin).div_(unit).clamp_(-LARGEST, LARGEST)
        added, mean, squares = super()._moments(z, z.abs().le_(torch.where(usual > 0, FAR, LARGEST)).mul_(mask))
        return torch.stack([added, origin + unit * mean, unit.double().square() * squares, spread])

    def merge(self, moments: Tensor) -> None:
        (batches, usual), spread = self.usual, moments[3]
        shown, settled = spread > 0, batches >= SETTLING_BATCHES
        # At first, huge values may be all that varies, or fill a batch. Once that shows, the feature starts again.
        self.count.mul_(settled | ~shown | (self.variance.sqrt() <= FAR * spread))
        followed = torch.where(settled, spread.clamp(SHRINKING * usual, GROWING * usual), spread)
        self.usual.copy_(torch.stack([batches + shown, torch.where(shown, followed, usual)]))
        super().merge(moments[:3])


def _spread(distances: Tensor) -> Tensor:
    """Of each column, with NaN where nothing was seen. One that is mostly 0 has the median of the rest, or NaN."""
    seen, zeros = (~distances.isnan()).sum(0), (distances == 0).sum(0)
    place = torch.maximum((MOST * seen).long(), (zeros + seen - 1) // 2).clamp(0, len(distances) - 1)
    found = distances.sort(0).values.gather(0, place[None])[0]
    return torch.where(found > 0, found, torch.nan)


def _over_learners(values: Tensor) -> Tensor:
    """The mean of those that are not NaN."""
    total, count = across.total(torch.stack([values.nan_to_num(), ~values.isnan()]))
    return total / count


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

    def update(self, rewards: Tensor, status: Tensor, gamma: float | Tensor) -> None:
        """Take in rows [T+1, B, size]."""
        returns = lambda_returns(rewards, torch.zeros_like(rewards), status, gamma, 1.0)
        self.returns.update(returns, alive(status[:-1]))
        self.largest.clamp_(min=across.largest(rewards.abs().amax((0, 1))))
        # Where rewards are rare, the mean square alone would make the first of them enormous.
        size = torch.maximum((self.returns.variance + self.returns.mean.square()).sqrt().float(), self.largest / 4)
        self.scale.copy_(torch.where(size > 0, size, 1.0))
