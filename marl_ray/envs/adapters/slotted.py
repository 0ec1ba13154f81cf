"""`max_agents`: a parallel env whose agents come with fresh ids, as one with fixed ids."""

from dataclasses import replace
from itertools import count, islice
from typing import Any

from marl_ray.data.spec import AgentId, Group
from marl_ray.envs.adapters.masks import find_masks
from marl_ray.envs.adapters.shim import NOTES, Shim, has_state
from marl_ray.envs.api import Action, Foreign
from marl_ray.envs.grouping import group_agents
from marl_ray.envs.observations import MASK, observed_space
from marl_ray.envs.seats import Seats, is_of_kind, kind_of
from marl_ray.support.errors import EnvBreachError, InputError

FEW_SPARE = 8


class Slotted(Shim):
    """Each kind of agent has `most` slots and some spare ones, because an agent keeps its slot for its last row."""

    def __init__(self, env: Foreign, most: int) -> None:
        self.env, self._most = env, most
        env.reset(seed=0)
        listed = list(getattr(env, "possible_agents", None) or ())
        groups = list(group_agents((agent, *self._spaces_of(agent)) for agent in listed))
        for agent in env.agents:
            known = (is_of_kind(agent, it) and self._fits(agent, it) for it in groups)
            if agent not in listed and not any(known):
                groups.append(Group(kind_of(agent), (), *self._spaces_of(agent)))
        if not groups:
            raise InputError("max_agents needs an agent to go by, but possible_agents and env.agents are both empty.")
        size, names = most + min(most, max(FEW_SPARE, most // 4)), set(map(str, listed))
        for index, group in enumerate(groups):
            unused = (name for number in count() if (name := f"{group.name}_{number}") not in names)
            groups[index] = replace(group, agents=(*group.agents, *islice(unused, max(0, size - len(group.agents)))))
            names.update(map(str, groups[index].agents))
        super().__init__(env, {it: (own.observation_space, own.action_space) for own in groups for it in own.agents})
        self._groups, self._masks, self.turn_based = groups, find_masks(env), getattr(env, "turn_based", False)
        self.state_space = getattr(env, "state_space", None)
        note = f"agents take free slots as they come. Each kind has {size}: {most} for max_agents, and some spare."
        self.metadata[NOTES] = [*self.metadata.get(NOTES, ()), note]
        self.metadata["teams"] = [self._with_slots(team, listed) for team in self.metadata.get("teams", ())]

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        self._seats = Seats(self._groups)
        observations, infos = self.env.reset(seed=seed)
        observations, *_, infos = self._renamed(observations, {}, {}, {}, infos)
        return observations, infos

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]:
        slots = self._seats.slots
        return self._renamed(*self.env.step({agent: actions[slot] for agent, slot in slots.items() if slot in actions}))

    @property
    def own_ids(self) -> dict[AgentId, AgentId]:
        return {slot: agent for agent, slot in self._seats.slots.items()}

    def state(self) -> Any:
        return self.env.state() if has_state(self.env) else None

    def _renamed(
        self, observations: Any, rewards: Any, terminated: Any, truncated: Any, infos: Any
    ) -> tuple[dict, ...]:
        living = [agent for agent in self.env.agents if not terminated.get(agent) and not truncated.get(agent)]
        if len(living) > self._most:
            raise EnvBreachError(f"the env has {len(living)} agents at once, but max_agents is {self._most}. Raise it.")
        for agent in living:
            if agent not in self._seats.slots:
                self._seat(agent)
        waiting, slots = getattr(self.env, "waiting", ()) if self.turn_based else (), self._seats.slots
        if self._masks and (acting := [agent for agent in living if agent not in waiting]):
            masks, infos = self._masks(acting), infos or {}
            infos = {**infos, **{it: {MASK: masks[it], **infos.get(it, {})} for it in acting if it in masks}}
        columns = (observations, rewards, terminated, truncated, infos or {})
        renamed = tuple({slots[it]: value for it, value in column.items() if it in slots} for column in columns)
        self.agents, self.waiting = [slots[it] for it in living], {slots[it] for it in waiting if it in slots}
        self._seats.slots = {agent: slots[agent] for agent in living}
        return renamed

    def _seat(self, agent: AgentId) -> None:
        if not (groups := self._seats.groups_for(agent, lambda group: self._fits(agent, group))):
            raise EnvBreachError(
                f"{agent!r} has spaces that no earlier agent has. List one like it in possible_agents."
            )
        if self._seats.take(agent, groups) is None:
            raise EnvBreachError(f"{agent!r} has no slot, as so many agents ended in one step. Raise max_agents.")

    def _spaces_of(self, agent: AgentId) -> tuple[Any, Any]:
        return observed_space(self.env.observation_space(agent)), self.env.action_space(agent)

    def _fits(self, agent: AgentId, group: Group) -> bool:
        return self._spaces_of(agent) == (group.observation_space, group.action_space)

    def _with_slots(self, team: Any, listed: list[AgentId]) -> list[AgentId]:
        """Fresh agents join the team of the first agent of their kind."""
        members = set(map(str, team))
        groups = (group for group in self._groups if str(group.agents[0]) in members)
        return [*team, *(it for group in groups for it in group.agents if it not in listed and it not in members)]
