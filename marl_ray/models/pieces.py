"""Convolutions on a CPU are up to twice as quick where a few rows at a time go through all of the layers."""

from collections.abc import Callable

import torch
from torch import Tensor

CACHED_NUMBERS = 700_000  # about as many as stay near one core


def shapes_are_free(x: Tensor) -> bool:
    """They are fixed for a CUDA graph, a compiler and an export."""
    return x.is_cpu and not torch.compiler.is_compiling()


def in_pieces(read: Callable[..., Tensor], numbers: int, *rows: Tensor) -> Tensor:
    """read(*rows), where it takes each row by itself, and has about `numbers` for it in its widest layer."""
    if not shapes_are_free(rows[0]):
        return read(*rows)
    most = max(1, CACHED_NUMBERS * torch.get_num_threads() // numbers)
    return torch.cat(list(map(read, *(it.split(most) for it in rows))))
