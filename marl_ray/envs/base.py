"""The interface behind which every env stands."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np

from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import Array
from marl_ray.data.trajectory import Step
from marl_ray.envs.api import Observation


class BatchedEnv(ABC):
    """B copies of an env, made as `YourEnv(B, **env_kwargs)`.

    The caller owns the arrays. `out` arrives blank (zero observations and rewards, every action legal, every agent
    ABSENT, the episode ACTIVE), and the env fills in what differs.
    """

    spec: Spec
    notices: Sequence[str] = ()  # what the user should hear of. It only grows.
    divides_reward = False  # whether one reward for the team has been shared out, so that the sum is the team's
    spoiled: np.ndarray | None = None  # [B] copies whose episode the latest step lost, which therefore has no score

    @abstractmethod
    def reset(self, seeds: Sequence[int], out: Step) -> None:
        """Start an episode in each copy, from its seed. Later episodes must differ, and follow from that seed."""

    @abstractmethod
    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        """Start a new episode in the copies where `restart` [B] is true, and step the others.

        `actions` has one array per group, [B, N, *shape], with values from that group's action space. For a Tuple or
        Dict space it has a tuple or dict of such arrays.
        """

    def rest(self, copies: np.ndarray) -> None:  # noqa: B027
        """Nobody reads the rows of these `copies` [B] until the next `reset`, so a slow env may leave them blank."""

    def as_made(self, copy: int) -> object:
        """The object that the user's factory returned, or None if this process has none for the copy."""
        return None

    def as_reported(self, copy: int) -> tuple[dict, dict] | None:
        """The latest observations and infos of the agents that act next, if the env gave them as dicts."""
        return None

    def as_observed(self, copy: int) -> Mapping[AgentId, Observation]:
        """The latest observation of each agent that is alive, if the env gave them as a dict."""
        return {}

    def own_ids(self, copy: int) -> Mapping[AgentId, AgentId]:
        """By slot, the env's own id of each agent that came with a fresh one."""
        return {}

    def metrics(self) -> Mapping[str, np.ndarray]:
        """The env's own measures of the latest step, each [B] or [B, agents], with NaN where there is none."""
        return {}

    def render(self, copy: int) -> np.ndarray | None:
        """A picture [height, width, 3] of one copy, in uint8, or None if the env has none."""
        return None

    def describe(self, copy: int, agent: AgentId) -> tuple[str, dict[int, str]] | None:
        """For a person who plays: what the agent may know, as text, and the names of its moves. Or None."""
        return None

    def close(self) -> None:  # noqa: B027
        """Release what the copies hold."""


class TensorEnv(BatchedEnv):
    """A batched env on torch tensors, made as `YourEnv(B, device=device, **env_kwargs)`.

    `out`, `restart`, the actions (int64 or float32) and its metrics are tensors on `device`. On a GPU, the learner
    steps it itself. Workers and evaluators make it on their CPU.
    """

    takes_numpy = False  # whether, given `device=None`, it is a plain BatchedEnv, so that workers need no torch
    quickest_on: ClassVar[Literal["cpu", "gpu if many", "gpu"]] = "gpu"  # decides `rollouts=auto`

    @abstractmethod
    def step(self, actions: Sequence[Array], restart: Array, out: Step) -> None:
        """As in `BatchedEnv`. Choose between a fresh and a stepped copy with `torch.where`, not with `if`."""

    def metrics(self) -> Mapping[str, Array]:
        return {}
