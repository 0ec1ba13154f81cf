"""Recurrent cores that follow the status table."""

import math
from contextlib import nullcontext
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from marl_ray.data.status import Status, alive
from marl_ray.data.trajectory import map_arrays
from marl_ray.models import kernels
from marl_ray.models.fused_rnn import states_entering

LONGEST_KEPT = 128  # steps. Units start with spans of every size up to it, or no gradient would reach that far back.


def carry(before: Tensor, advanced: Tensor, status: Tensor) -> Tensor:
    """The memory [..., size] that leaves a row of this status [...]."""
    status = status.unsqueeze(-1)
    # A waiting agent is not shown to a deployed policy, so its memory must stand still in training too.
    return torch.where(status == Status.WAITING.value, before, advanced) * alive(status)


def keep_float32(rnn: nn.RNNBase) -> None:
    """Take it out of a GPU's autocast, under which cuDNN uses float16 whatever is asked for, and gradients vanish."""

    def enter(module: Any, args: tuple[Any, ...]) -> tuple[Any, ...]:
        module.autocasting = torch.is_autocast_enabled("cuda")
        torch.set_autocast_enabled("cuda", False)
        return map_arrays(_as_float32, args) if module.autocasting else args

    def leave(module: Any, *_: object) -> None:
        torch.set_autocast_enabled("cuda", module.autocasting)

    rnn.register_forward_pre_hook(enter)
    rnn.register_forward_hook(leave, always_call=True)


def _as_float32(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value


class Recurrent(nn.Module):
    """A GRU or LSTM whose state is one array [B, N, memory_size], passed in and out explicitly."""

    def __init__(self, kind: str, width: int, copies: int) -> None:
        super().__init__()
        self._lstm = kind == "lstm"
        self.memory_size = width * (2 if self._lstm else 1)
        self.cells = nn.ModuleList((nn.LSTM if self._lstm else nn.GRU)(width, width) for _ in range(copies))
        for name, parameter in self.cells.named_parameters():
            if "weight" in name:
                nn.init.orthogonal_(parameter)
            else:
                nn.init.zeros_(parameter)
            if "bias_hh" in name:  # the second gate of both cells is the one that keeps the old state
                parameter.detach()[width : 2 * width] = torch.linspace(0, math.log(LONGEST_KEPT), width)

    def forward(self, x: Tensor, status: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """Outputs for x [T, B, N, width], and the memory that enters row T. Outputs for absent agents mean nothing."""
        if len(x) > 1 and not self._lstm and kernels.usable([x, memory]):
            return self.scanned(x, status, memory)
        with torch.autocast(x.device.type, enabled=False) if x.is_cuda else nullcontext():  # see `keep_float32`
            run = self.in_stretches if x.is_cpu or len(x) == 1 else self.all_at_once
            return run(x.float() if x.is_cuda else x, status, memory)

    def scanned(self, x: Tensor, status: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        from marl_ray.models.gru_kernel import scan  # with Numba, which a policy that only acts has no use for

        if len(self.cells) == 1:
            outputs, after = scan(self.cells[0], x.flatten(1, 2), status.flatten(1), memory.flatten(0, 1))
            return outputs.view_as(x), after.view_as(memory)
        runs = list(map(scan, self.cells, x.unbind(2), status.unbind(2), memory.unbind(1)))
        return torch.stack([outputs for outputs, _ in runs], 2), torch.stack([after for _, after in runs], 1)

    def in_stretches(self, x: Tensor, status: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One call for each stretch between resets. It does the least arithmetic, but reads the status on the host."""
        outputs = []
        for start, stop in pairwise(self._cuts(status)):
            output, advanced = self._run(x[start:stop], memory)
            memory = carry(memory, advanced, status[stop - 1])
            outputs.append(output)
        return torch.cat(outputs), memory

    def all_at_once(self, x: Tensor, status: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        """One call finds the state that enters each row, and a second takes every row one step from there."""
        if len(self.cells) == 1:
            flat = states_entering(self.cells[0], x.flatten(1, 2), status.flatten(1), memory.flatten(0, 1))
            states = flat.unflatten(1, x.shape[1:3])
        else:
            slots = zip(self.cells, x.unbind(2), status.unbind(2), memory.unbind(1), strict=True)
            states = torch.stack([states_entering(*slot) for slot in slots], 2)
        outputs, _ = self._run(x.flatten(0, 1)[None], states[:-1].flatten(0, 1))
        return outputs.view(x.shape), states[-1]

    @staticmethod
    def _cuts(status: Tensor) -> list[int]:
        """Bounds of the stretches that can run as one fused call: no reset inside, and waiting rows alone."""
        rows = len(status)
        if rows == 1:
            return [0, 1]
        flat = status.flatten(1)
        waiting = (flat == Status.WAITING.value).any(1)
        # An agent that has gone needs no reset until it is back.
        back = (~alive(flat[:-1]) & (flat[1:] != Status.ABSENT.value)).any(1)
        return [0, *((back | waiting[:-1] | waiting[1:]).nonzero().flatten() + 1).tolist(), rows]

    def _run(self, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if len(self.cells) == 1:
            output, after = self._run_cell(self.cells[0], x.flatten(1, 2), memory.flatten(0, 1))
            return output.unflatten(1, x.shape[1:3]), after.view_as(memory)
        runs = [self._run_cell(cell, x[:, :, slot], memory[:, slot]) for slot, cell in enumerate(self.cells)]
        return torch.stack([output for output, _ in runs], 2), torch.stack([after for _, after in runs], 1)

    def _run_cell(self, cell: nn.Module, x: Tensor, memory: Tensor) -> tuple[Tensor, Tensor]:
        if self._lstm:
            output, state = cell(x, tuple(half.contiguous() for half in memory[None].chunk(2, -1)))
            return output, torch.cat(state, -1)[0]
        output, state = cell(x, memory[None].contiguous())
        return output, state[0]
