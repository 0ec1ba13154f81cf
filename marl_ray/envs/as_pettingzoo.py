"""Built-in envs as PettingZoo parallel envs."""

import secrets

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.data.spec import AgentId
from marl_ray.data.status import Status, alive
from marl_ray.data.trajectory import VECTOR, blank_step
from marl_ray.envs.api import Action
from marl_ray.envs.naming import BUILT_IN, find_factory
from marl_ray.envs.observations import MASK, as_observed
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.values import Values


def parallel_env(name: str, render_mode: str | None = None, **options: object) -> ParallelEnv:
    """A built-in env, such as `parallel_env("predator_prey", render_mode="rgb_array")`. Masks are in the infos."""
    if name.lower() not in BUILT_IN:
        raise InputError(f"there is no built-in env {name!r}. {suggest(name, BUILT_IN)}")
    return _OneCopy(name.lower(), render_mode, options)


class _OneCopy(ParallelEnv):
    def __init__(self, name: str, render_mode: str | None, options: Values) -> None:
        self._env = find_factory(name)(1, **options)
        spec = self._spec = self._env.spec
        self._groups = {agent: group for group in spec.groups for agent in group.agents}
        self.possible_agents, self.agents = list(spec.agents), list[AgentId]()
        joined = sum(group.observation_size for group in self._groups.values())
        self.state_space = spaces.Box(-np.inf, np.inf, (spec.state_size or joined,))
        self._row = blank_step(spec, 1)
        self._env.reset([secrets.randbits(32)], self._row)
        modes = ["rgb_array"] * (self._env.render(0) is not None)
        if render_mode not in (None, *modes):
            raise InputError(f"{name} has no render_mode {render_mode!r}. {suggest(render_mode, [None, *modes])}")
        self.metadata = {"name": name, "render_modes": modes, "is_parallelizable": True, "teams": spec.teams}
        self.render_mode = render_mode

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self._groups[agent].observation_space

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self._groups[agent].action_space

    def reset(self, seed: int | None = None, options: Values | None = None) -> tuple[dict, dict]:
        self._row = blank_step(self._spec, 1)
        if seed is None:
            self._env.step(self._arrays({}), np.ones(1, bool), self._row)
        else:
            self._env.reset(draw_seeds(seed, Stream.WORKER), self._row)
        observations, *_, infos = self._dicts()
        return observations, infos

    def step(self, actions: dict[AgentId, Action]) -> tuple[dict, ...]:
        if not self.agents:
            raise InputError("no episode is under way. Call reset() first.")
        for agent in self.agents:
            if agent not in actions:
                raise InputError(f"there is no action for {agent!r}.")
            if self._groups[agent].discrete and not self.action_space(agent).contains(actions[agent]):
                raise InputError(f"{agent!r} cannot take {actions[agent]!r}: it acts in {self.action_space(agent)}.")
        self._row = blank_step(self._spec, 1)
        self._env.step(self._arrays({agent: actions[agent] for agent in self.agents}), np.zeros(1, bool), self._row)
        return self._dicts()

    def state(self) -> np.ndarray:
        if self._row.state is not None:
            return self._row.state[0]
        return np.concatenate([step.observations[VECTOR].ravel() for step in self._row.groups])

    def render(self) -> np.ndarray | None:
        return self._env.render(0) if self.render_mode else None

    def close(self) -> None:
        self._env.close()

    def _arrays(self, actions: dict[AgentId, Action]) -> list[np.ndarray]:
        arrays = []
        for group in self._spec.groups:
            space = group.action_space
            array = np.zeros((1, len(group.agents), *(space.shape or ())), space.dtype)
            for slot, agent in enumerate(group.agents):
                array[0, slot] = actions.get(agent, 0)
            arrays.append(array.clip(space.low, space.high) if isinstance(space, spaces.Box) else array)
        return arrays

    def _dicts(self) -> tuple[dict, ...]:
        observations, rewards, terminated, truncated, infos = result = tuple[dict, ...]({} for _ in range(5))
        self.agents = []
        for group, step in zip(self._spec.groups, self._row.groups, strict=True):
            for slot, (agent, status) in enumerate(zip(group.agents, step.status[0].tolist(), strict=True)):
                if status != Status.ABSENT:
                    observations[agent] = as_observed(
                        group, {name: it[0, slot] for name, it in step.observations.items()}
                    )
                    rewards[agent] = float(step.rewards[0, slot])
                    terminated[agent], truncated[agent] = status == Status.TERMINATED, status == Status.TRUNCATED
                    infos[agent] = {} if step.masks is None else {MASK: step.masks[0, slot].astype(np.int8)}
                    infos[agent] |= {name: label[0, slot] for name, label in step.labels.items()}
                if alive(status):
                    self.agents.append(agent)
        return result
