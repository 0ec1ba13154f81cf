"""The memory that this process may use. In a container or a Slurm job, that is less than the machine's."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

# For each version of control groups: their folder, the files of the limit and of the use, and the cache within that.
CONTROLLERS = {
    "": ("sys/fs/cgroup", "memory.max", "memory.current", "inactive_file"),
    "memory": ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


class Memory(NamedTuple):
    total: int
    available: int


def memory(root: Path = Path("/")) -> Memory:
    machine = psutil.virtual_memory()
    return Memory(*map(min, zip((machine.total, machine.available), *_limits(root), strict=True)))


def _limits(root: Path) -> Iterator[Memory]:
    """Of each control group that holds this process."""
    listing = root / "proc/self/cgroup"
    for line in listing.read_text().splitlines() if listing.exists() else ():
        _, controller, path = line.split(":", 2)
        if controller not in CONTROLLERS:
            continue
        top, limit_file, use_file, cache = CONTROLLERS[controller]
        for group in (own := Path(path.lstrip("/")), *own.parents):
            with suppress(OSError, ValueError):  # it has no limit, or a container does not show it
                folder = root / top / group
                limit, used = (int((folder / name).read_text()) for name in (limit_file, use_file))
                counts = dict(map(str.split, (folder / "memory.stat").read_text().splitlines()))
                yield Memory(limit, limit - used + int(counts.get(cache, 0)))


def available_bytes() -> float:
    """What this process can still take: the free memory, or less under a limit such as `ulimit -v`."""
    free, process = memory().available, psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(process, "rlimit") else -1
    return free if limit < 0 else min(free, limit - process.memory_info().vms)
