"""Those who can take a seat: a trained run, random play, or a user's controller."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import NamedTuple

import numpy as np

from marl_ray.config.players import MCTS, RANDOM
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.spec import Spec
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.models.actor import MakeModel
from marl_ray.models.restoring import resized, restore_policy
from marl_ray.rollout.controllers import Controllers
from marl_ray.rollout.lookahead import Lookahead, judges_positions
from marl_ray.rollout.mapping import Player
from marl_ray.rollout.mcts import searcher
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import blaming, find_member, portable


class Entrant(NamedTuple):
    """A player as plain data, which can go to a node that does not see the run's folder."""

    name: str
    checkpoint: Checkpoint | None = None

    def player(
        self, spec: Spec, seed: int, model: MakeModel | str | None = None, sample: bool | None = None, search: int = 0
    ) -> Player:
        """By default, a run plays as it did for its score. One that can, looks ahead at `search` positions a move."""
        if (checkpoint := self.checkpoint) is not None:
            checkpoint = resized(checkpoint, spec)
            policy = restore_policy(checkpoint, model, own_way=sample is None)
            sample = checkpoint.samples if sample is None else sample
            if search and judges_positions(checkpoint):
                rng = np.random.default_rng(seed) if sample else None
                return Player(Controllers(spec, Lookahead(checkpoint, policy, search).as_controller(rng), self.name))
            alike = [it.agents for it in checkpoint.spec.groups] == [it.agents for it in spec.groups]
            return Player(policy, policy.make_generator(seed) if sample else None, None if alike else checkpoint.spec)
        if self.name == RANDOM:
            return Player(RandomPolicy(spec, seed))
        if mcts := MCTS.fullmatch(self.name):
            return Player(Controllers(spec, searcher(spec, int(mcts[1]), seed), self.name))
        with blaming(f"could not load {portable(self.name)}"):
            return Player(Controllers(spec, find_member(self.name), portable(self.name)))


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


def ready_to_send(entrant: Entrant, spec: Spec, model: str | None) -> Entrant:
    """It has been tried once, and has no more of a checkpoint than acting needs."""
    check_entrant(entrant, spec, "this env")
    entrant.player(spec, 0, model)
    if checkpoint := entrant.checkpoint:
        lean = replace(checkpoint, snapshot=replace(checkpoint.snapshot, learner={}), ladder={})
        return entrant._replace(checkpoint=lean)
    return entrant


def by_short_name(entrants: Sequence[Entrant], taken: Sequence[str] = ()) -> dict[str, Entrant]:
    """By the names that they have in metrics."""
    found: dict[str, Entrant] = {}
    for number, entrant in enumerate(entrants, 1):
        own = entrant.name if MCTS.fullmatch(entrant.name) else PurePath(portable(entrant.name).rpartition(":")[2]).name
        name = re.sub(r"\W", "_", own)
        found[f"{name}_{number}" if name in (*found, *taken) else name] = entrant
    return found
