"""State-value networks. Only the learner holds them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_ray.nets.layers import Mlp, Output, through


class Critic(nn.Module):
    """Values from one or more inputs, each with a network of its own, side by side on the last axis.

    A central critic has one input [T, B, features] and several outputs. Independent critics have one input
    [T, B, N, features] per group, and one output per agent.
    """

    def __init__(self, shapes: Sequence[tuple[int, int, int]], widths: Sequence[int], gain: float = 1.0) -> None:
        """`shapes` gives each network's inputs, outputs and copies, and `gain` the size of its first outputs."""
        super().__init__()
        self.bodies = nn.ModuleList(Mlp(inputs, widths, copies) for inputs, _, copies in shapes)
        self.heads = nn.ModuleList(Output(widths[-1], outputs, copies, gain) for _, outputs, copies in shapes)

    def forward(self, *parts: Sequence[Tensor], fixed: bool = False) -> Tensor:
        """Each of `parts` has a piece of every network's input. With `fixed`, gradients reach those alone."""
        networks = zip(self.bodies, self.heads, *parts, strict=True)
        values = [through([*body.layers, head], own, False, fixed).flatten(2) for body, head, *own in networks]
        return (torch.cat(values, -1) if len(values) > 1 else values[0]).float()
