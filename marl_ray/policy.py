"""`load_policy`: a trained team that plays from PettingZoo's dicts."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import torch

from marl_ray.config.schema import Config
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.sets import DEFAULT_MAX_ENTITIES
from marl_ray.data.spec import AgentId, Group
from marl_ray.data.status import Status
from marl_ray.data.trajectory import Step, blank_step
from marl_ray.envs.api import Action, Foreign, Info, Observation
from marl_ray.envs.grouping import stem_of
from marl_ray.envs.masking import MaskReader
from marl_ray.envs.observations import pick_action, read_observation, split_mask
from marl_ray.envs.seats import Seats, fill_seat
from marl_ray.models.actor import MakeModel
from marl_ray.models.restoring import restore_policy, why_one_size
from marl_ray.rollout.lookahead import Lookahead, judges_positions
from marl_ray.runs.folder import find_checkpoint
from marl_ray.support.errors import InputError, suggest


class TrainedPolicy:
    def __init__(self, checkpoint: Checkpoint, seed: int | None = None, model: MakeModel | str | None = None) -> None:
        self._checkpoint, self._model, self._samples = checkpoint, model, checkpoint.samples
        self._fresh_ids = bool(checkpoint.config.get("max_agents"))
        self._generator = torch.Generator()
        self._generator.manual_seed(self._generator.seed() if seed is None else seed)
        most = checkpoint.config["model"].get("max_entities") or DEFAULT_MAX_ENTITIES
        groups = tuple(replace(it, max_entities=max(it.max_entities, most)) for it in checkpoint.spec.groups)
        self._spec = replace(checkpoint.spec, groups=groups)
        self._policy, self._masks = restore_policy(checkpoint, model), list(map(MaskReader, groups))
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. Call it at the start of each."""
        self._memory, self._seats = self._policy.blank_memory(1), Seats(self._spec.groups)

    def act(
        self,
        observations: Mapping[AgentId, Observation],
        infos: Mapping[AgentId, Info] | None = None,
        explore: bool | None = None,
        env: Foreign = None,
    ) -> dict[AgentId, Action]:
        """An action for each agent in `observations`: the most likely, or a sample if `explore`.

        By default it plays as it did for its score. Give it all that the env returned, with the last observation of
        an agent that has just ended, as in training.

        Action masks are read from the observations or from `infos`. In a turn-based game, an agent that is left out
        is waiting, and keeps its memory. Elsewhere it has left the episode, and comes back with a fresh one.

        A run that has learned a board by self-play is far stronger with `env`, a PettingZoo AEC env or an OpenSpiel
        state, in copies of which it then looks ahead.
        """
        generator = self._generator if (self._samples if explore is None else explore) else None
        if env is not None:
            rng = np.random.default_rng(int(torch.randint(2**62, (), generator=generator))) if generator else None
            shown = {agent: (seen, (infos or {}).get(agent)) for agent, seen in observations.items()}
            return {agent: self._lookahead.act(env, agent, seen, rng) for agent, seen in shown.items()}
        step, places = self._row(observations, infos or {})
        self._policy.play_with(None if explore else self._checkpoint.epsilon)
        choices = self._policy.act(step, self._memory, generator)
        self._memory = [choice.memory for choice in choices]
        return {agent: pick_action(choices[index].env_actions, 0, slot) for agent, (index, slot) in places.items()}

    def probabilities(
        self, observations: Mapping[AgentId, Observation], infos: Mapping[AgentId, Info] | None = None
    ) -> dict[AgentId, np.ndarray]:
        """The chance of each action, if `act` were now to sample. It is 0 where masked, and no memory moves on.

        An action of several choices has an entry for each option of each, as its mask does. Where agents choose in
        turn, as MAT's do, they are those that follow the earlier agents' most likely actions.
        """
        step, places = self._row(observations, infos or {})
        for agent, (index, _) in places.items():
            if not (group := self._spec.groups[index]).choices:
                raise InputError(f"probabilities are of discrete actions, but {agent!r} has {group.action_space}.")
        probs = self._policy.probabilities(step, self._memory)
        return {agent: probs[index][0, slot] for agent, (index, slot) in places.items()}

    @cached_property
    def _lookahead(self) -> Lookahead:
        if not judges_positions(self._checkpoint):
            raise InputError("env is for a run that has learned a board by self-play, and this is none. Leave it out.")
        return Lookahead(self._checkpoint, self._policy)

    def _seat(
        self, observations: Mapping[AgentId, Observation], infos: Mapping[AgentId, Info]
    ) -> dict[AgentId, AgentId]:
        """Each agent's slot. Where those left out may only be waiting, one is given up only when none is free."""
        seats = self._seats
        kept = {
            agent: slot for agent, slot in seats.slots.items() if agent not in observations and self._spec.turn_based
        }
        seats.slots = kept | {agent: seats.slots[agent] for agent in observations if agent in seats.slots}
        for agent in [agent for agent in observations if agent not in seats.slots]:
            groups = (
                seats.groups_for(agent, partial(_reads, observations[agent], infos.get(agent))) or self._spec.groups
            )
            while (slot := seats.take(agent, groups)) is None:
                if (longest := next((it for it in seats.slots if it not in observations), None)) is None:
                    raise InputError(f"there are {len(observations)} agents, which is more than the run's max_agents.")
                del seats.slots[longest]
            for group, memory in zip(self._spec.groups, self._memory, strict=True):
                memory[0, [it == slot for it in group.agents]] = 0
        return {agent: seats.slots[agent] for agent in observations}

    def _row(
        self, observations: Mapping[AgentId, Observation], infos: Mapping[AgentId, Info]
    ) -> tuple[Step, dict[AgentId, tuple[int, int]]]:
        """The row, and the group and slot of each agent that is in `observations`."""
        seats = self._seat(observations, infos) if self._fresh_ids else {agent: agent for agent in observations}
        if unknown := [agent for agent in seats.values() if agent not in self._spec.places]:
            self._admit(unknown)
        spec, places = self._spec, {agent: self._spec.places[seat] for agent, seat in seats.items()}
        row = blank_step(spec, 1)
        steps = tuple(
            step._replace(masks=np.ones((1, len(group.agents), sum(group.choices)), bool))
            for group, step in zip(spec.groups, row.groups, strict=True)
        )
        for step in steps:
            step.status[:] = Status.WAITING if spec.turn_based else Status.ABSENT
        for agent, (index, slot) in places.items():
            fill_seat(
                spec.groups[index], self._masks[index], steps[index], (0, slot), observations[agent], infos.get(agent)
            )
        return row._replace(groups=steps), places

    def _admit(self, agents: Sequence[AgentId]) -> None:
        """Make room for agents that it was not trained with, in the groups that have their names."""
        spec, settings = self._spec, Config.parse(self._checkpoint.config).models
        members = {it.name: list(it.agents) for it in spec.groups}
        for agent in agents:
            group = next((it for it in spec.groups if it.name == stem_of(agent)), None)
            if group is None or why_one_size(settings, group):
                hint = f"{suggest(agent, spec.agents)} {why_one_size(settings, group) if group else ''}".strip()
                raise InputError(f"the policy has no agent {agent!r}. {hint}")
            members[group.name].append(agent)
        larger = spec.with_agents([tuple(it) for it in members.values()])
        self._spec, self._policy = larger, restore_policy(replace(self._checkpoint, spec=larger), self._model)
        before, self._memory = self._memory, self._policy.blank_memory(1)
        for new, old in zip(self._memory, before, strict=True):
            new[:, : old.shape[1]] = old


def _reads(observation: Observation, info: Info, group: Group) -> bool:
    try:
        plain, mask = split_mask(observation, info)
        read_observation(group, plain)
        MaskReader(group).read(mask)
    except ValueError:
        return False
    return True


def load_policy(
    path: str | os.PathLike[str], best: bool = False, seed: int | None = None, model: MakeModel | str | None = None
) -> TrainedPolicy:
    """The policy in a checkpoint, or in a run folder's latest or `best` one. `seed` makes exploration repeatable.

    The checkpoint alone decides how it acts, and nothing that it names is imported. So a run with a model of your own
    needs `model`: its class, or its name as `file.py:Class`.
    """
    return TrainedPolicy(find_checkpoint(path, best), seed, model)
