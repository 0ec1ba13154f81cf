"""The settings that Q-learning has with a replay and without."""

from typing import Annotated

from pydantic import Field
from torch import Tensor

from marl_ray.algorithms.base import LearningSettings
from marl_ray.support.settings import Positive, Share


class ValueSettings(LearningSettings):
    td_lambda: Share = 0.6
    """Lambda of the TD(lambda) targets. 0 gives one-step targets."""
    epsilon_start: Share = 1.0
    """The chance of a random legal action at first."""
    epsilon_final: Share = 0.05
    """The chance of a random legal action once it has fallen."""
    epsilon_share: Annotated[Positive, Field(le=1)] = 0.1
    """The share of the run's budget in which epsilon falls."""
    lr: Positive = 0.001
    """The learning rate."""
    max_grad_norm: Positive = 10.0
    """The gradient is clipped to this norm."""

    def epsilon(self, explored: Tensor) -> Tensor:
        """`explored` is how far it has fallen, from 0 to 1."""
        return self.epsilon_start * (1 - explored) + self.epsilon_final * explored
