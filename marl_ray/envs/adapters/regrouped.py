"""Any batched env, with its agents in the groups that a config names."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from marl_ray.data.spec import AgentId, Group, Spec
from marl_ray.data.status import Array
from marl_ray.data.trajectory import Step, copy_arrays, map_arrays
from marl_ray.envs.api import Observation
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.grouping import check_teams
from marl_ray.support.errors import InputError


class Regrouped(BatchedEnv):
    """Agents that no group names stay together as the env had them."""

    def __init__(self, env: BatchedEnv, named: Mapping[str, Sequence[AgentId]]) -> None:
        self.env = env
        self.spec = replace(env.spec, groups=regrouped(env.spec, named))

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self.env.reset(seeds, inner := self._blank(out))
        self._copy(inner, out)

    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        theirs = regroup(actions, self.spec, self.env.spec)
        self.env.step(theirs, restart, inner := self._blank(out))
        self._copy(inner, out)

    def rest(self, copies: np.ndarray) -> None:
        self.env.rest(copies)

    def as_made(self, copy: int) -> object:
        return self.env.as_made(copy)

    def as_reported(self, copy: int) -> tuple[dict, dict] | None:
        return self.env.as_reported(copy)

    def as_observed(self, copy: int) -> Mapping[AgentId, Observation]:
        return self.env.as_observed(copy)

    def own_ids(self, copy: int) -> Mapping[AgentId, AgentId]:
        return self.env.own_ids(copy)

    def metrics(self) -> Mapping[str, np.ndarray]:
        return self.env.metrics()

    def render(self, copy: int) -> np.ndarray | None:
        return self.env.render(copy)

    def describe(self, copy: int, agent: AgentId) -> tuple[str, dict[int, str]] | None:
        return self.env.describe(copy, agent)

    def close(self) -> None:
        self.env.close()

    def _blank(self, out: Step) -> Step:
        """The rows of `out`, which is blank, as the env has them."""
        return out._replace(groups=regroup(out.groups, self.spec, self.env.spec))

    def _copy(self, inner: Step, out: Step) -> None:
        self.notices, self.spoiled, self.divides_reward = self.env.notices, self.env.spoiled, self.env.divides_reward
        copy_arrays(out.groups, regroup(inner.groups, self.env.spec, self.spec))


def regrouped(spec: Spec, named: Mapping[str, Sequence[AgentId]]) -> tuple[Group, ...]:
    home = {agent: group for group in spec.groups for agent in group.agents}
    if not all(named.values()):
        raise InputError(f"groups.{next(name for name in named if not named[name])} has no agents.")
    members = dict(zip(named, check_teams(named.values(), spec.agents, "group"), strict=True))
    taken = {agent for agents in members.values() for agent in agents}
    for group in spec.groups:
        if rest := tuple(agent for agent in group.agents if agent not in taken):
            members[str(rest[0]) if group.name in members else group.name] = rest
    return tuple(_group(name, agents, home) for name, agents in members.items())


def _group(name: str, agents: tuple[AgentId, ...], home: Mapping[AgentId, Group]) -> Group:
    first = home[agents[0]]
    for agent in agents:
        for kind in ("observation_space", "action_space", "masked"):
            if getattr(home[agent], kind) != getattr(first, kind):
                raise InputError(
                    f"groups.{name} joins {agents[0]!r} and {agent!r}, whose {kind} differ: {getattr(first, kind)} and "
                    f"{getattr(home[agent], kind)}. Keep them apart, or pad them with SuperSuit wrappers."
                )
    alike = first.interchangeable and all(home[agent] is first for agent in agents)
    return replace(first, name=name, agents=agents, interchangeable=alike)


def regroup(groups: Sequence[Array], old: Spec, new: Spec) -> tuple[Array, ...]:
    """Arrays [B, N, ...] for each group of `old`, as those for each group of `new`."""
    return tuple(_gather(groups, [old.places[agent] for agent in group.agents]) for group in new.groups)


def _gather(groups: Sequence[Array], places: Sequence[tuple[int, int]]) -> Array:
    """Arrays [B, N, ...] of the agents at these groups and slots."""
    slots = [slot for _, slot in places]

    def stack(*arrays: Array) -> Array:
        library = np if isinstance(arrays[0], np.ndarray) else sys.modules["torch"]
        return library.stack([array[:, slot] for array, slot in zip(arrays, slots, strict=True)], 1)

    return map_arrays(stack, *(groups[index] for index, _ in places))
