"""Positions of a game in turns, from which moves can be tried without touching the game."""

from collections.abc import Mapping
from typing import Protocol, Self

from marl_ray.data.spec import AgentId
from marl_ray.envs.api import Foreign, Info, Observation


class Position(Protocol):
    mover: AgentId | None  # None once the game is over
    rewards: Mapping[AgentId, float]  # of the move that led here

    def shown(self) -> tuple[Observation, Info]:
        """To the mover."""

    def after(self, action: int) -> Self: ...


def position_in(env: Foreign) -> Position | None:
    """Of a PettingZoo AEC env, an OpenSpiel state, or what a controller gets of a spiel: game. Otherwise None."""
    from pettingzoo import AECEnv  # a loaded policy needs it only to look ahead

    from marl_ray.envs.adapters.turns_position import TurnsPosition

    if isinstance(env, AECEnv):
        return TurnsPosition(env)
    state = getattr(env, "state", env)
    if not hasattr(state, "is_chance_node"):
        return None
    from marl_ray.envs.adapters.spiel import spiel_position

    return spiel_position(state)
