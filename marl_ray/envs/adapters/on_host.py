"""An env on CPU tensors, for callers that have NumPy arrays. The two share their memory."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch

from marl_ray.data.status import Array
from marl_ray.data.trajectory import Step, map_arrays
from marl_ray.envs.base import BatchedEnv, TensorEnv


class OnHost(BatchedEnv):
    def __init__(self, env: TensorEnv) -> None:
        self.env, self.spec, self.divides_reward = env, env.spec, env.divides_reward

    @torch.no_grad()
    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self.env.reset(seeds, map_arrays(torch.from_numpy, out))
        self.notices = self.env.notices

    @torch.no_grad()
    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        given = map_arrays(_as_action, tuple(actions))
        self.env.step(given, torch.tensor(restart), map_arrays(torch.from_numpy, out))
        self.notices = self.env.notices

    def metrics(self) -> Mapping[str, np.ndarray]:
        return {name: values.numpy() for name, values in self.env.metrics().items()}

    def render(self, copy: int) -> np.ndarray | None:
        return self.env.render(copy)

    def close(self) -> None:
        self.env.close()


def _as_action(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(array, dtype=torch.float32 if array.dtype.kind == "f" else torch.int64)
