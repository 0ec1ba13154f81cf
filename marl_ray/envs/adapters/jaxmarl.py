"""Any JaxMARL env, kept batched: `--env jaxmarl:overcooked`."""

import io
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.adapters.swapping import swapped
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.grouping import group_agents, particle_teams
from marl_ray.support.errors import InputError, suggest

STATE, ALL = "world_state", "__all__"


@contextmanager
def quietly() -> Iterator[None]:
    """JaxMARL lists its optional parts as it loads, and halfway through it sets sys.stdout to sys.__stdout__."""
    with redirect_stdout(sink := io.StringIO()), redirect_stderr(sys.stderr), swapped(sys, "__stdout__", sink):
        yield


with quietly():
    import jaxmarl


class JaxMarl(BatchedEnv):
    """Observations are flattened. Their sizes are taken from a reset, because several envs declare other ones."""

    def __init__(self, count: int, scenario: Any, **options: Any) -> None:
        """`scenario` is a name in JaxMARL's registry, or an env."""
        env = self._env = _make(scenario, options) if isinstance(scenario, str) else scenario
        self._names = list(env.agents)
        observations, state = jax.eval_shape(self._reset, jax.random.PRNGKey(0))
        self._legal = _find_legal(env, state)
        seen = [spaces.Box(-np.inf, np.inf, jax.eval_shape(_flat, observations[it]).shape) for it in self._names]
        acted = [_converted(env.action_space(agent)) for agent in self._names]
        groups = group_agents(zip(self._names, seen, acted, strict=True), masks=self._legal is not None)
        state_size = jax.eval_shape(_flat, observations[STATE]).size if STATE in observations else None
        self._limit = getattr(env, "max_steps", None)
        teams = particle_teams(self._names) if ".mpe." in type(env).__module__ else ()
        self.spec = Spec(groups, state_size, teams, native=True, horizon=self._limit and int(self._limit))
        self._start, self._advance = jax.jit(jax.vmap(self._start_one)), jax.jit(jax.vmap(self._advance_one))
        self._living, self._ages = np.ones((count, len(self._names)), bool), np.zeros(count, int)

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._world, report = self._start(np.array(seeds, np.uint32))
        self._fill(report, np.ones(len(seeds), bool), out)

    def step(self, actions: Sequence[Any], restart: np.ndarray, out: Step) -> None:
        groups = zip(self.spec.groups, actions, strict=True)
        joint = {agent: array[:, slot] for group, array in groups for slot, agent in enumerate(group.agents)}
        self._world, report = self._advance(self._world, joint, restart)
        self._fill(report, restart, out)

    def _reset(self, key: Any) -> tuple:
        return self._env.reset(key)

    def _start_one(self, seed: Any) -> tuple:
        key, now = jax.random.split(jax.random.PRNGKey(seed))
        observations, state = self._reset(now)
        nothing = dict.fromkeys([*self._names, ALL], 0)
        return (key, state), self._report(observations, state, nothing, nothing)

    def _advance_one(self, world: tuple, actions: Any, restart: Any) -> tuple:
        key, stepping, resetting = jax.random.split(world[0], 3)
        # `step` would hide an episode's last observation. A wrapper has no `step_env` but the one that it wraps.
        step = self._env.step_env if hasattr(type(self._env), "step_env") else self._env.step
        *stepped, rewards, dones, _ = step(stepping, world[1], actions)
        fresh = self._reset(resetting)
        observations, state = jax.tree.map(lambda new, old: jnp.where(restart, new, old), fresh, tuple(stepped))
        return (key, state), self._report(observations, state, rewards, dones)

    def _report(self, observations: Any, state: Any, rewards: Any, dones: Any) -> tuple:
        agents = self.spec.agents
        seen = [jnp.stack([_flat(observations[it]) for it in group.agents]) for group in self.spec.groups]
        legal = self._legal(state) if self._legal else None
        masks = [jnp.stack([legal[it] for it in group.agents]) if group.masked else None for group in self.spec.groups]  # type: ignore[index]
        paid = jnp.stack([jnp.reshape(rewards[agent], ()) for agent in agents]).astype(jnp.float32)
        done = jnp.stack([jnp.reshape(dones[agent], ()) for agent in (*agents, ALL)]).astype(bool)
        return seen, masks, _flat(observations[STATE]) if STATE in observations else None, paid, done

    def _fill(self, report: tuple, restart: np.ndarray, out: Step) -> None:
        seen, masks, state, paid, done = jax.device_get(report)
        done, self._ages = done & ~restart[:, None], (self._ages + 1) * ~restart
        late = self._ages >= (self._limit or np.inf)  # JaxMARL has one flag for an end and for a time limit
        out.status[:] = np.select([~done[:, -1], late], [Status.ACTIVE, Status.TRUNCATED], Status.TERMINATED)
        before = self._living | restart[:, None]
        fell = done[:, :-1] & ~done[:, -1:]
        status = np.select([~before, fell], [Status.ABSENT, Status.TERMINATED], out.status[:, None])
        self._living = before & ~fell
        if out.state is not None:
            out.state[:] = state
        for step, where, observations, legal in zip(out.groups, self.spec.slices, seen, masks, strict=True):
            step.observations[VECTOR][:], step.status[:] = observations, status[:, where]
            step.rewards[~restart] = paid[~restart, where]
            if step.masks is not None:
                step.masks[:] = legal


def _make(name: str, options: dict[str, Any]) -> Any:
    known = {it.lower(): it for it in jaxmarl.registered_envs}
    if name.lower() not in known:
        raise InputError(f"JaxMARL has no env {name!r}. {suggest(name, known.values())}")
    if name.lower() == "overcooked" and isinstance(layout := options.get("layout"), str):  # it takes only the object
        from jaxmarl.environments.overcooked import overcooked_layouts

        if layout not in overcooked_layouts:
            raise InputError(f"Overcooked has no layout {layout!r}. {suggest(layout, overcooked_layouts)}")
        options = options | {"layout": overcooked_layouts[layout]}
    return jaxmarl.make(known[name.lower()], **options)


def _find_legal(env: Any, state: Any) -> Any:
    for method in filter(None, (getattr(env, name, None) for name in ("get_avail_actions", "get_legal_moves"))):
        try:
            if jax.eval_shape(method, state) is not None:
                return method
        except NotImplementedError:
            continue
    return None


def _flat(observation: Any) -> Any:
    return jnp.concatenate([jnp.ravel(part).astype(jnp.float32) for part in jax.tree.leaves(observation)])


def _converted(space: Any) -> spaces.Space:
    if hasattr(space, "low"):
        low, high = (np.broadcast_to(np.float32(it), space.shape) for it in (space.low, space.high))
        return spaces.Box(low, high)
    if hasattr(space, "n"):
        return spaces.Discrete(int(space.n))
    if hasattr(space, "num_categories"):
        return spaces.MultiDiscrete(np.asarray(space.num_categories))
    raise InputError(f"JaxMARL's {type(space).__name__} is not supported as an action space.")
