"""JaxMARL's SMAX against its built-in opponent, kept batched: `--env smax:3m`."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Array, Status
from marl_ray.data.trajectory import VECTOR, GroupStep, Step
from marl_ray.envs.adapters.jaxmarl import quietly
from marl_ray.envs.adapters.on_jax import OnJax, Report
from marl_ray.envs.api import Foreign
from marl_ray.support.errors import InputError, suggest

with quietly():
    from jaxmarl.environments.smax import HeuristicEnemySMAX
    from jaxmarl.environments.smax.smax_env import MAP_NAME_TO_SCENARIO


class Smax(OnJax):
    """The allies share the team's reward equally, so a won battle sums to 2. It reports `win_rate`."""

    divides_reward = True

    def __init__(self, count: int, scenario: str, device: Foreign = None, **options: object) -> None:
        super().__init__(device)
        if scenario not in MAP_NAME_TO_SCENARIO:
            raise InputError(f"SMAX has no map {scenario!r}. {suggest(scenario, MAP_NAME_TO_SCENARIO)}")
        if options.get("action_type", "discrete") != "discrete":
            raise InputError("SMAX is supported with discrete actions only. Leave out env_kwargs.action_type.")
        env = self._env = HeuristicEnemySMAX(scenario=MAP_NAME_TO_SCENARIO[scenario], **options)
        agents, seen = tuple(env.agents), spaces.Box(-np.inf, np.inf, (env.obs_size,))
        group = Group("ally", agents, seen, spaces.Discrete(env.num_ally_actions), masked=True)
        self.spec = Spec((group,), state_size=env.state_size, teams=(agents,), native=True, horizon=env.max_steps)

    def _start_one(self, seed: Foreign) -> tuple[Foreign, Report]:
        key, now = jax.random.split(jax.random.PRNGKey(seed))
        observations, state = self._env.reset(now)
        return (key, state), self._report_of(observations, state, 0.0, self._allies(state))

    def _advance_one(self, world: Foreign, actions: Sequence[Array], restart: Foreign) -> tuple[Foreign, Report]:
        (key, now), living = jax.random.split(world[0]), self._allies(world[1])
        stop = self._env.num_movement_actions - 1  # all that a dead unit may do
        joint = dict(zip(self._env.agents, jnp.where(living, actions[0], stop), strict=True))
        *stepped, rewards, _, _ = self._env.step_env(now, world[1], joint)
        observations, state = jax.tree.map(lambda a, b: jnp.where(restart, a, b), self._env.reset(now), tuple(stepped))
        reward = jnp.where(restart, 0.0, rewards[self._env.agents[0]])
        return (key, state), self._report_of(observations, state, reward, living & ~restart)

    def _allies(self, state: Foreign) -> Foreign:
        """Which of them are alive."""
        return state.state.unit_alive[: len(self._env.agents)]

    def _report_of(self, observations: Foreign, state: Foreign, reward: Foreign, living_before: Foreign) -> Report:
        allies, done = self._allies(state), state.state.done
        lost, beaten = ~allies.any(), ~state.state.unit_alive[len(allies) :].any()
        episode = jnp.where(lost | beaten, Status.TERMINATED, jnp.where(done, Status.TRUNCATED, Status.ACTIVE))
        status = jnp.where(allies, episode, jnp.where(living_before, Status.TERMINATED, Status.ABSENT))
        by_agent = (observations, self._env.get_avail_actions(state))
        seen, legal = (jnp.stack([each[agent] for agent in self._env.agents]) for each in by_agent)
        shares = jnp.full(len(allies), reward / len(allies), jnp.float32)
        group = GroupStep({VECTOR: seen}, legal.astype(bool), shares, status.astype(jnp.int8), {})
        won = jnp.where(lost | beaten | done, beaten & ~lost, jnp.nan)
        return Step((group,), observations["world_state"], episode.astype(jnp.int8)), {"win_rate": won}
