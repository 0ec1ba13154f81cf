"""Agents in slots: fixed ones for ids that are not known in advance, and what goes into one."""

import re
from collections.abc import Callable, Sequence

import numpy as np

from marl_ray.data.spec import AgentId, Group
from marl_ray.data.status import Status
from marl_ray.data.trajectory import GroupStep
from marl_ray.envs.api import Info, Observation
from marl_ray.envs.grouping import UUID
from marl_ray.envs.masking import MaskReader
from marl_ray.envs.observations import read_observation, split_mask
from marl_ray.support.errors import InputError


def kind_of(agent: AgentId) -> str:
    """The words that an id starts with: `car` of `car_17`, `car17` and `car-9f3a`. Numbers and UUIDs have none."""
    name = re.sub(UUID, "0", str(agent))
    found = re.match(r"[A-Za-z]+(?:[_-][A-Za-z]+(?=[_-]))*", name)
    return "agent" if not found or re.fullmatch(r"(?=.*\d)[0-9a-fA-F-]{6,}", name) else found[0]


def is_of_kind(agent: AgentId, group: Group) -> bool:
    return kind_of(agent) in (group.name, kind_of(f"{group.name}_0"))


class Seats:
    def __init__(self, groups: Sequence[Group]) -> None:
        self._groups = groups
        self.slots: dict[AgentId, AgentId] = {}  # of each agent that has one

    def groups_for(self, agent: AgentId, fits: Callable[[Group], bool]) -> list[Group]:
        """The group that lists it, or else those of its kind, or else any whose spaces fit."""
        if listing := [group for group in self._groups if agent in group.agents and fits(group)]:
            return listing
        fitting = list(filter(fits, self._groups))
        return [group for group in fitting if is_of_kind(agent, group)] or fitting[:1]

    def take(self, agent: AgentId, groups: Sequence[Group]) -> AgentId | None:
        """Its own slot if that is free, or else the first free one. None if there is none."""
        taken = set(self.slots.values())
        free = [slot for group in groups for slot in group.agents if slot not in taken]
        if free:
            self.slots[agent] = agent if agent in free else free[0]
        return self.slots.get(agent)


def fill_seat(
    group: Group, masks: MaskReader, step: GroupStep, at: tuple[int, int], observation: Observation, info: Info
) -> None:
    """Write what an agent is shown into its env's row and its slot, as one that must act."""
    try:
        observation, given = split_mask(observation, info)
        arrays, mask = read_observation(group, observation), masks.read(given)
    except ValueError as error:
        raise InputError(f"the observation of {group.agents[at[1]]!r} has {error}.") from None
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise InputError(f"the observation of {group.agents[at[1]]!r} has NaN or an infinity.")
        step.observations[name][at] = array
    step.status[at] = Status.ACTIVE.value
    if mask is not None and step.masks is not None:
        step.masks[at] = mask
