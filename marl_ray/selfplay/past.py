"""Past policies that a checkpoint holds: self-play's pool, and the rungs against which a rating is measured."""

from collections.abc import Iterable, Mapping

import numpy as np

from marl_ray.data.trajectory import Arrays


def evenly_spread(versions: Iterable[int], most: int) -> list[int]:
    """Drop whichever leaves the smallest gap, until `most` are left. The last stays, and the first if it can."""
    kept = sorted(versions)
    while len(kept) > most:
        del kept[min(range(1, len(kept) - 1), key=lambda at: kept[at + 1] - kept[at - 1], default=0)]
    return kept


def pack_policies(policies: Mapping[int, Arrays], prefix: str = "") -> dict[str, np.ndarray]:
    return {f"{prefix}{version}.{name}": it for version, weights in policies.items() for name, it in weights.items()}


def unpack_policies(arrays: Mapping[str, np.ndarray], prefix: str = "") -> dict[int, Arrays]:
    """By version, oldest first."""
    found: dict[int, dict[str, np.ndarray]] = {}
    for key, array in arrays.items():
        version, _, name = key.removeprefix(prefix).partition(".")
        if key.startswith(prefix) and version.isdigit():
            found.setdefault(int(version), {})[name] = array
    return dict(sorted(found.items()))
