"""A saved replay, which is a shard from each learner. By default it is kept beside the checkpoints."""

from collections.abc import Sequence
from itertools import count, takewhile
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from marl_ray.buffers.shards import join_shards
from marl_ray.data.trajectory import Arrays
from marl_ray.runs.checkpoints import write_file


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
