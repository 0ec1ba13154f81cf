"""Where this process's time goes, for --profile."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_seconds: defaultdict[str, float] = defaultdict(float)
settle: list[Callable[[], None]] = []  # called at each end of a section: a GPU's work must not spill into the next


@contextmanager
def timed(section: str) -> Iterator[None]:
    began = _now()
    yield
    _seconds[section] += _now() - began


def take() -> dict[str, float]:
    """Seconds by section since the last call."""
    spent = dict(_seconds)
    _seconds.clear()
    return spent


def _now() -> float:
    for wait in settle:
        wait()
    return time.perf_counter()
