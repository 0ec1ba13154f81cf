"""A whole sequence through a GRU or LSTM in one fused call, whatever its resets, and with no look at its status.

cuDNN cannot reset a state in mid-sequence. But in both cells, a row whose first two gates are shut and whose input is
zero leaves a state of exactly zero. So each row gets two more inputs: one carries the bias where the row is alive,
and the other shuts those gates where it is not. Waiting rows, which leave the state as it was, are moved to the end.
"""

from typing import Any

import torch
from torch import Tensor, nn

from marl_ray.data.status import Status, alive
from marl_ray.maths.returns import discounted_sums

SHUT = -1e4  # a sigmoid of about this is exactly 0


def states_entering(cell: Any, x: Tensor, status: Tensor, state: Tensor) -> Tensor:
    """The state [T+1, B, memory_size] that enters each row of x [T, B, width], and then the row after."""
    waiting = status == Status.WAITING.value
    order = waiting.to(torch.int8).argsort(dim=0, stable=True)
    goes_on = alive(status.gather(0, order)).unsqueeze(-1).to(x.dtype)
    inputs = torch.cat([_take_rows(x, order) * goes_on, goes_on, 1 - goes_on], -1)
    states = _lstm(cell, inputs, state) if isinstance(cell, nn.LSTM) else _gru(cell, inputs, state)
    advanced = nn.functional.pad((~waiting).cumsum(0), (0, 0, 1, 0))  # how many rows before each have moved the state
    return _take_rows(states, advanced)


def _gru(cell: nn.GRU, inputs: Tensor, h: Tensor) -> Tensor:
    hs, _ = torch.gru(inputs, h[None].contiguous(), _weights(cell), *_options())
    return torch.cat([h[None], hs])


def _lstm(cell: nn.LSTM, inputs: Tensor, state: Tensor) -> Tensor:
    """The call gives each row's h alone. Given those, the gates are known, and c_t = f_t * c_{t-1} + i_t * g_t."""
    h, c = (half.contiguous() for half in state[None].chunk(2, -1))
    w_ih, w_hh, _, b_hh = weights = _weights(cell)
    hs = torch.cat([h, torch.lstm(inputs, (h, c), weights, *_options())[0]])
    i, f, g, _ = (nn.functional.linear(inputs, w_ih) + nn.functional.linear(hs[:-1], w_hh, b_hh)).chunk(4, -1)
    added, kept = torch.cat([c, i.sigmoid() * g.tanh()]), torch.cat([c, f.sigmoid()])  # kept[0] is never used
    return torch.cat([hs, discounted_sums(added.flip(0), kept.flip(0)).flip(0)], -1)


def _weights(cell: Any) -> list[Tensor]:
    """With the two more inputs, and in one block of memory, as cuDNN wants them."""
    bias = cell.bias_ih_l0
    shut = SHUT * (torch.arange(len(bias), device=bias.device) < 2 * cell.hidden_size)
    w_ih = torch.cat([cell.weight_ih_l0, bias[:, None], shut[:, None]], 1)
    parts = [w_ih, cell.weight_hh_l0, torch.zeros_like(bias), cell.bias_hh_l0]
    block = torch.cat([part.flatten() for part in parts]).split([part.numel() for part in parts])
    return [piece.view_as(part) for piece, part in zip(block, parts, strict=True)]


def _options() -> tuple[bool, int, float, bool, bool, bool]:
    """Biases, one layer, no dropout, whether a backward pass may follow, one direction, time first."""
    return True, 1, 0.0, torch.is_grad_enabled(), False, False


def _take_rows(x: Tensor, rows: Tensor) -> Tensor:
    return x.gather(0, rows.unsqueeze(-1).expand(-1, -1, x.shape[-1]))
