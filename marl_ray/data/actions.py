"""An env's actions as flat numbers, and those as a policy stores them."""

from functools import reduce
from operator import getitem

import numpy as np
from gymnasium import spaces

from marl_ray.data.spaces import parts, real_ranges, whole_ranges, with_bounds
from marl_ray.data.status import Array


def flat_actions(space: spaces.Space, actions: Array, leading: tuple[int, ...]) -> np.ndarray:
    """[*leading, numbers] in the env's units and in the order of the space, from arrays that are nested as it is."""
    return np.concatenate([np.reshape(reduce(getitem, path, actions), (*leading, -1)) for path, _ in parts(space)], -1)


def action_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each flat number: its least, its most, and whether it is whole."""
    found = []
    for _, part in parts(space):
        starts, sizes = whole_ranges(part)
        if sizes:
            found += [(start, start + size - 1, True) for start, size in zip(starts, sizes, strict=True)]
        else:
            found += [(low, high, False) for low, high in zip(part.low.ravel(), part.high.ravel(), strict=True)]
    low, high, whole = zip(*found, strict=True)
    return np.array(low, float), np.array(high, float), np.array(whole)


class Storing:
    """From flat actions to each choice's index, and then the reals in units where bounds are -1 and 1."""

    def __init__(self, space: spaces.Space, bounds: tuple[float, float] | None, stretch: bool) -> None:
        space = with_bounds(space, *bounds) if bounds else space
        low, _, self._whole = action_bounds(space)
        self._starts, self._stretch = low[self._whole], stretch
        self._centre, self._radius = np.concatenate([real_ranges(part) for _, part in parts(space)], 1)

    def __call__(self, flat: np.ndarray) -> np.ndarray:
        reals = (flat[..., ~self._whole] - self._centre) / self._radius
        if self._stretch:
            reals = reals.clip(-1, 1) * (1 + np.log(np.abs(reals).clip(1)))
        return np.concatenate([flat[..., self._whole] - self._starts, reals], -1, dtype=np.float32)
