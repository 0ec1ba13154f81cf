"""Positions of a game in turns, from which moves can be tried without touching the game."""

from collections.abc import Mapping
from copy import deepcopy
from typing import Protocol, Self

from gymnasium.utils import EzPickle
from pettingzoo import AECEnv

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.masks import find_masks
from marl_ray.envs.adapters.shim import layers
from marl_ray.envs.api import Foreign, Info, Observation
from marl_ray.envs.observations import MASK


class Position(Protocol):
    mover: AgentId | None  # None once the game is over
    rewards: Mapping[AgentId, float]  # of the move that led here

    def shown(self) -> tuple[Observation, Info]:
        """To the mover."""

    def after(self, action: int) -> Self: ...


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


def position_in(env: Foreign) -> Position | None:
    """Of a PettingZoo AEC env, an OpenSpiel state, or what a controller gets of a spiel: game. Otherwise None."""
    if isinstance(env, AECEnv):
        return TurnsPosition(env)
    state = getattr(env, "state", env)
    if not hasattr(state, "is_chance_node"):
        return None
    from marl_ray.envs.adapters.spiel import spiel_position

    return spiel_position(state)


def _copied(env: Foreign) -> Foreign:
    """An EzPickle env, as PettingZoo's own are, would be copied as a new game. Spaces are slow to copy, and fixed."""
    fixed = (space(agent) for agent in env.possible_agents for space in (env.observation_space, env.action_space))
    remade = [it for it in layers(env) if isinstance(it, EzPickle) and not hasattr(type(it), "__deepcopy__")]
    copies = {id(it): it for it in fixed} | {id(it): object.__new__(type(it)) for it in remade}
    for layer in remade:
        vars(copies[id(layer)]).update(deepcopy(vars(layer), copies))
    return deepcopy(env, copies)
