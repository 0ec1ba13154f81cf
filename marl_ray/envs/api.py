"""PettingZoo's parallel API, which every env that is made one copy at a time is given."""

from collections.abc import Callable
from typing import Any, Protocol

from gymnasium import spaces

from marl_ray.data.spec import AgentId

Foreign = Any  # another library's object, which is known only by the attributes that are asked of it
Observation = Any  # these three are as the env has them
Action = Any
Info = Any
Factory = Callable[..., Foreign]


class ParallelApi(Protocol):
    possible_agents: list[AgentId]
    agents: list[AgentId]

    def observation_space(self, agent: AgentId) -> spaces.Space: ...

    def action_space(self, agent: AgentId) -> spaces.Space: ...

    def reset(self, seed: int | None = None) -> tuple[dict, dict]: ...

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]: ...

    def state(self) -> Observation: ...

    def render(self) -> object: ...
