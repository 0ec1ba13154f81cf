"""A call of an algorithm's method as another process can repeat it: everything but the numbers in its tensors."""

import hashlib
import io
import pickle
from collections.abc import Sequence
from dataclasses import fields, is_dataclass
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import NamedTuple

import cloudpickle
import torch
from torch import Tensor, nn

from marl_ray.data.trajectory import leaves, map_arrays


class Blank(NamedTuple):
    """A tensor without its numbers."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: torch.dtype
    requires_grad: bool

    def zeros(self) -> Tensor:
        return (
            torch.empty_strided(self.shape, self.strides, dtype=self.dtype).zero_().requires_grad_(self.requires_grad)
        )


class StandIn(partial[object]):
    """Takes the place of a method on its owner. It is left out of a call."""


class Call(NamedTuple):
    blanks: tuple[Blank, ...]  # of the owner's state, then of the arguments
    pickled: bytes

    def replay(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Make the call with these in place of its tensors, and torch's own generator in place of any other."""

        class Reader(pickle.Unpickler):
            def persistent_load(self, index: int | tuple[()]) -> Tensor | None:
                return tensors[index] if isinstance(index, int) else None

        owner, name, args = Reader(io.BytesIO(self.pickled)).load()
        return tensors_in(getattr(type(owner), name)(owner, *args))


def written(owner: nn.Module, name: str, args: tuple[object, ...]) -> tuple[Call, str]:
    """The call, and a key that differs wherever its program might: by a setting, a shape, the code or the processor."""
    args = map_arrays(lambda it: it.detach() if isinstance(it, Tensor) else it, args)  # one may be there twice
    tensors = [*state_of(owner), *tensors_in(args)]
    call = Call(blanks_of(tensors), _pickled(_Writer, (owner, name, args), tensors))
    layouts = [(it.shape, it.dtype, it.requires_grad, it.is_contiguous() or it.stride()) for it in tensors]
    gist = _pickled(_KeyWriter, (owner, name, args, repr(layouts)), tensors)
    return call, hashlib.sha256(gist + _makers()).hexdigest()[:32]


def blanks_of(tensors: Sequence[Tensor]) -> tuple[Blank, ...]:
    return tuple(Blank(tuple(it.shape), it.stride(), it.dtype, it.requires_grad) for it in tensors)


def state_of(owner: nn.Module) -> list[Tensor]:
    return [*owner.parameters(), *owner.buffers()]


def tensors_in(tree: object) -> list[Tensor]:
    return [it for it in leaves(tree) if isinstance(it, Tensor)]


class _Writer(cloudpickle.Pickler):
    indices: dict[int, int]  # of tensors, by their ids. Any other is left out, and so is never built into a program.

    def persistent_id(self, it: object) -> object:
        if isinstance(it, Tensor):
            return self.indices.get(id(it), ())
        return () if isinstance(it, torch.Generator | StandIn) else None


class _KeyWriter(_Writer):
    """Writes equal values alike in every process."""

    def persistent_id(self, it: object) -> object:
        if isinstance(it, set | frozenset):
            return sorted(map(repr, it))
        if isinstance(it, FunctionType):
            return it.__qualname__
        if is_dataclass(it) and not isinstance(it, type):  # without what it has cached
            return [type(it).__name__, *(getattr(it, field.name) for field in fields(it))]
        return super().persistent_id(it)


def _pickled(kind: type[_Writer], value: object, tensors: Sequence[Tensor]) -> bytes:
    writer = kind(file := io.BytesIO(), 4)  # protocol 5 marks the arrays that came through Ray as read-only
    writer.indices = {id(it): index for index, it in enumerate(tensors)}
    writer.fast = kind is _KeyWriter  # or equal values differ by which of them are the same object
    writer.dump(value)
    return file.getvalue()


@cache
def _makers() -> bytes:
    code = b"".join(file.read_bytes() for file in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(
        code + repr((torch.__version__, sorted(torch.cpu.get_capabilities().items()))).encode()
    ).digest()
