"""Envs with the SMAC interface: get_obs, get_state, get_avail_actions, and one reward for the team."""

import inspect
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import AgentId
from marl_ray.envs.adapters.shim import Shim
from marl_ray.envs.api import Action, Foreign
from marl_ray.envs.observations import MASK


class SmacShim(Shim):
    """The agents share the reward equally, so the return summed over them is the team's."""

    divides_reward = True

    def __init__(self, env: Foreign, inner: Foreign) -> None:
        """`inner` has the interface. It is `env` itself, or lies under Gymnasium's wrappers."""
        self._inner, self._wrapped = inner, inner is not env
        pairs = zip(self._observations(env.reset()), inner.get_avail_actions(), strict=True)
        each: list[tuple[Foreign, Any]] = [
            (spaces.Box(-np.inf, np.inf, np.shape(seen)), spaces.Discrete(len(legal))) for seen, legal in pairs
        ]
        super().__init__(env, {f"agent_{index}": pair for index, pair in enumerate(each)})
        self.metadata["teams"] = [self.possible_agents]
        self._limit, self._age = getattr(inner, "episode_limit", None), 0

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        self._age, seeded = 0, "seed" in inspect.signature(self.env.reset).parameters
        seeder = getattr(self.env, "seed", None)
        if seed is not None and not seeded and callable(seeder) and inspect.signature(seeder).parameters:
            seeder(seed)
        result = self.env.reset(**{"seed": seed} if seeded else {})
        observations, *_, infos = self._dicts(result, 0.0, False, False, {})
        return observations, infos

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]:
        self._age += 1
        result = self.env.step([actions[agent] for agent in self.possible_agents])
        # SMAC returns three values, and EPyMARL's envs return Gymnasium's five.
        reward, ended, truncated = result[1:4] if len(result) == 5 else (*result[:2], False)
        info = result[-1]
        late = info.get("episode_limit") or (self._age == self._limit and not info.get("battle_won"))
        return self._dicts(result, float(np.sum(reward)), ended and not late, truncated or (ended and late), info)

    def state(self) -> Foreign:
        return self._inner.get_state()

    def _observations(self, result: Foreign) -> Foreign:
        return result[0] if self._wrapped else self._inner.get_obs()  # a wrapper may change them

    def _dicts(
        self, result: Foreign, reward: float, terminated: Foreign, truncated: Foreign, info: dict
    ) -> tuple[dict, ...]:
        count = len(self.possible_agents)
        if (terminated or truncated) and "battle_won" in info:
            info = info | {"metrics": {**info.get("metrics", {}), "win_rate": info["battle_won"]}}
        infos = [info | {MASK: legal} for legal in self._inner.get_avail_actions()]
        return self._everyone(self._observations(result), [reward / count] * count, terminated, truncated, infos)
