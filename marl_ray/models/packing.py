"""Many tensors in one vector of bytes, so that one copy moves them all."""

from collections.abc import Collection, Mapping, Sequence
from itertools import accumulate, groupby, pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marl_ray.models.state import distinct_state

ALIGNMENT = 16  # bytes


class Packing:
    """Where tensors of these shapes and types lie in the vector."""

    def __init__(self, like: Sequence[Tensor]) -> None:
        self._kinds = [(it.shape, it.dtype, it.new_empty(0, device="cpu").numpy().dtype) for it in like]
        self.starts = [0, *accumulate(-(-it.nbytes // ALIGNMENT) * ALIGNMENT for it in like)]
        self.size = self.starts[-1]

    def tensors(self, vector: Tensor) -> list[Tensor]:
        return [
            vector[start : start + shape.numel() * dtype.itemsize].view(dtype).view(shape)
            for start, (shape, dtype, _) in zip(self.starts, self._kinds, strict=False)
        ]

    def arrays(self, vector: np.ndarray, count: int | None = None) -> list[np.ndarray]:
        """The first `count`, or all."""
        return [
            np.ndarray(shape, dtype, vector, start)
            for start, (shape, _, dtype) in zip(self.starts, self._kinds[:count], strict=False)
        ]


class PackedState:
    """A module's state. The tensors that `first` names lead the vector, so that they too are one block."""

    def __init__(self, module: nn.Module, first: Collection[str]) -> None:
        state = distinct_state(module)
        self._own_order, self._first = list(state), len(first)

        def kind(name: str) -> tuple[bool, str]:
            return name not in first, str(state[name].dtype)

        self._names = sorted(state, key=kind)
        # Looked up at each use, since a model may replace a tensor or its storage, as flatten_parameters does.
        self._homes = [(module.get_submodule(it.rpartition(".")[0]), it.rpartition(".")[2]) for it in self._names]
        like = [state[name] for name in self._names]
        self._packing = Packing(like)
        self._scratch = torch.zeros(self._packing.size, dtype=torch.uint8, device=like[0].device)
        self._views = self._packing.tensors(self._scratch)
        ends = [0, *accumulate(len(list(run)) for _, run in groupby(self._names, kind))]
        self._runs = [slice(start, stop) for start, stop in pairwise(ends)]  # each of one type

    def live(self) -> dict[str, Tensor]:
        return dict(zip(self._names, self._tensors(), strict=True))

    @torch.no_grad()
    def pack(self) -> Tensor:
        """A copy of the state as it stands."""
        tensors = self._tensors()
        for run in self._runs:
            torch._foreach_copy_(self._views[run], tensors[run])
        return self._scratch.clone()

    @torch.no_grad()
    def unpack(self, vector: Tensor) -> None:
        torch._foreach_copy_(self._tensors(), self._packing.tensors(vector))

    def largest(self, vector: Tensor) -> list[Tensor]:
        """Scalars of which one is NaN or infinite if any number in the vector is."""
        starts, found = self._packing.starts, []
        for run in self._runs:
            numbers = vector[starts[run.start] : starts[run.stop]].view(self._views[run.start].dtype)
            if numbers.is_floating_point() and len(numbers):
                found.append(numbers.abs().max().float())
        return found

    def arrays(self, vector: Tensor, only_first: bool = False) -> Mapping[str, np.ndarray]:
        """On the host, by one copy."""
        count = self._first if only_first else len(self._names)
        on_host = vector[: self._packing.starts[count]].cpu().numpy()
        found = dict(zip(self._names, self._packing.arrays(on_host, count), strict=False))
        return {name: found[name] for name in self._own_order if name in found}

    def _tensors(self) -> list[Any]:
        return [getattr(owner, name) for owner, name in self._homes]
