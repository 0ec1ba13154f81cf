"""How an image can be held in fewer bytes, and finding that out from some that an env gave."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from marl_ray.data.spaces import channels_first, image_range
from marl_ray.data.status import alive, has_future

LEVELS = 255
TOLERANCE = 1e-3  # of a level: what float32 arithmetic does to a whole number
LEAST_SHIFTS = 4  # that a stack must be seen to make


class Grid(NamedTuple):
    """Floats that are `low + step * byte`."""

    low: float
    step: float

    def to_bytes(self, images: np.ndarray) -> np.ndarray | None:
        """None if any value lies off the grid."""
        levels = (images - self.low) / self.step
        found = levels.round().clip(0, LEVELS)
        return found.astype(np.uint8) if np.abs(levels - found).max(initial=0) <= TOLERANCE else None


class Coding(NamedTuple):
    grid: Grid | None = None  # if floats are held as bytes
    depth: int = 1  # the frames in a stack, oldest first
    axis: int = -1  # of the image, counted from its end, along which they lie


Codings = tuple[dict[str, Coding], ...]  # each group's, by the name of the image's array


def grids(space: spaces.Box, bounds: tuple[float, float] | None) -> Iterator[Grid]:
    """Those that cover the space: pixels that were scaled to its bounds, and whole numbers."""
    low, high = bounds or image_range(space)
    yield Grid(low, (high - low) / LEVELS)
    if high - low < LEVELS:
        yield Grid(low, 1 / math.floor(LEVELS / (high - low)))


def find_coding(
    images: np.ndarray, status: np.ndarray, space: spaces.Box, bounds: tuple[float, float] | None
) -> Coding:
    """From rows [T, B, N, ...] and their status."""
    grid, present = None, has_future(status)
    if images.dtype != np.uint8 and images[present].any():
        grid = next((it for it in grids(space, bounds) if it.to_bytes(images[present]) is not None), None)
    if len(space.shape) == 2:
        return Coding(grid)
    axis = -3 if channels_first(space.shape) else -1
    pairs = alive(status[:-1]) & present[1:]
    before, after = (np.moveaxis(it[pairs], axis, 1) for it in (images[:-1], images[1:]))
    moved = (before != after).any((1, 2, 3))
    channels = space.shape[axis]
    for each in (it for it in range(1, channels) if channels % it == 0):
        shifted = (before[moved, each:] == after[moved, :-each]).all((1, 2, 3))
        if shifted.sum() >= max(LEAST_SHIFTS, len(shifted) / 2):
            return Coding(grid, channels // each, axis)
    return Coding(grid)
