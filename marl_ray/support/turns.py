"""Work that is written as a generator, so that its caller can pause it."""

from collections.abc import Callable, Generator
from typing import TypeVar

Result = TypeVar("Result")


def to_the_end(turns: Generator[object, None, Result], after_turn: Callable[[], None] = lambda: None) -> Result:
    while True:
        try:
            next(turns)
        except StopIteration as end:
            return end.value
        after_turn()
