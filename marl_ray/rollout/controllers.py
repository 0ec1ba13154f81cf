"""A user's controller in some seats: a function, or an object that may have state."""

import inspect
import reprlib
from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.spaces import assemble, parts
from marl_ray.data.spec import AgentId, Group, Spec
from marl_ray.data.status import acts, alive
from marl_ray.data.trajectory import Step
from marl_ray.envs.api import Action
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.observations import MASK, as_observed
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import blaming

Seen = dict[AgentId, tuple[Any, np.ndarray | None]]  # the observation and the mask of each agent that must act


class Controllers:
    """One for each copy of the env, which is reset before each of its episodes.

    One with a method `act(observations, infos)` chooses for all its agents at once. Another is called as
    `(observation, mask)` for each. Unless that takes `agent` too, it cannot tell them apart, and each has its own.
    """

    def __init__(self, spec: Spec, given: Any, name: str) -> None:
        self._spec, self._given, self._name = spec, given, name
        self._in_dicts = callable(getattr(given, "act", None))
        self._told = not self._in_dicts and "agent" in _parameters(given.__call__ if inspect.isclass(given) else given)
        self.is_function = inspect.isfunction(given)
        self._takes_env = inspect.isclass(given) and "env" in _parameters(given)
        self._env: BatchedEnv | None = None
        self._envs: dict[tuple[int, AgentId | None], object] = {}
        self._made: dict[tuple[int, AgentId | None], Any] = {}
        self._under_way: set[tuple[int, AgentId | None]] = set()

    def begin(self, env: BatchedEnv | None, copies: np.ndarray) -> None:
        """Episodes start in these copies."""
        if env is not self._env:
            self._env, self._made = env, {}
        starting = set(copies.tolist())
        self._under_way = {key for key in self._under_way if key[0] not in starting}

    def act(self, row: Step, taken: np.ndarray, copies: np.ndarray) -> list[Any]:
        """Each group's actions, in the seats [B, agents] that it has. `row` has the rows of `copies`."""
        spec = self._spec
        arrays = [
            [np.zeros((*step.status.shape, *part.shape), part.dtype) for _, part in parts(group.action_space)]
            for group, step in zip(spec.groups, row.groups, strict=True)
        ]
        for at, copy in enumerate(copies.tolist()):
            seen = self._seen(row, at, taken[at])
            for agent, action in (self._choose(copy, seen) if seen else {}).items():
                index, slot = spec.places[agent]
                with blaming(f"{self._name} chose {reprlib.repr(action)} for {agent!r}"):
                    legal = _store(spec.groups[index], action, seen[agent][1], arrays[index], (at, slot))
                if not legal:
                    raise InputError(
                        f"{self._name} chose {reprlib.repr(action)} for {agent!r}, which is not a legal action of "
                        f"{spec.groups[index].action_space} there."
                    )
        if (ended := ~alive(row.status)).any():
            self.begin(self._env, copies[ended])
        return [assemble(group.action_space, iter(own)) for group, own in zip(spec.groups, arrays, strict=True)]

    def _seen(self, row: Step, at: int, taken: np.ndarray) -> Seen:
        found: Seen = {}
        for group, step, where in zip(self._spec.groups, row.groups, self._spec.slices, strict=True):
            for slot in np.flatnonzero(acts(step.status[at]) & taken[where]):
                observation = as_observed(group, {name: it[at, slot] for name, it in step.observations.items()})
                found[group.agents[slot]] = observation, None if step.masks is None else step.masks[at, slot].copy()
        return found

    def _choose(self, copy: int, seen: Seen) -> dict[AgentId, Action]:
        if self._in_dicts:
            return self._choose_together(copy, seen)
        chosen = {}
        for agent, shown in seen.items():
            controller = self._controller(copy, None if self._told else agent)
            with blaming(f"{self._name} could not choose an action for {agent!r}"):
                chosen[agent] = controller(*shown, agent=agent) if self._told else controller(*shown)
        return chosen

    def _choose_together(self, copy: int, seen: Seen) -> dict[AgentId, Action]:
        assert self._env is not None
        observations, infos = self._env.as_reported(copy) or _as_dicts(seen)
        ids = self._env.own_ids(copy)
        names = {agent: ids.get(agent, agent) for agent in seen}
        controller = self._controller(copy, None)
        with blaming(f"{self._name} could not choose its actions"):
            chosen = controller.act(*({names[agent]: it[agent] for agent in seen} for it in (observations, infos)))
        for name in names.values():
            if not isinstance(chosen, Mapping) or name not in chosen:
                raise InputError(f"{self._name}.act returned {reprlib.repr(chosen)}, with no action for {name!r}.")
        return {agent: chosen[name] for agent, name in names.items()}

    def _controller(self, copy: int, agent: AgentId | None) -> Any:
        key = copy, agent
        if key not in self._under_way and self._takes_env and self._env:
            made = self._env.as_made(copy)
            if self._envs.get(key) is not made:  # its process has been replaced
                self._made.pop(key, None)
            self._envs[key] = made
        if key not in self._made:
            with blaming(f"could not make a {self._name} for each copy of the env"):
                self._made[key] = self._construct(copy) if inspect.isclass(self._given) else deepcopy(self._given)
        controller = self._made[key]
        if key not in self._under_way:
            self._under_way.add(key)
            if reset := getattr(getattr(controller, "__self__", controller), "reset", None):
                with blaming(f"could not reset {self._name}"):
                    reset()
        return controller

    def _construct(self, copy: int) -> Any:
        wanted = _parameters(self._given).get("env")
        if wanted is None:
            return self._given()
        env = self._env and self._env.as_made(copy)
        if env is None and wanted.default is wanted.empty:
            raise InputError(
                f"{self._name} takes the env, but a batched env has no object for one copy. Leave that "
                "parameter out, or give it a default."
            )
        return self._given() if env is None else self._given(env)


def _parameters(function: Any) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def _as_dicts(seen: Seen) -> tuple[dict, dict]:
    infos = {agent: {} if mask is None else {MASK: mask.astype(np.int8)} for agent, (_, mask) in seen.items()}
    return {agent: observation for agent, (observation, _) in seen.items()}, infos


def _store(
    group: Group, action: Action, mask: np.ndarray | None, arrays: list[np.ndarray], at: tuple[int, int]
) -> bool:
    """Put an action into the array of each of its parts. Returns whether it is legal."""
    for array, (path, part) in zip(arrays, parts(group.action_space), strict=True):
        value = action
        for key in path:
            value = value[key]
        array[at] = value
        if not (np.allclose(stored := array[*at, ...], value) and part.contains(stored)):
            return False
    space = group.action_space
    return mask is None or not isinstance(space, spaces.Discrete) or bool(mask[arrays[0][at] - space.start])
