"""A small replay, kept beside the checkpoints. The learner writes and reads it itself."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from marl_ray.runs.checkpoints import write_file


def write_replay(file: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """With no arrays, an older file is removed."""
    if arrays:
        write_file(file, save(dict(arrays)))
    else:
        file.unlink(missing_ok=True)


def read_replay(file: Path) -> dict[str, np.ndarray]:
    """Nothing if it is missing or damaged: the run then refills its replay, and says so."""
    try:
        return load_file(file)
    except (OSError, SafetensorError):
        return {}
