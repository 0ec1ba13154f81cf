"""A replay of several learners as one set of named arrays."""

from collections.abc import Sequence

import numpy as np

from marl_ray.data.trajectory import Arrays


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
