"""Sums over the learners of a data-parallel run. With one learner, each function returns what it is given.

Every learner must make the same calls in the same order.
"""

from collections.abc import Callable

from torch import Tensor

Reduce = Callable[[Tensor, str], Tensor]  # given "sum" or "max"
_reduce: Reduce | None = None
_learners = 1


def connect(reduce: Reduce | None, learners: int) -> None:
    """For this process, from now on."""
    global _reduce, _learners
    _reduce, _learners = reduce, learners


def learners() -> int:
    return _learners


def total(values: Tensor) -> Tensor:
    return values if _reduce is None else _reduce(values, "sum")


def mean(values: Tensor) -> Tensor:
    return values if _reduce is None else _reduce(values, "sum") / _learners


def largest(values: Tensor) -> Tensor:
    return values if _reduce is None else _reduce(values, "max")
