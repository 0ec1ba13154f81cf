"""Passes over a fresh batch, in minibatches of whole envs."""

from typing import Any

import torch
from torch import Tensor

from marl_ray.algorithms.base import LearningSettings
from marl_ray.data.trajectory import Trajectory, map_arrays
from marl_ray.support.errors import InputError
from marl_ray.support.settings import Count


class EpochSettings(LearningSettings):
    epochs: Count = 4
    """Passes over each batch."""
    minibatches: Count = 4
    """Gradient steps in each pass. A minibatch is a share of the envs, with all their steps."""

    def check_minibatches(self, batch_envs: int) -> None:
        if self.minibatches > batch_envs:
            raise InputError(
                f"algorithm.minibatches is {self.minibatches}, but a learner's batch has only {batch_envs} envs to "
                f"share among them. Lower it to {batch_envs}, or raise batch.envs."
            )

    def shuffles(self, batch: Trajectory, generator: torch.Generator) -> Tensor:
        """[epochs, B] the order in which each epoch takes the envs."""
        orders = [torch.randperm(batch.version.shape[1], generator=generator) for _ in range(self.epochs)]
        return torch.stack(orders).to(batch.version.device, non_blocking=True)

    def split(self, orders: Tensor) -> list[Tensor]:
        """The envs of each gradient step."""
        return [envs for order in orders for envs in order.tensor_split(self.minibatches)]


def select(tree: Any, envs: Tensor) -> Any:
    return map_arrays(lambda array: array.index_select(1, envs), tree)
