"""Where this process's time goes, for --profile."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

WAITS = Path("/proc/thread-self/schedstat")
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


def unhindered_seconds() -> float:
    """A clock that stands still while this thread waits for a core. Only Linux counts that wait."""
    try:
        with WAITS.open("rb", buffering=0) as counts:
            return time.perf_counter() - int(counts.read(64).split()[1]) / 1e9
    except FileNotFoundError:
        return time.perf_counter()
