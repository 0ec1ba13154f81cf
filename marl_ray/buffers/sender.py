"""The worker's end of a buffer that takes trajectories. It imports no torch."""

import numpy as np

from marl_ray.buffers.images import Shrunk, shrink
from marl_ray.config.model import ModelSettings
from marl_ray.data.image_coding import LEVELS, Codings
from marl_ray.data.spec import Spec
from marl_ray.data.status import has_future
from marl_ray.data.trajectory import Arrays, Trajectory


class TrajectorySender:
    def __init__(self, spec: Spec, model: ModelSettings, codings: Codings = ()) -> None:
        """`codings` are those of a replay."""
        self._spec, self._model = spec, model
        self._grids = {(g, name): it.grid for g, own in enumerate(codings) for name, it in own.items() if it.grid}
        self.notices: list[str] = []

    def load(self, weights: Arrays) -> Arrays:
        return weights

    def payload(self, trajectory: Trajectory) -> Trajectory:
        if not self._spec.has_images:
            return trajectory
        shrunk = shrink(trajectory, self._spec, self._model)
        for (group, name), grid in self._grids.items():
            sent, step = shrunk.steps.groups[group].observations[name], trajectory.steps.groups[group]
            if isinstance(sent, Shrunk) and np.allclose(sent.grid, grid):
                continue
            if grid.to_bytes(step.observations[name][has_future(step.status)]) is None:
                self._grids = {}
                self.notices.append(
                    f"the replay holds the images of the group {self._spec.groups[group].name!r} as bytes, because the "
                    f"first ones lost nothing by it. Later ones are being rounded to steps of {grid.step:.3g} from "
                    f"{grid.low:g} to {grid.low + LEVELS * grid.step:g}. To keep them whole, resume with "
                    "--set algorithm.compact_images=false."
                )
        return shrunk
