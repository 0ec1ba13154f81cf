"""Which policy plays each seat of each env. It imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from marl_ray.data.spec import Spec
from marl_ray.data.status import Array, Status
from marl_ray.data.trajectory import Arrays, Choice, Step, map_arrays, rows
from marl_ray.envs.adapters.regrouped import regroup
from marl_ray.envs.base import BatchedEnv
from marl_ray.rollout.controllers import Controllers

Rng = Any  # whatever a policy's own `make_generator` gives


class Acting(Protocol):
    """A policy for every group."""

    def blank_memory(self, envs: int) -> list[Array]: ...

    def make_generator(self, seed: int) -> Rng: ...

    def act(self, step: Step, memory: Sequence[Array], generator: Rng) -> list[Choice]: ...


class Trained(Acting, Protocol):
    def load_weights(self, weights: Arrays) -> None: ...


@dataclass(frozen=True, eq=False)
class Player:
    """A policy that takes some seats from the main policy."""

    policy: Acting | Controllers
    generator: Rng = None  # without one, a trained policy is greedy
    spec: Spec | None = None  # if it groups the agents in another way than the env does
    in_step: bool = False  # whether it acts in every row of every env, so that its draws do not depend on the play

    def needs_order(self, spec: Spec) -> bool:
        """Whether it should play one episode at a time. A function is trusted with the batch of a batched env."""
        return isinstance(self.policy, Controllers) and not (spec.native and self.policy.is_function)


class PolicyMapping:
    """The main policy acts in every seat, and where a player sits, the env gets the player's action instead."""

    def __init__(self, spec: Spec, envs: int, main: Acting, generator: Rng, env: BatchedEnv | None = None) -> None:
        self._spec, self._main, self._generator, self._env = spec, main, generator, env
        self.memory = main.blank_memory(envs)  # the main policy's, entering the next row
        self.own = np.ones((envs, len(spec.agents)), bool)  # the seats that no player has
        self._players: dict[Player, tuple[np.ndarray, list[np.ndarray]]] = {}  # each one's seats and memory

    def seat(self, player: Player, envs: np.ndarray | slice, seats: np.ndarray) -> None:
        """From the start of an episode, with a blank memory. `seats` [agents] is true for those that it takes."""
        count = len(self.own)
        if isinstance(player.policy, Controllers):
            player.policy.begin(self._env, np.arange(count)[envs])
        if player not in self._players:
            blank = [] if isinstance(player.policy, Controllers) else player.policy.blank_memory(count)
            self._players[player] = np.zeros_like(self.own), blank
        taken, memory = self._players[player]
        taken[envs] = seats
        self.own[envs] &= ~seats
        for own in memory:
            own[envs] = 0

    def clear(self, envs: np.ndarray) -> None:
        """Give all the seats of these envs back to the main policy."""
        self.own[envs] = True
        for taken, _ in self._players.values():
            taken[envs] = False
        self._players = {player: place for player, place in self._players.items() if place[0].any()}

    def act(self, row: Step) -> list[Choice]:
        """The main policy's choices, in which only `env_actions` show the players'."""
        choices = self._main.act(row, self.memory, self._generator)
        self.memory = [choice.memory for choice in choices]
        if not self._players:
            return choices
        choices = [choice._replace(env_actions=map_arrays(np.array, choice.env_actions)) for choice in choices]
        waiting = np.concatenate([group.status for group in row.groups], -1) == Status.WAITING.value
        for player, (taken, memory) in self._players.items():
            if len(envs := np.flatnonzero((taken & ~waiting).any(1) | player.in_step)):
                actions = self._ask(player, rows(row, envs), taken[envs], memory, envs)
                for choice, theirs, where in zip(choices, actions, self._spec.slices, strict=True):
                    map_arrays(partial(_put, envs, taken[envs, where]), choice.env_actions, theirs)
        return choices

    def _ask(
        self, player: Player, row: Step, taken: np.ndarray, memory: list[np.ndarray], envs: np.ndarray
    ) -> Sequence[Array]:
        """Each group's actions in `row`, which is a copy of those envs' rows."""
        if isinstance(player.policy, Controllers):
            return player.policy.act(row, taken, envs)
        if player.spec:
            row = row._replace(groups=regroup(row.groups, self._spec, player.spec))
        choices = player.policy.act(row, [own[envs] for own in memory], player.generator)
        for own, choice in zip(memory, choices, strict=True):
            own[envs] = choice.memory
        actions = [choice.env_actions for choice in choices]
        return regroup(actions, player.spec, self._spec) if player.spec else actions


def _put(envs: np.ndarray, seats: np.ndarray, into: np.ndarray, values: np.ndarray) -> None:
    among, slots = seats.nonzero()
    into[envs[among], slots] = values[among, slots]
