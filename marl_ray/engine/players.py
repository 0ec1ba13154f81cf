"""Those who can take a seat: a trained run, random play, or a user's controller."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np
import torch

from marl_ray.config.self_play import RANDOM, is_function
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Choice, GroupStep, Step
from marl_ray.engine.controllers import Controllers
from marl_ray.engine.lineup import Guest
from marl_ray.envs.random_play import RandomPlayer
from marl_ray.nets.actor import MakeModel
from marl_ray.policy import resized, restore_policy
from marl_ray.runs.checkpoints import Checkpoint
from marl_ray.runs.folder import find_checkpoint
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import blaming, find_member, portable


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
            return Guest(Controllers(spec, find_member(self.name), portable(self.name)))


def find_entrant(name: str, best: bool = False) -> Entrant:
    """`random`, a controller as file.py:name or module:name, or a run or a checkpoint."""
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
