"""JaxMARL's SMAX against its built-in opponent, kept batched: `--env smax:3m`."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.adapters.jaxmarl import quietly
from marl_ray.envs.base import BatchedEnv
from marl_ray.support.errors import InputError, suggest

with quietly():
    from jaxmarl.environments.smax import HeuristicEnemySMAX
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO


class Smax(BatchedEnv):
    """The allies share the team's reward equally, so a won battle sums to 2. It reports `win_rate`."""

    divides_reward = True

    def __init__(self, count: int, scenario: str, **options: Any) -> None:
        if scenario not in MAP_NAME_TO_SCENARIO:
            raise InputError(f"SMAX has no map {scenario!r}. {suggest(scenario, MAP_NAME_TO_SCENARIO)}")
        if options.get("action_type", "discrete") != "discrete":
            raise InputError("SMAX is supported with discrete actions only. Leave out env_kwargs.action_type.")
        env = self._env = HeuristicEnemySMAX(scenario=MAP_NAME_TO_SCENARIO[scenario], **options)
        agents, seen = tuple(env.agents), spaces.Box(-np.inf, np.inf, (env.obs_size,))
        group = Group("ally", agents, seen, spaces.Discrete(env.num_ally_actions), masked=True)
        self.spec = Spec((group,), state_size=env.state_size, teams=(agents,), native=True, horizon=env.max_steps)
        self._start, self._advance = jax.jit(jax.vmap(self._start_one)), jax.jit(jax.vmap(self._advance_one))
        self._living, self._wins = np.ones((count, len(agents)), bool), np.full(count, np.nan)

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._world, report = self._start(np.array(seeds, np.uint32))
        self._fill(report, np.ones(len(seeds), bool), out)

    def step(self, actions: Sequence[np.ndarray], restart: np.ndarray, out: Step) -> None:
        stop = self._env.num_movement_actions - 1  # all that a dead unit may do
        self._world, report = self._advance(self._world, np.where(self._living, actions[0], stop), restart)
        self._fill(report, restart, out)

    def metrics(self) -> Mapping[str, np.ndarray]:
        return {"win_rate": self._wins}

    def _start_one(self, seed: Any) -> tuple:
        key, now = jax.random.split(jax.random.PRNGKey(seed))
        observations, state = self._env.reset(now)
        return (key, state), self._report(observations, state, 0.0)

    def _advance_one(self, world: tuple, actions: Any, restart: Any) -> tuple:
        key, now = jax.random.split(world[0])
        *stepped, rewards, _, _ = self._env.step_env(now, world[1], dict(zip(self._env.agents, actions, strict=True)))
        observations, state = jax.tree.map(lambda a, b: jnp.where(restart, a, b), self._env.reset(now), tuple(stepped))
        return (key, state), self._report(observations, state, jnp.where(restart, 0.0, rewards[self._env.agents[0]]))

    def _report(self, observations: Any, state: Any, reward: Any) -> tuple:
        by_agent = (observations, self._env.get_avail_actions(state))
        stacked = (jnp.stack([each[agent] for agent in self._env.agents]) for each in by_agent)
        return (*stacked, observations["world_state"], reward, state.state.unit_alive, state.state.done)

    def _fill(self, report: tuple, restart: np.ndarray, out: Step) -> None:
        observations, masks, out.state[:], reward, units, done = map(np.asarray, report)  # type: ignore[index]
        (step,), (allies, enemies) = out.groups, np.split(units, [self._living.shape[1]], 1)
        decided = ~allies.any(1) | ~enemies.any(1)
        out.status[:] = np.select([decided, done], [Status.TERMINATED, Status.TRUNCATED], Status.ACTIVE)
        fell = self._living & ~allies & ~restart[:, None]
        step.status[:] = np.select([allies, fell], [out.status[:, None], Status.TERMINATED], Status.ABSENT)
        step.observations[VECTOR][:], step.masks[:] = observations, masks  # type: ignore[index]
        step.rewards[:] = reward[:, None] / allies.shape[1]
        self._living, self._wins = allies, np.where(decided | done, allies.any(1) & ~enemies.any(1), np.nan)
