"""Foreign JaxMARL env, kept batched: `--env jaxmarl:overcooked`."""

import io
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from operator import itemgetter

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import Spec
from marl_ray.data.status import Array, Status
from marl_ray.data.trajectory import VECTOR, GroupStep, Step
from marl_ray.envs.adapters.on_jax import OnJax, Report
from marl_ray.envs.adapters.swapping import swapped
from marl_ray.envs.api import Foreign, Observation
from marl_ray.envs.grouping import group_agents, particle_teams
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.values import Values

STATE, ALL = "world_state", "__all__"
MABRAX = ("ant_4x2", "halfcheetah_6x1", "hopper_3x1", "humanoid_9|8", "walker2d_2x3")


@contextmanager
def quietly() -> Iterator[None]:
    """JaxMARL lists its optional parts as it loads, and halfway through it sets sys.stdout to sys.__stdout__."""
    with redirect_stdout(sink := io.StringIO()), redirect_stderr(sys.stderr), swapped(sys, "__stdout__", sink):
        yield


with quietly():
    import jaxmarl
    from jaxmarl.environments.multi_agent_env import MultiAgentEnv


class JaxMarl(OnJax):
    """Observations are flattened. Their sizes are taken from a reset, because several envs declare other ones."""

    def __init__(self, count: int, scenario: Foreign, device: Foreign = None, **options: object) -> None:
        """`scenario` is a name in JaxMARL's registry, or an env."""
        super().__init__(device)
        env = self._env = _make(scenario, options) if isinstance(scenario, str) else scenario
        inner = _without_restarts(env)
        self._names, self._in_order = list(env.agents), ".storm." in type(inner).__module__
        observations, state = jax.eval_shape(self._reset, jax.random.PRNGKey(0))
        self._legal = _find_legal(inner, _unlogged(state))
        seen = [spaces.Box(-np.inf, np.inf, jax.eval_shape(_flat, observations[it]).shape) for it in self._names]
        acted = [_converted(env.action_space(agent)) for agent in self._names]
        groups = group_agents(zip(self._names, seen, acted, strict=True), masks=self._legal is not None)
        state_size = jax.eval_shape(_flat, observations[STATE]).size if STATE in observations else None
        self._limit = _time_limit(env)
        teams = particle_teams(self._names) if ".mpe." in type(inner).__module__ else ()
        self.spec = Spec(groups, state_size, teams, native=True, horizon=self._limit and int(self._limit))

    def _reset(self, key: Foreign) -> tuple:
        observations, state = self._env.reset(key)
        return self._by_agent(observations), state

    def _by_agent(self, values: Foreign) -> Foreign:
        """STORM numbers its agents, and has them on the first axis of its arrays."""
        if not isinstance(values, Mapping):
            return dict(zip(self._names, values, strict=True))
        if self._names[0] in values:
            return values
        return {agent: jax.tree.map(itemgetter(index), values) for index, agent in enumerate(self._names)}

    def _start_one(self, seed: Foreign) -> tuple[Foreign, Report]:
        key, now = jax.random.split(jax.random.PRNGKey(seed))
        observations, state = self._reset(now)
        living, nothing = jnp.ones(len(self._names), bool), jnp.zeros(len(self._names))
        row = self._row(observations, state, nothing, nothing, Status.ACTIVE.value)
        return (key, state, living, jnp.int32(0)), (row, {})

    def _advance_one(self, world: Foreign, actions: Sequence[Array], restart: Foreign) -> tuple[Foreign, Report]:
        key, state, living, age = world
        key, stepping, resetting = jax.random.split(key, 3)
        groups = zip(self.spec.groups, actions, strict=True)
        joint = {agent: array[slot] for group, array in groups for slot, agent in enumerate(group.agents)}
        given = tuple(joint[agent] for agent in self._names) if self._in_order else joint
        seen, after, rewards, dones, _ = self._env.step(stepping, state, given)
        stepped, rewards = (self._by_agent(seen), after), self._by_agent(rewards)
        fresh = self._reset(resetting)
        observations, state = jax.tree.map(lambda new, old: jnp.where(restart, new, old), fresh, stepped)

        paid = jnp.where(restart, 0, jnp.stack([jnp.reshape(rewards[agent], ()) for agent in self.spec.agents]))
        flags = [dones.get(agent, dones[ALL]) for agent in (*self.spec.agents, ALL)]
        done = jnp.stack([jnp.reshape(it, ()) for it in flags]).astype(bool) & ~restart
        age = jnp.where(restart, 0, age + 1)
        late = age >= (self._limit or np.inf)  # JaxMARL has one flag for an end and for a time limit
        episode = jnp.where(done[-1], jnp.where(late, Status.TRUNCATED, Status.TERMINATED), Status.ACTIVE)
        before, fell = living | restart, done[:-1] & ~done[-1]
        status = jnp.where(before, jnp.where(fell, Status.TERMINATED, episode), Status.ABSENT)
        return (key, state, before & ~fell, age), (self._row(observations, state, paid, status, episode), {})

    def _row(self, observations: Foreign, state: Foreign, paid: Foreign, status: Foreign, episode: Foreign) -> Step:
        legal = self._legal(_unlogged(state)) if self._legal else {}
        groups = tuple(
            GroupStep(
                {VECTOR: jnp.stack([_flat(observations[it]) for it in group.agents])},
                jnp.stack([legal[it] for it in group.agents]).astype(bool) if group.masked else None,
                paid[where].astype(jnp.float32),
                status[where].astype(jnp.int8),
                {},
            )
            for group, where in zip(self.spec.groups, self.spec.slices, strict=True)
        )
        return Step(groups, _flat(observations[STATE]) if STATE in observations else None, jnp.int8(episode))


def _make(name: str, options: Values) -> Foreign:
    known = {it.lower(): it for it in jaxmarl.registered_envs}
    if name.lower() not in known:
        raise InputError(f"JaxMARL has no env {name!r}. {suggest(name, known.values())}")
    if name.lower() == "overcooked" and isinstance(layout := options.get("layout"), str):  # it takes only the object
        from jaxmarl.environments.overcooked import overcooked_layouts

        if layout not in overcooked_layouts:
            raise InputError(f"Overcooked has no layout {layout!r}. {suggest(layout, overcooked_layouts)}")
        options = options | {"layout": overcooked_layouts[layout]}
    if name.lower() in MABRAX:
        options = {"auto_reset": False} | options
    return jaxmarl.make(known[name.lower()], **options)


def _without_restarts(env: Foreign) -> Foreign:
    """The env under any wrappers. Its `step` would hide an episode's last observation, so it becomes `step_env`."""
    while "JaxMARLWrapper" in (it.__name__ for it in type(env).__mro__):
        env = env._env
    if "step_env" in vars(env) or type(env).step_env is not MultiAgentEnv.step_env:
        env.step = env.step_env
    return env


def _unlogged(state: Foreign) -> Foreign:
    """The env's own, out of those of its wrappers."""
    return _unlogged(state.env_state) if hasattr(state, "env_state") else state


def _time_limit(env: Foreign) -> int | None:
    """Under the names that MABrax, the coin game and STORM give it too."""
    rounds = getattr(env, "num_inner_steps", 0) * getattr(env, "num_outer_steps", 1)
    return getattr(env, "max_steps", None) or getattr(env, "episode_length", None) or rounds or None


def _find_legal(env: Foreign, state: Foreign) -> Foreign:
    for method in filter(None, (getattr(env, name, None) for name in ("get_avail_actions", "get_legal_moves"))):
        try:
            if jax.eval_shape(method, state) is not None:
                return method
        except NotImplementedError:
            continue
    return None


def _flat(observation: Observation) -> Foreign:
    return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in jax.tree.leaves(observation)])


def _converted(space: Foreign) -> spaces.Space:
    if hasattr(space, "low"):
        low, high = (np.broadcast_to(np.float32(it), space.shape) for it in (space.low, space.high))
        return spaces.Box(low, high)
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    raise InputError(f"JaxMARL's {type(space).__name__} is not supported as an action space.")
