"""Sums over the learners of a data-parallel run. With one learner, each function returns what it is given.

Every learner must make the same calls in the same order.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

Reduce = Callable[[Tensor, str], Tensor]  # given "sum" or "max"
_reduce: Reduce | None = None
_learners, _rank = 1, 0


def connect(reduce: Reduce | None, learners: int, rank: int = 0) -> None:
    """For this process, from now on."""
    global _reduce, _learners, _rank
    _reduce, _learners, _rank = reduce, learners, rank


def learners() -> int:
    return _learners


def total(values: Tensor) -> Tensor:
    return values if _reduce is None else _reduce(values, "sum")


def mean(values: Tensor) -> Tensor:
    return values if _reduce is None else _reduce(values, "sum") / _learners


def largest(values: Tensor) -> Tensor:
    return values if _reduce is None else _reduce(values, "max")


def shared_out(function: Callable[[Sequence[Tensor]], list[Tensor]], tensors: Sequence[Tensor]) -> list[Tensor]:
    """What `function` makes of each tensor, in the same shape. All learners have them all, and each does a share."""
    if _reduce is None:
        return function(tensors)
    own = sorted(range(len(tensors)), key=lambda index: -tensors[index].numel())[_rank::_learners]
    done = dict(zip(own, function([tensors[index] for index in own]), strict=True))
    pieces = [done[index] if index in done else torch.zeros_like(it) for index, it in enumerate(tensors)]
    whole = total(torch.cat([it.flatten() for it in pieces])).split([it.numel() for it in tensors])
    return [piece.view(it.shape) for piece, it in zip(whole, tensors, strict=True)]
