"""Gymnasium envs: one agent or, with Tuple spaces, one agent for each entry."""

from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.shim import NOTES, Shim
from marl_ray.envs.observations import MASK
from marl_ray.support.errors import InputError

AS_ONE = (
    "the env has Tuple spaces of {count} entries and one reward, so it is read as ONE agent that sees and controls all "
    "of them. For an agent to each entry, set split_tuples=true. To keep one agent, set it to false."
)


class GymShim(Shim):
    def __init__(self, env: Any, split: bool | None) -> None:
        observed, acted = env.observation_space, env.action_space
        paired = isinstance(observed, spaces.Tuple) and isinstance(acted, spaces.Tuple) and len(observed) == len(acted)
        if split and not paired:
            raise InputError(
                "split_tuples needs Tuple spaces of equal length for observations and actions, but the env observes "
                f"{observed} and acts in {acted}."
            )
        self._many = (paired and _has_many_agents(env)) if split is None else split
        pairs = list(zip(observed, acted, strict=True)) if self._many else [(observed, acted)]
        super().__init__(env, {f"agent_{index}": pair for index, pair in enumerate(pairs)})
        if paired and len(acted) > 1 and split is None and not self._many:
            self.metadata[NOTES] = [AS_ONE.format(count=len(acted))]
        # lbforaging and rware report their own time limit as the end of the world.
        limits = (getattr(env.unwrapped, name, None) for name in ("_max_episode_steps", "max_steps"))
        self._limit, self._age = next(filter(None, limits), None) if self._many else None, 0
        self._actions: dict[AgentId, Any] = {}

    def reset(self, seed: int | None = None, options: Any = None) -> tuple[dict, dict]:
        self._age, self.agents = 0, self.possible_agents
        observation, info = self.env.reset(seed=seed)
        observations, *_, infos = self._dicts(observation, [0.0], False, False, info)
        return observations, infos

    def step(self, actions: dict[AgentId, Any]) -> tuple[dict, ...]:
        self._age += 1
        self._actions |= actions  # the env still wants one from an agent that has ended, so that repeats its last
        joint = tuple(self._actions[agent] for agent in self.possible_agents)
        return self._dicts(*self.env.step(joint if self._many else joint[0]))

    def _dicts(self, observation: Any, reward: Any, terminated: Any, truncated: Any, info: Any) -> tuple[dict, ...]:
        if not self._many:
            return self._everyone([observation], [np.sum(reward)], np.all(terminated), np.all(truncated), [info])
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


def _has_many_agents(env: Any) -> bool:
    """One agent can have Tuple spaces too. It then has one reward and one end, and its env has no `n_agents`."""
    if hasattr(env.unwrapped, "n_agents"):
        return True
    _, info = env.reset(seed=0)
    return MASK in info or any(np.ndim(it) for it in env.step(env.action_space.sample())[1:3])
