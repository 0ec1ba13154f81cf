"""Dense layers that serve a group of agents in one call, whether they share weights or not."""

import math
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from marl_ray.models import kernels
from marl_ray.models.constants import NORM_EPS

MAX_ONE_HOT = 16


class Dense(nn.Module):
    """An affine map of [..., inputs] or, with one copy of the weights per agent, of [..., agents, inputs]."""

    def __init__(self, inputs: int, outputs: int, copies: int = 1, gain: float = math.sqrt(2)) -> None:
        super().__init__()
        weights = [nn.init.orthogonal_(torch.empty(outputs, inputs), gain) for _ in range(copies)]
        self.weight = nn.Parameter(torch.stack(weights))
        self.bias = nn.Parameter(torch.zeros(copies * outputs))

    def forward(self, x: Tensor, relu: bool = False) -> Tensor:
        return through([self], [x], relu)


class Output(Dense):
    """A network's last layer. Adam trains it, because Muon would give every output an equally long step."""

    @torch.no_grad()
    def rescale(self, gain: Tensor, offset: Tensor) -> None:
        """Give gain * y + offset where it gave y. An output that serves several of their entries takes their mean."""
        gain, offset = (it.view(len(self.bias), -1).mean(1) for it in (gain, offset))
        self.weight.mul_(gain.view(*self.weight.shape[:2], 1))
        self.bias.mul_(gain).add_(offset)


class LayerNorm(nn.Module):
    """Of [..., width] or, with one gain and shift per agent, of [..., agents, width]."""

    def __init__(self, width: int, copies: int) -> None:
        super().__init__()
        self._shape = (copies, width)
        self.gain, self.shift = nn.Parameter(torch.ones(copies * width)), nn.Parameter(torch.zeros(copies * width))

    def forward(self, x: Tensor) -> Tensor:
        if self._shape[0] == 1:
            return nn.functional.layer_norm(x.float(), x.shape[-1:], self.gain, self.shift, NORM_EPS)
        plain = nn.functional.layer_norm(x.float(), x.shape[-1:], eps=NORM_EPS)
        return plain * self.gain.view(self._shape) + self.shift.view(self._shape)


class Mlp(nn.Module):
    """Dense layers, each followed by ReLU."""

    def __init__(self, inputs: int, widths: Sequence[int], copies: int = 1, layer_norm: bool = False) -> None:
        super().__init__()
        self.layers = nn.ModuleList(Dense(before, after, copies) for before, after in pairwise([inputs, *widths]))
        self.norms = nn.ModuleList(LayerNorm(width, copies) for width in widths if layer_norm)

    def forward(self, *parts: Tensor) -> Tensor:
        if not self.norms:
            return through(self.layers, parts, relu=True)
        for layer, norm in zip(self.layers, self.norms, strict=True):
            parts = (norm(through([layer], parts, relu=False)).relu_(),)
        return parts[0]


def through(layers: Iterable[Any], parts: Sequence[Tensor], relu: bool, fixed: bool = False) -> Tensor:
    """`parts`, side by side, through Dense layers with a ReLU between each two and, if `relu`, after the last.

    With `fixed`, gradients reach the inputs alone.
    """
    tensors = [it.detach() if fixed else it for layer in layers for it in (layer.weight, layer.bias)]
    copies, parts = tensors[0].shape[0], _with_columns(parts)
    if copies == 1 and kernels.suits(parts):
        return kernels.stack(parts, tensors, relu)
    x = side_by_side(parts)
    leading = x.shape[:-1]
    x = x.flatten(0, -2) if copies == 1 else x
    for at in range(0, len(tensors), 2):
        weight, bias = tensors[at : at + 2]
        if copies == 1:
            x = nn.functional.linear(x, weight.squeeze(0), bias)
        else:
            x = torch.einsum("...ni,noi->...no", x, weight) + bias.view(copies, -1)
        if relu or at < len(tensors) - 2:
            x = x.relu_()
    return x.unflatten(0, leading) if copies == 1 else x


def side_by_side(parts: Sequence[Tensor]) -> Tensor:
    parts = _with_columns(parts)
    return torch.cat(list(parts), -1) if len(parts) > 1 else parts[0]


def _with_columns(parts: Sequence[Tensor]) -> Sequence[Tensor]:
    """An empty part, such as a discrete action's reals, would draw a whole backward pass to itself for nothing."""
    return [it for it in parts if it.shape[-1]] or parts[:1]


def agent_codes(agents: int) -> Tensor:
    """[agents, size] one-hot in a small group. In a large one they are binary, or inputs would grow as its square."""
    if agents <= MAX_ONE_HOT:
        return torch.eye(agents)
    return (torch.arange(agents)[:, None] >> torch.arange((agents - 1).bit_length()) & 1) * 2.0 - 1
