"""What it takes to make an algorithm or its policy in any process. Until one is made, it imports no torch."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from pydantic import JsonValue

from marl_ray.algorithms.registry import find_algorithm
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.config.schema import Config
from marl_ray.data.spec import Spec
from marl_ray.support.settings import Settings
from marl_ray.support.user_code import blaming

if TYPE_CHECKING:
    from marl_ray.algorithms.base import Algorithm
    from marl_ray.models.policy import Policy


@dataclass(frozen=True)
class AlgorithmPlan:
    """It holds names, and never a user's classes."""

    name: str
    spec: Spec
    model: ModelSettings
    rnn: Rnn
    values: Mapping[str, JsonValue]

    @classmethod
    def of(cls, config: Config, spec: Spec) -> Self:
        return cls(config.algo, spec, config.model, config.memory, config.algorithm)

    @property
    def kind(self) -> "type[Algorithm]":
        return find_algorithm(self.name)

    @property
    def settings(self) -> Settings:
        return self.kind.settings_type.parse(self.values, "algorithm.")

    def make(self) -> "Algorithm":
        return self.kind(self.spec, self.model, self.rnn, self.settings)

    def make_policy(self) -> "Policy":
        import torch

        # Initialising weights must not disturb the caller's random numbers.
        with blaming(f"could not make the model {self.model.custom or ''}".strip()), torch.random.fork_rng(devices=[]):
            return self.kind.make_policy(self.spec, self.model, self.rnn).eval()
