"""Gymnasium envs: one agent or, with Tuple or Dict spaces, one agent for each entry."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.rllib import end_of
from marl_ray.envs.adapters.shim import NOTES, Shim
from marl_ray.envs.api import Action, Foreign, Info, Observation
from marl_ray.envs.observations import MASK
from marl_ray.support.errors import InputError

AS_ONE = (
    "the env has {kind} spaces of {count} entries and one reward, so it is read as ONE agent that sees and controls "
    "all of them. For an agent to each entry, set split_tuples=true. To keep one agent, set it to false."
)


class GymShim(Shim):
    def __init__(self, env: Foreign, split: bool | None) -> None:
        observed, acted = env.observation_space, env.action_space
        self._keyed = all(isinstance(it, spaces.Dict) for it in (observed, acted)) and observed.keys() == acted.keys()
        tuples = all(isinstance(it, spaces.Tuple) for it in (observed, acted)) and len(observed) == len(acted)
        paired = tuples or self._keyed
        if split and not paired:
            raise InputError(
                "split_tuples needs Tuple spaces of equal length, or Dict spaces with the same keys, for observations "
                f"and actions, but the env observes {observed} and acts in {acted}."
            )
        self._many = (paired and _has_many_agents(env)) if split is None else split
        self._keyed &= self._many
        if self._keyed:
            super().__init__(env, {agent: (observed[agent], acted[agent]) for agent in acted})
        else:
            pairs = list(zip(observed, acted, strict=True)) if self._many else [(observed, acted)]
            super().__init__(env, {f"agent_{index}": pair for index, pair in enumerate(pairs)})
        if paired and len(acted) > 1 and split is None and not self._many:
            self.metadata[NOTES] = [AS_ONE.format(kind=type(acted).__name__, count=len(acted))]
        # lbforaging and rware report their own time limit as the end of the world.
        limits = (getattr(env.unwrapped, name, None) for name in ("_max_episode_steps", "max_steps"))
        self._limit, self._age = next(filter(None, limits), None) if self._many else None, 0
        self._actions: dict[AgentId, Action] = {}

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        self._age, self.agents = 0, self.possible_agents
        observation, info = self.env.reset(seed=seed)
        observations, *_, infos = self._dicts(observation, {} if self._keyed else [0.0], False, False, info)
        return observations, infos

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]:
        self._age += 1
        self._actions |= actions  # the env still wants one from an agent that has ended, so that repeats its last
        if self._keyed:
            return self._dicts(*self.env.step(dict(self._actions)))
        joint = tuple(self._actions[agent] for agent in self.possible_agents)
        return self._dicts(*self.env.step(joint if self._many else joint[0]))

    def _dicts(
        self, observation: Observation, reward: Any, terminated: Any, truncated: Any, info: Info
    ) -> tuple[dict, ...]:
        if not self._many:
            return self._everyone([observation], [np.sum(reward)], np.all(terminated), np.all(truncated), [info])
        if self._keyed:
            return self._keyed_dicts(observation, reward, terminated, truncated, info)
        everyone, present = self.possible_agents, set(self.agents)
        terminated, truncated = (np.resize(np.asarray(it, bool), len(everyone)) for it in (terminated, truncated))
        if self._age == self._limit and terminated.all():
            terminated, truncated = ~terminated, terminated
        over = terminated | truncated
        self.agents = [agent for agent, done in zip(everyone, over, strict=True) if agent in present and not done]
        infos = [info | {MASK: mask} for mask in info[MASK]] if MASK in info else [info] * len(everyone)
        columns = (observation, reward if np.ndim(reward) else (), terminated.tolist(), truncated.tolist(), infos)
        dicts = [
            {it: value for it, value in zip(everyone, column, strict=False) if it in present} for column in columns
        ]
        if not np.ndim(reward):  # an agent that has ended still has its share of what the team earns
            dicts[1], self.divides_reward = dict.fromkeys(everyone, reward / len(everyone)), True
        return tuple(dicts)

    def _keyed_dicts(self, seen: Any, reward: Any, terminated: Any, truncated: Any, info: Info) -> tuple[dict, ...]:
        """Each of the others is by agent, or one for all."""
        present, everyone = self.agents, self.possible_agents
        flags = [it if isinstance(it, Mapping) else dict.fromkeys(present, it) for it in (terminated, truncated)]
        ends = {agent: end_of(agent, *flags) for agent in present}
        self.agents = [agent for agent in present if not any(ends[agent])]
        if not isinstance(reward, Mapping):
            reward, self.divides_reward = dict.fromkeys(everyone, reward / len(everyone)), True
        masks = info.get(MASK, {})
        infos = {it: info.get(it, info) | ({MASK: masks[it]} if it in masks else {}) for it in present}
        ended, late = ({agent: end[index] for agent, end in ends.items()} for index in range(2))
        return {it: seen[it] for it in present if it in seen}, reward, ended, late, infos


def _has_many_agents(env: Foreign) -> bool:
    """One agent can have such spaces too. It then has one reward and one end, and its env has no `n_agents`."""
    if hasattr(env.unwrapped, "n_agents"):
        return True
    _, info = env.reset(seed=0)
    if MASK in info and isinstance(env.action_space, spaces.Tuple):
        return True
    return any(isinstance(it, Mapping) or np.ndim(it) for it in env.step(env.action_space.sample())[1:3])
