"""A bonus for reaching what has seldom been seen, which finds a reward that random play does not.

Each observed number is counted in bins of its own, so what is new in one stands out however the others vary.

    n(o)  = sqrt(the mean over o's numbers of 1 / the visits to that number's bin)
    bonus = weight * (n(o) / the typical n of the latest batch - 1)

Its mean is near 0, so it does not pay to prolong an episode. The weight is 0 well before the budget ends, and a replay
stores no bonus.
"""

import torch
from torch import Tensor, nn

from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, GroupStep, Trajectory
from marl_ray.maths import across
from marl_ray.models.normaliser import Statistic
from marl_ray.models.vision import Pixels

BINS, FINENESS, MOST_COUNTS = 128, 8.0, 65_521  # the last is a prime. A longer observation's numbers share counts.
THUMBNAIL, LARGEST_BONUS = 8, 10.0
FADES = (0.4, 0.7)  # shares of the budget


class Visits(Statistic):
    """Of one group. A number's bins are fixed when it first varies, and widen with their distance from there."""

    places: Tensor  # [2, size] each number's origin, and its unit or 0
    counts: Tensor
    typical: Tensor

    def __init__(self, group: Group) -> None:
        super().__init__()
        self._pixels = {name: Pixels(space) for name, space in group.images.items()}
        size = group.observation_size + sum(it.shape[0] for it in self._pixels.values()) * THUMBNAIL**2
        size += sum(columns for _, columns in group.sets.arrays.values())
        self.register_buffer("places", torch.zeros(2, size, dtype=torch.float64))
        self.register_buffer("counts", torch.zeros(min(size * BINS, MOST_COUNTS)))
        self.register_buffer("typical", torch.zeros(()))

    def update(self, step: GroupStep) -> None:
        numbers, shown = self._numbers(step).flatten(0, -2), _shown(step).reshape(-1, 1)
        most, below = across.largest(torch.where(shown, torch.stack([numbers, -numbers]), -torch.inf).amax(1))
        origin = torch.where(self.typical > 0, self.places[0], -below).nan_to_num(posinf=0.0)
        found = torch.stack([origin, torch.maximum(most - origin, origin + below).clamp(min=0) / 2])
        places = torch.where(self.places[1] > 0, self.places, found)
        bins = self._bins(numbers, places)
        added = torch.zeros_like(self.counts).index_add_(0, bins.flatten(), shown.expand_as(bins).flatten().float())
        self.take(torch.cat([places.flatten(), across.total(added)]))

    def merge(self, moments: Tensor) -> None:
        places, added = moments.split([self.places.numel(), len(self.counts)])
        self.places.copy_(torch.where(self.places[1] > 0, self.places, places.view_as(self.places)))
        self.counts.add_(added)
        self.typical.copy_(((added / self.counts.clamp(min=1)).sum() / added.sum().clamp(min=1)).sqrt())

    def forward(self, step: GroupStep) -> Tensor:
        """[T+1, B, N] the bonus for a weight of 1."""
        n = self.counts.clamp(min=1).reciprocal()[self._bins(self._numbers(step), self.places)].mean(-1).sqrt()
        return torch.where(_shown(step) & (self.typical > 0), (n / self.typical - 1).clamp(max=LARGEST_BONUS), 0.0)

    def _numbers(self, step: GroupStep) -> Tensor:
        parts = []
        for name, array in step.observations.items():
            if name in self._pixels:
                array = nn.functional.adaptive_avg_pool2d(self._pixels[name](array).flatten(0, 2), THUMBNAIL)
            elif name != VECTOR:
                array = array.sum(-2)
            parts.append(array.reshape(*step.status.shape, -1).double())
        return torch.cat(parts, -1)

    def _bins(self, numbers: Tensor, places: Tensor) -> Tensor:
        distance = ((numbers - places[0]) / places[1].clamp(min=1e-300)).float()
        own = (FINENESS * distance.sign() * distance.abs().log1p()).round().clamp(1 - BINS // 2, BINS // 2 - 1).long()
        return (own + BINS * torch.arange(numbers.shape[-1], device=numbers.device)) % len(self.counts)


def _shown(step: GroupStep) -> Tensor:
    return step.status != Status.ABSENT.value


class Novelty(nn.Module):
    faded: Tensor  # from 0 to 1. A longer budget on resume does not bring the bonus back.

    def __init__(self, spec: Spec, weight: float) -> None:
        super().__init__()
        self._weight, self._over = weight, False
        self._visits = [Visits(group) for group in spec.groups]
        self.groups = nn.ModuleList(self._visits)
        self.register_buffer("faded", torch.zeros(()))

    def reach(self, progress: float) -> None:
        self.faded.clamp_(min=min(1.0, (progress - FADES[0]) / (FADES[1] - FADES[0])))
        self._over = progress >= FADES[1]

    @torch.no_grad()
    def added(self, batch: Trajectory, fresh: bool) -> Trajectory:
        """With each observation's bonus in the reward that came with it. A `fresh` batch is first counted as seen."""
        if self._over:
            return batch
        groups = []
        for visits, step in zip(self._visits, batch.steps.groups, strict=True):
            if fresh:
                visits.update(step)
            groups.append(step._replace(rewards=step.rewards + self._weight * (1 - self.faded) * visits(step)))
        return batch._replace(steps=batch.steps._replace(groups=tuple(groups)))
