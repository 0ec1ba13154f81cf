"""A position of a PettingZoo AEC env, whose moves are tried in deep copies."""

from copy import deepcopy
from typing import Self

from gymnasium.utils import EzPickle

from marl_ray.envs.adapters.masks import find_masks
from marl_ray.envs.adapters.shim import layers
from marl_ray.envs.api import Foreign, Info, Observation
from marl_ray.envs.observations import MASK


class TurnsPosition:
    """Of a PettingZoo AEC env, which it never steps."""

    def __init__(self, env: Foreign) -> None:
        over = not env.agents or any(env.terminations.values()) or any(env.truncations.values())
        self._env, self.mover, self.rewards = env, None if over else env.agent_selection, env.rewards

    def shown(self) -> tuple[Observation, Info]:
        assert self.mover is not None
        info, ask = self._env.infos.get(self.mover) or {}, find_masks(self._env)
        return self._env.observe(self.mover), {MASK: ask([self.mover]).get(self.mover), **info} if ask else info

    def after(self, action: int) -> Self:
        (env := _copied(self._env)).step(action)
        return type(self)(env)


def _copied(env: Foreign) -> Foreign:
    """An EzPickle env, as PettingZoo's own are, would be copied as a new game. Spaces are slow to copy, and fixed."""
    fixed = (space(agent) for agent in env.possible_agents for space in (env.observation_space, env.action_space))
    remade = [it for it in layers(env) if isinstance(it, EzPickle) and not hasattr(type(it), "__deepcopy__")]
    copies = {id(it): it for it in fixed} | {id(it): object.__new__(type(it)) for it in remade}
    for layer in remade:
        vars(copies[id(layer)]).update(deepcopy(vars(layer), copies))
    return deepcopy(env, copies)
