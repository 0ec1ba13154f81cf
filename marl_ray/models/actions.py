"""Any action space as some choices and some reals.

A network has one output for each option of each choice, and then one for each real. A stored action is one index if
the space is Discrete, and otherwise each choice's index and then the reals, in units where bounds are -1 and 1.
Where a real has no bound, a stored x beyond 1 stands for exp(x - 1).
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_ray.data.spaces import UNBOUNDED, assemble, parts, real_ranges, whole_ranges
from marl_ray.data.spec import Group
from marl_ray.maths import across
from marl_ray.models.constants import FARTHEST, ILLEGAL

FIRST_REACH, REACH_STEP, PRESSED, CROWD = 2.0, 0.5, 0.7, 0.1


class Actions(nn.Module):
    table: Tensor  # [choices, most options] where each option lies among the outputs
    exists: Tensor  # [choices, most options] False where a choice has fewer options than the most
    owner: Tensor  # [options] the choice that each option belongs to
    option: Tensor  # [options] its index within that choice
    starts: Tensor  # [choices] the env's value for each choice's first option
    scaling: Tensor  # [4, reals] centre, radius, low and high
    reach: Tensor  # [2, reals] how far below and above 0 a stored real of DDPG or SAC may go

    def __init__(self, group: Group, stretch: bool = False) -> None:
        super().__init__()
        self._space, self.discrete = group.action_space, group.discrete
        self._parts = [(part, len(whole_ranges(part)[0])) for _, part in parts(group.action_space)]
        self.choices, self.options, self.reals = len(group.choices), sum(group.choices), group.reals
        self.sizes = group.choices
        sizes = torch.tensor(group.choices, dtype=torch.int64)
        exists = torch.arange(max(group.choices, default=1)) < sizes[:, None]
        owner, option = exists.nonzero().T
        bounds = [
            [*real_ranges(part), part.low.ravel(), part.high.ravel()] for part, choices in self._parts if not choices
        ]
        scaling = torch.tensor(np.concatenate([np.zeros((4, 0)), *bounds], 1)).float()
        unbounded = (scaling[2:].abs() >= UNBOUNDED) & stretch
        self.stretched = bool(unbounded.any())
        buffers = {
            "table": (exists.flatten().cumsum(0) - 1).view_as(exists),
            "exists": exists,
            "owner": owner,
            "option": option,
            "starts": torch.tensor([it for part, _ in self._parts for it in whole_ranges(part)[0]], dtype=torch.int64),
            "scaling": scaling,
        }
        for name, tensor in buffers.items():
            self.register_buffer(name, tensor, persistent=False)
        self.register_buffer("reach", torch.where(unbounded, FIRST_REACH, 1.0), persistent=self.stretched)

    def widen(self, actions: Tensor, acted: Tensor) -> None:
        """Lengthen the reach where these stored actions press on it, if there is no bound.

        It grows a step at a time, or an actor would follow its critic's guesses far beyond anything that was tried.
        """
        reals = actions[..., self.choices :].flatten(0, -2)
        pressing = (torch.stack([-reals, reals], 1) > PRESSED * self.reach) & acted.reshape(-1, 1, 1)
        crowded = across.total(pressing.sum(0)) > CROWD * across.total(acted.sum())
        self.reach.add_(REACH_STEP * (crowded & (self.reach > 1))).clamp_(max=FARTHEST)

    def logits(self, outputs: Tensor, masks: Tensor | None) -> Tensor:
        """[..., choices, most options], in which what is illegal or does not exist has no chance."""
        logits = outputs[..., : self.options]
        if masks is not None:
            logits = torch.where(masks, logits, ILLEGAL)
        return (
            logits.unsqueeze(-2)
            if self.choices == 1
            else torch.where(self.exists, logits[..., self.table], 2 * ILLEGAL)
        )

    def reach_of(self, u: Tensor) -> Tensor | float:
        """On the side of 0 on which each of these reals lies."""
        return torch.where(u < 0, self.reach[0], self.reach[1]) if self.stretched else 1.0

    def squash(self, u: Tensor) -> Tensor:
        """A network's outputs as reals within their reach."""
        reach = self.reach_of(u)
        return reach * (u / reach).tanh() if self.stretched else u.tanh()

    def clip(self, reals: Tensor) -> Tensor:
        return reals.clamp(-self.reach[0], self.reach[1])

    def join(self, chosen: Tensor, reals: Tensor) -> Tensor:
        """The stored form of indices [..., choices] and reals [..., reals]."""
        return chosen.squeeze(-1) if self.discrete else torch.cat([chosen.float(), reals], -1)

    def encode(self, actions: Tensor) -> Tensor:
        """Stored actions as a network's input: each choice one-hot, then the reals."""
        if self.discrete:
            return (actions.unsqueeze(-1) == self.option).float()
        return torch.cat([(actions[..., self.owner] == self.option).float(), actions[..., self.choices :]], -1)

    def combination(self, options: Tensor) -> Tensor:
        """From each choice one-hot, their combination one-hot. The last counts fastest. Zeros give the first."""
        index = options.new_zeros((*options.shape[:-1], 1), dtype=torch.int64)
        for own in options.split(list(self.sizes), -1) if self.choices else ():
            index = index * own.shape[-1] + own.argmax(-1, keepdim=True)
        return (index == torch.arange(math.prod(self.sizes), device=index.device)).float()

    def decode(self, actions: Tensor) -> list[Tensor]:
        """Stored actions in the env's units: a tensor for each part of the space."""
        if self.discrete:
            return [actions + self.starts]
        centre, radius, low, high = self.scaling
        whole = actions[..., : self.choices].long() + self.starts
        reals = actions[..., self.choices :]
        if self.stretched:
            reals = reals.clamp(-1.0, 1.0) * (reals.abs().clamp(1.0, FARTHEST) - 1).exp()
        reals = (centre + radius * reals).clamp(low, high)
        decoded = []
        for part, choices in self._parts:
            if choices:
                value, whole = whole[..., :choices], whole[..., choices:]
            else:
                value, reals = reals[..., : part.low.size], reals[..., part.low.size :]
            decoded.append(value.reshape(*actions.shape[:-1], *part.shape))
        return decoded

    def to_env(self, actions: Tensor) -> Any:
        """An array [..., *shape] for each part of the space, nested as the space is."""
        arrays = []
        for (part, choices), tensor in zip(self._parts, self.decode(actions), strict=True):
            array = tensor.numpy().astype(part.dtype, copy=False)
            arrays.append(array if choices else array.clip(part.low, part.high))  # a bound may round in float32
        return assemble(self._space, iter(arrays))
