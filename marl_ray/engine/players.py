"""Those who can take a seat: a trained run, random play, or a user's function."""

import inspect
import reprlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from gymnasium import spaces

from marl_ray.config.self_play import RANDOM, is_function
from marl_ray.data.spaces import assemble, parts
from marl_ray.data.spec import AgentId, Group, Spec
from marl_ray.data.status import acts
from marl_ray.data.trajectory import Choice, GroupStep, Step
from marl_ray.engine.lineup import Guest
from marl_ray.engine.random_play import RandomPlayer
from marl_ray.envs.observations import as_observed
from marl_ray.nets.actor import MakeModel
from marl_ray.policy import resized, restore_policy
from marl_ray.runs.checkpoints import Checkpoint
from marl_ray.runs.folder import find_checkpoint
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import blaming, find_member, portable

Chooser = Callable[[AgentId, Any, np.ndarray | None], Any]  # from an agent, its observation and its mask to an action


class Player(Protocol):
    """Acts for one group."""

    memory_size: int

    def act(self, step: GroupStep, memory: np.ndarray, generator: torch.Generator | None) -> Choice: ...


class Players:
    """One for each group, as a policy."""

    def __init__(self, spec: Spec, players: Sequence[Player]) -> None:
        self._spec, self._players = spec, players

    def blank_memory(self, envs: int) -> list[np.ndarray]:
        pairs = zip(self._spec.groups, self._players, strict=True)
        return [np.zeros((envs, len(group.agents), player.memory_size), np.float32) for group, player in pairs]

    def act(self, step: Step, memory: Sequence[np.ndarray], generator: torch.Generator | None) -> list[Choice]:
        return [who.act(row, own, generator) for who, row, own in zip(self._players, step.groups, memory, strict=True)]


def random_players(spec: Spec, seed: int) -> Players:
    return Players(spec, [RandomPlayer(group, seed) for group in spec.groups])


class FunctionPlayer:
    """Asks `choose` for each move, and refuses one that is not legal."""

    memory_size = 0

    def __init__(self, group: Group, choose: Chooser, name: str) -> None:
        self._group, self._choose, self._name = group, choose, name
        self._parts = list(parts(group.action_space))

    def act(self, step: GroupStep, memory: np.ndarray, generator: torch.Generator | None) -> Choice:
        group, shape = self._group, step.status.shape
        arrays = [np.zeros((*shape, *part.shape), part.dtype) for _, part in self._parts]
        for copy, slot in np.argwhere(acts(step.status)):
            mask = None if step.masks is None else step.masks[copy, slot].copy()
            observation = as_observed(group, {name: it[copy, slot] for name, it in step.observations.items()})
            with blaming(f"{self._name} could not choose an action for {group.agents[slot]!r}"):
                action = self._choose(group.agents[slot], observation, mask)
                for array, (path, part) in zip(arrays, self._parts, strict=True):
                    value = action
                    for key in path:
                        value = value[key]
                    array[copy, slot] = value
                    if not self._legal(part, value, array[copy, slot, ...], mask):
                        raise InputError(
                            f"{self._name} chose {reprlib.repr(action)} for {group.agents[slot]!r}, which is not a "
                            f"legal action of {group.action_space} there."
                        )
        return Choice(assemble(group.action_space, iter(arrays)), arrays[0], np.zeros(shape), memory, {})

    def _legal(self, part: spaces.Space, value: Any, stored: np.ndarray, mask: np.ndarray | None) -> bool:
        if not (np.allclose(stored, value) and part.contains(stored)):
            return False
        space = self._group.action_space
        return mask is None or not isinstance(space, spaces.Discrete) or bool(mask[stored - space.start])


def function_guest(spec: Spec, choose: Chooser, name: str) -> Guest:
    return Guest(Players(spec, [FunctionPlayer(group, choose, name) for group in spec.groups]), only_own=True)


class Entrant(NamedTuple):
    """A player as plain data, which can go to a node that does not see the run's folder."""

    name: str
    checkpoint: Checkpoint | None = None

    def guest(self, spec: Spec, seed: int, model: MakeModel | str | None = None, sample: bool | None = None) -> Guest:
        """By default, a run plays as it did for its score."""
        if (checkpoint := self.checkpoint) is not None:
            checkpoint = resized(checkpoint, spec)
            sample = checkpoint.samples if sample is None else sample
            alike = [it.agents for it in checkpoint.spec.groups] == [it.agents for it in spec.groups]
            generator = torch.Generator().manual_seed(seed) if sample else None
            return Guest(restore_policy(checkpoint, model), generator, None if alike else checkpoint.spec)
        if self.name == RANDOM:
            return Guest(random_players(spec, seed))
        with blaming(f"could not load {portable(self.name)}"):
            function = find_member(self.name)
            told = "agent" in inspect.signature(function).parameters

        def choose(agent: AgentId, observation: Any, mask: np.ndarray | None) -> Any:
            return function(observation, mask, agent=agent) if told else function(observation, mask)

        return function_guest(spec, choose, portable(self.name))


def find_entrant(name: str, best: bool = False) -> Entrant:
    """`random`, a function as file.py:name or module:name, or a run or a checkpoint."""
    if name.lower() == RANDOM:
        return Entrant(RANDOM)
    return Entrant(name) if is_function(name) else Entrant(name, find_checkpoint(name, best))


def check_entrant(entrant: Entrant, spec: Spec, where: str) -> None:
    """A run may have grouped the same agents in another way."""
    if entrant.checkpoint is None:
        return
    theirs, home = (
        resized(entrant.checkpoint, spec).spec,
        {agent: group for group in spec.groups for agent in group.agents},
    )
    if set(theirs.agents) == set(spec.agents):
        spec = replace(spec, groups=tuple(replace(home[it.agents[0]], agents=it.agents) for it in theirs.groups))
    if misfit := theirs.misfit(spec):
        raise InputError(f"{entrant.name} cannot play {where}: {misfit}.")


def fixed_opponents(names: Sequence[str], spec: Spec, model: str | None) -> tuple[Entrant, ...]:
    """Those of `self_play.opponents`, each tried once, and with no more of a checkpoint than acting needs."""
    found = []
    for entrant in map(find_entrant, names):
        check_entrant(entrant, spec, "this env")
        entrant.guest(spec, 0, model)
        if checkpoint := entrant.checkpoint:
            lean = replace(checkpoint, snapshot=replace(checkpoint.snapshot, learner={}), ladder={})
            entrant = entrant._replace(checkpoint=lean)
        found.append(entrant)
    return tuple(found)
