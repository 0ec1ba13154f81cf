"""A person at the terminal, as the player of a seat."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import Step
from marl_ray.envs.api import Observation
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.observations import as_observed
from marl_ray.support.errors import InputError
from marl_ray.support.terminal import say

HUMAN, MARKS = "human", "XO"
tell = partial(say, aside=True)


class Person:
    env: BatchedEnv  # of one copy

    def __init__(self, spec: Spec, agents: list[AgentId]) -> None:
        self._spec, self._agents = spec, agents
        self._spaces: dict[AgentId, Any] = {agent: it.action_space for it in spec.groups for agent in it.agents}
        for agent in agents:
            if not isinstance(self._spaces[agent], spaces.Discrete):
                raise InputError(
                    f"a person can choose one of a list of moves, but {agent!r} has {self._spaces[agent]}."
                )

    def as_function(self) -> Callable[..., int]:
        return lambda observation, mask, agent: self.choose(agent, observation, mask)

    def choose(self, agent: AgentId, observation: Observation, mask: np.ndarray | None) -> int:
        space = self._spaces[agent]
        legal = (np.arange(space.n) if mask is None else np.flatnonzero(mask)) + space.start
        text, names = self.env.describe(0, agent) or (_shown(observation), {})
        tell(f"\n{text}\nmoves: " + ", ".join(f"{it} ({names[it]})" if it in names else str(it) for it in legal))
        moves = {name.lower(): move for move, name in names.items()} | {str(move): int(move) for move in legal}
        while True:
            tell(f"your move as {agent}: ", end="")
            if not (line := sys.stdin.readline()):
                raise InputError("the input ended before the game did.")
            if (typed := line.strip().lower()) in moves:
                return moves[typed]
            tell(f"{typed!r} is not one of the moves. Ctrl-C leaves the game.")

    def see_end(self, row: Step) -> None:
        for group, step in zip(self._spec.groups, row.groups, strict=True):
            for slot, agent in enumerate(group.agents):
                if agent in self._agents and step.status[0, slot] != Status.ABSENT:
                    observation = as_observed(group, {name: it[0, slot] for name, it in step.observations.items()})
                    text, _ = self.env.describe(0, agent) or (_shown(observation), {})
                    tell(f"\n{text}\nthe game is over.")
                    return


def _shown(observation: Observation) -> str:
    """A board where the observation is two planes of pieces, as in PettingZoo's board games. Otherwise its numbers."""
    if np.ndim(observation) == 3 and observation.shape[-1] == 2 and np.isin(observation, (0, 1)).all():
        cells = np.select([observation[..., 0] == 1, observation[..., 1] == 1], list(MARKS), ".")
        return "\n".join([*(" ".join(line) for line in cells), "(X is the first plane of your observation)"])
    return str(observation)
