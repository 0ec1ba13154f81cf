"""A count of the small steps that this process has finished, by which a slow process is told from a hung one."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

_beats = 0
_excused_until = 0.0


def beat() -> None:
    global _beats
    _beats += 1


@contextmanager
def excused(seconds: float) -> Iterator[None]:
    """Around one long piece of work that has no steps, such as compiling."""
    global _excused_until
    _excused_until = time.monotonic() + seconds
    try:
        yield
    finally:
        _excused_until = 0.0


def beats() -> int:
    if time.monotonic() < _excused_until:
        beat()
    return _beats + len(sys.modules)  # on a crowded machine, importing torch can take minutes
