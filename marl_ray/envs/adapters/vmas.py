"""VMAS scenarios, kept batched: `--env vmas:balance`, or your own as `vmas:file.py:Scenario`."""

import random
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
import vmas
from gymnasium import spaces
from torch import Tensor
from vmas.simulator.environment import Environment

from marl_ray.data.spec import Spec
from marl_ray.data.status import Array, Status
from marl_ray.data.trajectory import VECTOR, Step, leaves
from marl_ray.envs.adapters.swapping import swapped
from marl_ray.envs.adapters.vmas_restarts import Restarter
from marl_ray.envs.api import Foreign, Observation
from marl_ray.envs.base import TensorEnv
from marl_ray.envs.grouping import group_agents
from marl_ray.support.errors import InputError, suggest


class Vmas(TensorEnv):
    """The copies draw from one random stream, so a batch depends on all of its seeds together."""

    quickest_on = "gpu if many"  # a step is thousands of small operations, and waits for many of them

    def __init__(
        self,
        count: int,
        scenario: str | Callable[[], Any],
        device: torch.device,
        max_steps: int = 100,
        **options: object,
    ) -> None:
        """`scenario` is one of VMAS's, or a function that makes a scenario or a whole env."""
        known = [*vmas.scenarios, *vmas.mpe_scenarios, *vmas.debug_scenarios]
        if isinstance(scenario, str) and scenario not in known:
            raise InputError(f"VMAS has no scenario {scenario!r}. {suggest(scenario, known)}")
        with _as_batch_of(count, device, max_steps):
            made = scenario if isinstance(scenario, str) else scenario()
            env = made if isinstance(made, Environment) else vmas.make_env(made, count, max_steps=max_steps, **options)
        self._env, self._restarter = env, Restarter(env)
        self._random_state = [torch.random.get_rng_state(), np.random.get_state(), random.getstate()]
        self._names = [agent.name for agent in env.agents]
        seen = [spaces.Box(-np.inf, np.inf, tuple(_flat(it).shape[1:])) for it in env.reset()]
        groups = group_agents(zip(self._names, seen, map(_converted, env.action_space), strict=True))
        self.spec = Spec(groups, native=True, horizon=env.max_steps)

    @torch.inference_mode()  # its steps are hundreds of small operations, which this makes cheaper
    def reset(self, seeds: Sequence[int], out: Step) -> None:
        with self._own_stream():
            self._fill(self._env.reset(int(np.random.SeedSequence(list(seeds)).generate_state(1)[0])), out)

    @torch.inference_mode()
    def step(self, actions: Sequence[Array], restart: Foreign, out: Step) -> None:
        env, groups = self._env, zip(self.spec.groups, actions, strict=True)
        joint = {it: array[:, slot] for group, array in groups for slot, it in enumerate(group.agents)}
        restarting = int(restart.sum())  # VMAS waits for the GPU many times in a step anyway, and a reset is dear
        with self._own_stream():
            if restarting == len(restart):
                self._fill(env.reset(), out)
                return
            observations, rewards, terminated, truncated, _ = env.step(joint)  # restarting copies move too, unseen
            if restarting:
                self._restarter.restart(restart, restarting)
                fresh = env.get_from_scenario(True, False, False, False)[0]
                pairs = zip(map(_flat, fresh), map(_flat, observations), strict=True)
                observations = [torch.where(restart[:, None], new, old) for new, old in pairs]
        out.status.masked_fill_(truncated & ~restart, Status.TRUNCATED)
        out.status.masked_fill_(terminated & ~restart, Status.TERMINATED)
        self._fill(observations, out)
        for group, step in zip(self.spec.groups, out.groups, strict=True):
            paid = torch.stack([rewards[self._names.index(agent)].flatten() for agent in group.agents], 1)
            step.rewards.copy_(paid).masked_fill_(restart[:, None], 0)

    @torch.inference_mode()
    def render(self, copy: int) -> np.ndarray | None:
        return self._env.render("rgb_array", copy)

    def _fill(self, observations: Sequence[Foreign], out: Step) -> None:
        for group, step in zip(self.spec.groups, out.groups, strict=True):
            step.status[:] = out.status[:, None]
            seen = [_flat(observations[self._names.index(agent)]) for agent in group.agents]
            step.observations[VECTOR].copy_(torch.stack(seen, 1))

    @contextmanager
    def _own_stream(self) -> Iterator[None]:
        """VMAS keeps one random state for all the envs in a process."""
        self._env.vmas_random_state[:] = self._random_state
        yield
        self._random_state = list(self._env.vmas_random_state)


def _as_batch_of(count: int, device: torch.device, max_steps: int) -> Foreign:
    """An env forgets its scenario's arguments, so one that a user's function has made cannot be remade any wider."""
    original = Environment.__init__

    def make(self: Foreign, scenario: Foreign, *given: Foreign, **options: object) -> None:
        options = dict(zip(("num_envs", "device", "max_steps", "continuous_actions"), given, strict=False)) | options
        ours = {"num_envs": count, "device": device, "dict_spaces": False, "terminated_truncated": True}
        original(self, scenario, **options | ours | {"max_steps": options.get("max_steps") or max_steps})

    return swapped(Environment, "__init__", make)


def _flat(observation: Observation) -> Tensor:
    parts = [part.reshape(len(part), -1) for part in leaves(observation)]
    return torch.cat(parts, 1) if len(parts) > 1 else parts[0]


def _converted(space: Foreign) -> spaces.Space:
    """VMAS has the spaces of the old `gym`."""
    if hasattr(space, "low"):
        return spaces.Box(space.low, space.high)
    return spaces.Discrete(space.n) if hasattr(space, "n") else spaces.MultiDiscrete(space.nvec)
