"""What the adapters of JAX envs share: one compiled call for a batch's step, and the way in and out of it."""

from abc import abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec

import jax
import numpy as np

from marl_ray.data.status import Array
from marl_ray.data.trajectory import Step, copy_arrays, map_arrays
from marl_ray.envs.api import Foreign
from marl_ray.envs.base import TensorEnv
from marl_ray.support.values import Section, Values

Report = tuple[Step, Values]  # one copy's row, and its metrics


class OnJax(TensorEnv):
    """Tensors and JAX's arrays share their memory through DLPack."""

    takes_numpy = True
    quickest_on = "gpu" if find_spec("jax_plugins") else "cpu"  # plain `jax` is for the CPU alone

    def __init__(self, device: Foreign) -> None:
        self._device = device
        self._on_gpu = device is not None and device.type == "cuda" and self.quickest_on == "gpu"
        self._home = jax.devices("gpu" if self._on_gpu else "cpu")[0]
        self._start, self._advance = jax.jit(jax.vmap(self._start_one)), jax.jit(jax.vmap(self._advance_one))
        self._metrics: Values = {}

    @abstractmethod
    def _start_one(self, seed: Foreign) -> tuple[Foreign, Report]:
        """One copy's world at its start."""

    @abstractmethod
    def _advance_one(self, world: Foreign, actions: Sequence[Array], restart: Foreign) -> tuple[Foreign, Report]:
        """`actions` has an array [N, ...] for each group."""

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._world, report = self._start(jax.device_put(np.array(seeds, np.uint32), self._home))
        self._fill(report, out)

    def step(self, actions: Sequence[Array], restart: Foreign, out: Step) -> None:
        given = (tuple(actions), restart)
        self._world, report = self._advance(self._world, *(map_arrays(self._to_jax, given) if self._device else given))
        self._fill(report, out)

    def metrics(self) -> Section:
        return self._metrics

    def _fill(self, report: Report, out: Step) -> None:
        self._report = report  # kept until the next step is done, or JAX might reuse memory that torch has yet to read
        row, self._metrics = map_arrays(self._to_torch if self._device else np.asarray, report)
        copy_arrays(out, row)

    def _to_jax(self, tensor: Foreign) -> Foreign:
        return jax.dlpack.from_dlpack((tensor if self._on_gpu else tensor.cpu()).contiguous())

    def _to_torch(self, array: Foreign) -> Foreign:
        import torch

        return torch.from_dlpack(array).to(self._device)
