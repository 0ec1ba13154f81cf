"""A saved replay, which is a shard from each learner. By default it is kept beside the checkpoints."""

from collections.abc import Mapping, Sequence
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from marl_ray.runs.checkpoints import write_file

Arrays = Mapping[str, np.ndarray]


def join_shards(found: Sequence[Arrays]) -> dict[str, np.ndarray]:
    """The names of the second start with `1/`, and so on. Empty ones are left out."""
    numbered = enumerate(filter(None, found))
    return {f"{index}/{name}" if index else name: it for index, shard in numbered for name, it in shard.items()}


def shards(saved: Arrays) -> list[Arrays]:
    found: dict[str, dict[str, np.ndarray]] = {}
    for name, array in saved.items():
        index, _, rest = name.rpartition("/")
        found.setdefault(index, {})[rest] = array
    return [found[index] for index in sorted(found, key=lambda it: int(it or 0))]


def write_replay(file: Path, found: Sequence[Arrays]) -> None:
    """A file for each shard that is not empty. Those that earlier learners left are removed."""
    kept = list(filter(None, found))
    for rank, arrays in enumerate(kept):
        write_file(_shard_file(file, rank), save(dict(arrays)))
    for stale in list(takewhile(Path.exists, (_shard_file(file, index) for index in count(len(kept))))):
        stale.unlink(missing_ok=True)


def read_replay(file: Path) -> dict[str, np.ndarray]:
    """Less any shard that is missing or damaged: the run then refills its replay, and says so."""
    return join_shards([_read(it) for it in (file, *sorted(file.parent.glob(f"{file.stem}-*{file.suffix}")))])


def _shard_file(file: Path, rank: int) -> Path:
    return file.with_stem(f"{file.stem}-{rank}") if rank else file


def _read(file: Path) -> dict[str, np.ndarray]:
    try:
        return load_file(file)
    except (OSError, SafetensorError):
        return {}
