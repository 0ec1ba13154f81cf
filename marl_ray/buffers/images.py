"""Float images that are really bytes, as scaled pixels and planes of whole numbers are, travel as bytes."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from marl_ray.config.model import ModelSettings
from marl_ray.data.image_coding import grids
from marl_ray.data.spec import Spec
from marl_ray.data.status import Array, Status
from marl_ray.data.trajectory import Trajectory


class Shrunk(NamedTuple):
    """In the place of an image's array. Where an agent is absent it stands for zeros."""

    levels: Array  # [T+1, B, N, ...] uint8
    grid: Array  # [2] float32: the low and the step


def with_images(batch: Trajectory, change: Callable[[int, str, Array], Array]) -> Trajectory:
    """`change` is given the group, the name and the array of each observation."""
    groups = tuple(
        group._replace(observations={name: change(index, name, it) for name, it in group.observations.items()})
        for index, group in enumerate(batch.steps.groups)
    )
    return batch._replace(steps=batch.steps._replace(groups=groups))


def shrink(batch: Trajectory, spec: Spec, model: ModelSettings) -> Trajectory:
    """Nothing is lost: an array with any value off the grid stays as it is."""

    def change(group: int, name: str, images: Array) -> Array:
        space = spec.groups[group].images.get(name)
        if space is None or not isinstance(images, np.ndarray) or images.dtype == np.uint8:
            return images
        present = batch.steps.groups[group].status != Status.ABSENT
        shown = images[present]
        for grid in grids(space, model.bounds_of(spec.groups[group].name, name)):
            if grid.to_bytes(shown[-1:]) is not None and (found := grid.to_bytes(shown)) is not None:
                levels = np.zeros(images.shape, np.uint8)
                levels[present] = found
                return Shrunk(levels, np.array(grid, np.float32))
        return images

    return with_images(batch, change)


def restore(batch: Trajectory) -> Trajectory:
    """Of arrays or of tensors."""

    def change(group: int, name: str, images: Array) -> Array:
        if not isinstance(images, Shrunk):
            return images
        present = batch.steps.groups[group].status != Status.ABSENT.value
        present = present.reshape(*present.shape, *[1] * (images.levels.ndim - 3))
        return (images.levels * images.grid[1] + images.grid[0]) * present

    return with_images(batch, change)
