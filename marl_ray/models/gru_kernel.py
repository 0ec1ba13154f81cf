"""A GRU over a whole sequence as one node of the graph, for a CPU. It equals `torch.nn.GRU` taken row by row.

Torch's own records every operation of every row, finds the weights' gradient row by row, and cannot reset a state.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_ray.data.status import Status, alive
from marl_ray.models.gru_rows import backward_row, forward_row
from marl_ray.models.kernels import product

FEWEST_NUMBERS = 16_384  # in a state, below which calling oneDNN costs more than its threads save


def scan(cell: nn.Module, x: Tensor, status: Tensor, state: Tensor) -> tuple[Tensor, Tensor]:
    """Outputs for x [T, B, width], and the state that enters row T."""
    stands = status == Status.WAITING.value
    fates = torch.stack([alive(status) & ~stands, stands], -1).float()
    return Scan.apply(
        x.contiguous(), fates, state, cell.weight_ih_l0, cell.bias_ih_l0, cell.weight_hh_l0, cell.bias_hh_l0
    )


def _arrays(*tensors: Tensor) -> list[np.ndarray]:
    """They share the memory of those that are contiguous."""
    return [it.detach().contiguous().numpy() for it in tensors]


def _times(matrix: Tensor, state: Tensor) -> Callable[[np.ndarray], np.ndarray]:
    """A row's product with `matrix` on its right."""
    if state.numel() >= FEWEST_NUMBERS:
        return lambda row: product(torch.from_numpy(row), matrix.T).numpy()
    (right,) = _arrays(matrix)
    return lambda row: row.dot(right)


class Scan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, fates: Tensor, h: Tensor, *weights: Tensor) -> tuple[Tensor, Tensor]:
        w_i, b_i, w_h, b_h = weights
        gates = product(x.flatten(0, 1), w_i, b_i).unflatten(0, x.shape[:2])
        recalled, outputs, states = torch.empty_like(x), torch.empty_like(x), x.new_empty(len(x) + 1, *h.shape)
        states[0] = h
        arrays, times = _arrays(b_h, fates, gates, recalled, outputs, states), _times(w_h.T, h)
        for t, state in enumerate(arrays[-1][:-1]):
            forward_row(t, times(state), *arrays)
        ctx.save_for_backward(x, w_i, w_h, fates, gates, recalled, states)
        return outputs, states[-1].clone()

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, d_outputs: Tensor, d_h: Tensor) -> tuple[Tensor | None, ...]:
        x, w_i, w_h, fates, gates, recalled, states = ctx.saved_tensors
        d_direct, d_input, d_own = x.new_zeros(d_h.shape), torch.empty_like(gates), torch.empty_like(gates)
        d_rows, d_through, *arrays = _arrays(d_outputs, d_h, fates, gates, recalled, states, d_direct, d_input, d_own)
        times = _times(w_h, d_h)
        for t in reversed(range(len(x))):
            backward_row(t, d_rows, d_through, *arrays)
            d_through = times(arrays[-1][t])
        d_x = product(d_input.flatten(0, 1), w_i.T).view_as(x)
        return (
            d_x,
            None,
            d_direct + torch.from_numpy(d_through),
            *_of_weights(x, d_input),
            *_of_weights(states[:-1], d_own),
        )


def _of_weights(x: Tensor, d_sums: Tensor) -> tuple[Tensor, Tensor]:
    """The gradients of the matrix and the bias that gave sums [T, B, ...] from x."""
    x, d_sums = x.flatten(0, 1), d_sums.flatten(0, 1)
    return (x.T @ d_sums).T, d_sums.sum(0)
