"""`load_policy`: a trained team that plays from PettingZoo's dicts."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
import torch

from marl_ray.config.schema import Config
from marl_ray.data.spec import AgentId, Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import GroupStep, blank_step
from marl_ray.envs.observations import pick_action, read_observation
from marl_ray.envs.seats import Seats
from marl_ray.nets.actor import MakeModel
from marl_ray.nets.policy import Policy
from marl_ray.nets.state import distinct_state, misfits
from marl_ray.runs.checkpoints import Checkpoint
from marl_ray.runs.folder import find_checkpoint
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.user_code import SCRIPT, blaming, find_member


class TrainedPolicy:
    def __init__(
        self, policy: Policy, spec: Spec, seed: int | None = None, fresh_ids: bool = False, samples: bool = False
    ) -> None:
        self._policy, self._spec, self._fresh_ids, self._samples = policy, spec, fresh_ids, samples
        self._generator = torch.Generator()
        self._generator.manual_seed(self._generator.seed() if seed is None else seed)
        self.reset()

    def reset(self) -> None:
        """Forget the last episode. Call it at the start of each."""
        self._memory, self._seats = self._policy.blank_memory(1), Seats(self._spec.groups)

    def act(
        self,
        observations: Mapping[AgentId, Any],
        infos: Mapping[AgentId, Any] | None = None,
        explore: bool | None = None,
    ) -> dict[AgentId, Any]:
        """An action for each agent in `observations`: the most likely, or a sample if `explore`.

        By default it samples only if it was trained by self-play.

        Action masks are read from the observations or from `infos`. In a turn-based game, an agent that is left out
        is waiting, and keeps its memory. Elsewhere it has left the episode, and comes back with a fresh one.
        """
        generator = self._generator if (self._samples if explore is None else explore) else None
        actions: dict[AgentId, Any] = {}
        for index, step, present in self._rows(observations, infos or {}):
            choice = self._policy.actors[index].act(step, self._memory[index], generator)
            self._memory[index] = choice.memory
            actions |= {agent: pick_action(choice.env_actions, 0, slot) for agent, slot in present.items()}
        return {agent: actions[agent] for agent in observations}

    def probabilities(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any] | None = None
    ) -> dict[AgentId, np.ndarray]:
        """The chance of each action, if `act` were now to sample. It is 0 where masked, and no memory moves on.

        An action of several choices has an entry for each option of each, as its mask does.
        """
        found: dict[AgentId, np.ndarray] = {}
        for index, step, present in self._rows(observations, infos or {}):
            if present and not (group := self._spec.groups[index]).choices:
                raise InputError(
                    f"probabilities are of discrete actions, but {next(iter(present))!r} has {group.action_space}."
                )
            if present:
                chances = self._policy.actors[index].probabilities(step, self._memory[index])
                found |= {agent: chances[0, slot] for agent, slot in present.items()}
        return {agent: found[agent] for agent in observations}

    def _seat(self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]) -> dict[AgentId, AgentId]:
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

    def _rows(
        self, observations: Mapping[AgentId, Any], infos: Mapping[AgentId, Any]
    ) -> Iterator[tuple[int, GroupStep, dict[AgentId, int]]]:
        """Each group's index, its row, and the slot of each agent that is in `observations`."""
        seats = self._seat(observations, infos) if self._fresh_ids else {agent: agent for agent in observations}
        if unknown := [agent for agent in seats.values() if agent not in self._spec.agents]:
            raise InputError(f"the policy has no agent {unknown[0]!r}. {suggest(unknown[0], self._spec.agents)}")
        for index, (group, step) in enumerate(zip(self._spec.groups, blank_step(self._spec, 1).groups, strict=True)):
            step = step._replace(masks=np.ones((1, len(group.agents), sum(group.choices)), bool))
            step.status[:] = Status.WAITING if self._spec.turn_based else Status.ABSENT
            slots = {agent: slot for slot, agent in enumerate(group.agents)}
            present = {agent: slots[seat] for agent, seat in seats.items() if seat in slots}
            for agent, slot in present.items():
                _fill(group, step, slot, observations[agent], infos.get(agent))
            yield index, step, present


def _reads(observation: Any, info: Any, group: Group) -> bool:
    try:
        read_observation(group, observation, info)
    except ValueError:
        return False
    return True


def _fill(group: Group, step: GroupStep, slot: int, observation: Any, info: Any) -> None:
    try:
        arrays, mask = read_observation(group, observation, info)
    except ValueError as error:
        raise InputError(f"the observation of {group.agents[slot]!r} has {error}.") from None
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"the observation of {group.agents[slot]!r} has NaN or an infinity.")
        step.observations[name][0, slot] = array
    step.masks[0, slot], step.status[0, slot] = True if mask is None else mask, Status.ACTIVE  # type: ignore[index]


def restore_policy(checkpoint: Checkpoint, model: MakeModel | str | None = None) -> Policy:
    """`model` is used only if the checkpoint was trained with a user's."""
    config = Config.parse(checkpoint.config)
    if config.model.custom and model is None:
        named = config.model.custom.replace(SCRIPT, "file.py:")
        raise InputError(
            "this run has a model of its own, and a checkpoint is never trusted to name code. If you trust it, give "
            f"--model {named}, or in Python model={named!r} or the class itself."
        )
    # Initialising weights must not disturb the caller's random numbers.
    with blaming(f"could not make the model {model}"), torch.random.fork_rng(devices=[]):
        make = (find_member(model) if isinstance(model, str) else model) if config.model.custom else None
        policy = Policy(checkpoint.spec, config.model, config.rnn, checkpoint.head, make).eval()  # type: ignore[arg-type]
    if found := misfits(distinct_state(policy), checkpoint.snapshot.policy):
        raise InputError(f"the checkpoint does not fit the model: {found}.")
    policy.load_weights(checkpoint.snapshot.policy)
    return policy


def load_policy(
    path: str | os.PathLike[str], best: bool = False, seed: int | None = None, model: MakeModel | str | None = None
) -> TrainedPolicy:
    """The policy in a checkpoint, or in a run folder's latest or `best` one. `seed` makes exploration repeatable.

    The checkpoint alone decides how it acts, and nothing that it names is imported. So a run with a model of your own
    needs `model`: its class, or its name as `file.py:Class`.
    """
    checkpoint = find_checkpoint(path, best)
    fresh_ids = bool(checkpoint.config.get("max_agents"))
    return TrainedPolicy(restore_policy(checkpoint, model), checkpoint.spec, seed, fresh_ids, checkpoint.samples)
