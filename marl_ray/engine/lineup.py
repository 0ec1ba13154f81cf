"""Who plays each seat of each env. Workers, evaluations and tournaments all act through it. It imports no torch."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np

from marl_ray.data.spec import Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import Choice, Step, map_arrays, rows
from marl_ray.engine.controllers import Controllers
from marl_ray.envs.adapters.regrouped import regroup
from marl_ray.envs.base import BatchedEnv


class Acting(Protocol):
    """A policy for every group."""

    def blank_memory(self, envs: int) -> list[np.ndarray]: ...
    def act(self, step: Step, memory: Sequence[np.ndarray], generator: Any) -> list[Choice]: ...


@dataclass(frozen=True, eq=False)
class Guest:
    """A policy that takes some seats from the host."""

    policy: Acting | Controllers
    generator: Any = None  # without one, a trained policy is greedy
    spec: Spec | None = None  # if it groups the agents in another way than the env does

    def needs_order(self, spec: Spec) -> bool:
        """Whether it should play one episode at a time. A function is trusted with the batch of a batched env."""
        return isinstance(self.policy, Controllers) and not (spec.native and self.policy.is_function)


class Lineup:
    """The host acts in every seat, and where a guest sits, the env gets the guest's action instead."""

    def __init__(self, spec: Spec, envs: int, host: Acting, generator: Any, env: BatchedEnv | None = None) -> None:
        self._spec, self._host, self._generator, self._env = spec, host, generator, env
        self.memory = host.blank_memory(envs)  # the host's, entering the next row
        self.hosted = np.ones((envs, len(spec.agents)), bool)  # the seats that no guest has
        self._guests: dict[Guest, tuple[np.ndarray, list[np.ndarray]]] = {}  # each one's seats and memory

    def seat(self, guest: Guest, envs: np.ndarray | slice, seats: np.ndarray) -> None:
        """From the start of an episode, with a blank memory. `seats` [agents] is true for those that it takes."""
        count = len(self.hosted)
        if isinstance(guest.policy, Controllers):
            guest.policy.begin(self._env, np.arange(count)[envs])
        if guest not in self._guests:
            blank = [] if isinstance(guest.policy, Controllers) else guest.policy.blank_memory(count)
            self._guests[guest] = np.zeros_like(self.hosted), blank
        taken, memory = self._guests[guest]
        taken[envs] = seats
        self.hosted[envs] &= ~seats
        for own in memory:
            own[envs] = 0

    def clear(self, envs: np.ndarray) -> None:
        """Give all the seats of these envs back to the host."""
        self.hosted[envs] = True
        for taken, _ in self._guests.values():
            taken[envs] = False
        self._guests = {guest: place for guest, place in self._guests.items() if place[0].any()}

    def act(self, row: Step) -> list[Choice]:
        """The host's choices, in which only `env_actions` show the guests'."""
        choices = self._host.act(row, self.memory, self._generator)
        self.memory = [choice.memory for choice in choices]
        if not self._guests:
            return choices
        choices = [choice._replace(env_actions=map_arrays(np.array, choice.env_actions)) for choice in choices]
        waiting = np.concatenate([group.status for group in row.groups], -1) == Status.WAITING.value
        for guest, (taken, memory) in self._guests.items():
            if len(envs := np.flatnonzero((taken & ~waiting).any(1))):
                actions = self._ask(guest, rows(row, envs), taken[envs], memory, envs)
                for choice, theirs, where in zip(choices, actions, self._spec.slices, strict=True):
                    map_arrays(partial(_put, envs, taken[envs, where]), choice.env_actions, theirs)
        return choices

    def _ask(self, guest: Guest, row: Step, taken: np.ndarray, memory: list[np.ndarray], envs: np.ndarray) -> Any:
        """Each group's actions in `row`, which is a copy of those envs' rows."""
        if isinstance(guest.policy, Controllers):
            return guest.policy.act(row, taken, envs)
        if guest.spec:
            row = row._replace(groups=regroup(row.groups, self._spec, guest.spec))
        choices = guest.policy.act(row, [own[envs] for own in memory], guest.generator)
        for own, choice in zip(memory, choices, strict=True):
            own[envs] = choice.memory
        actions = [choice.env_actions for choice in choices]
        return regroup(actions, guest.spec, self._spec) if guest.spec else actions


def _put(envs: np.ndarray, seats: np.ndarray, into: np.ndarray, values: np.ndarray) -> None:
    among, slots = seats.nonzero()
    into[envs[among], slots] = values[among, slots]
