"""Action masks that an env offers through a method, `action_masks()`, as Stable-Baselines3's envs do."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.shim import layers
from marl_ray.envs.api import Foreign

AskMasks = Callable[[Sequence[AgentId]], Mapping[AgentId, Any]]


def find_masks(env: Foreign) -> AskMasks | None:
    """A function that gives the masks of the agents that act next, or None if the env has no such method."""
    method: Foreign = next(filter(callable, (getattr(layer, "action_masks", None) for layer in layers(env))), None)
    if method is None:
        return None
    parameters = inspect.signature(method).parameters.values()
    if any(it.default is it.empty and it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD) for it in parameters):
        return lambda acting: {agent: method(agent) for agent in acting}

    def ask(acting: Sequence[AgentId]) -> Mapping[AgentId, Any]:
        masks, agents = method(), env.possible_agents
        if isinstance(masks, Mapping) and (len(agents) > 1 or agents[0] in masks):
            return masks
        if len(agents) == 1 or (len(acting) == 1 and not np.ndim(masks[0])):
            return dict.fromkeys(acting, masks)
        if not np.ndim(masks[0]):  # all agents' in one row
            masks = np.array_split(masks, len(agents))
        return dict(zip(agents if len(masks) == len(agents) else acting, masks, strict=False))

    return ask
