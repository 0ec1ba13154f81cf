"""Rollouts on the learner's own device, with its own policy. Env, acting and batch are all tensors there."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marl_ray.config.plan import Plan
from marl_ray.data.spaces import assemble
from marl_ray.data.trajectory import GroupStep, Step, Trajectory, blank_step, copy_arrays, map_arrays, row_of, rows
from marl_ray.engine.parts import Place
from marl_ray.engine.worker import Worker
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.tensor_stepper import TensorStepper
from marl_ray.nets.acceleration import Graphed
from marl_ray.nets.policy import Policy
from marl_ray.support.stopwatch import timed


class TensorWorker(Worker):
    """On a CPU it makes, bit for bit, the trajectories of a worker at the same place that acts through torch."""

    def __init__(self, plan: Plan, place: Place, policy: Policy, device: torch.device, graphed: bool = False) -> None:
        super().__init__(plan, place, policy)
        self._device, self._graphed = device, graphed

    @torch.no_grad()
    def _start(self, recipe: EnvRecipe, seeds: Sequence[int], sampling: int) -> TensorStepper:
        envs, device = len(seeds), self._device
        if device.type == "cuda":  # a CUDA graph draws from the GPU's global generator
            self._generator = torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(sampling)
        else:
            self._generator = self._policy.make_generator(sampling)
        blank = (self._plan.blank_trajectory(envs), blank_step(self._plan.spec, envs), self._policy.blank_memory(envs))
        self._blank, self._last_row = map_arrays(lambda it: torch.from_numpy(it).to(device), blank[:2])
        self._memory = [torch.from_numpy(it).to(device) for it in blank[2]]
        self._act = Graphed(self._decide, self._policy, device) if self._graphed else self._decide
        return TensorStepper(replace(recipe, device=device), envs)

    def _rolling_out(self, stepper: Any) -> Generator[int, None, Trajectory]:
        yield 0
        return self.roll_out(stepper)

    @torch.no_grad()
    def roll_out(self, stepper: Any) -> Trajectory:
        trajectory = map_arrays(torch.clone, self._blank)
        trajectory.version.fill_(self.version)
        row = row_of(trajectory.steps, 0)
        copy_arrays(row, self._last_row)
        self._record_age(trajectory, 0, stepper.ages_now)
        for t in range(self._plan.batch_length):
            with timed("inference"):
                shown = tuple(group._replace(rewards=None, labels={}) for group in row.groups)
                env_actions, actions, log_probs, memory = self._act(shown, tuple(self._memory))
            self._record(trajectory, t, actions, log_probs, self._memory)
            self._memory, row = list(memory), row_of(trajectory.steps, t + 1)
            with timed("env"):
                try:
                    stepper.step(env_actions, row)
                except Exception:
                    stepper.settle(rows(trajectory.steps, slice(t + 1)))  # a NaN that it gave may be the cause
                    raise
            self._record_age(trajectory, t + 1, stepper.ages_now)
        copy_arrays(self._last_row, row)
        return trajectory

    def _decide(self, groups: tuple[GroupStep, ...], memories: tuple[Tensor, ...]) -> tuple[Any, ...]:
        """Each group's actions for the env, actions as stored, log-probabilities and next memory."""
        policy, decided = self._policy, []
        found = policy.decide(map_arrays(lambda it: it[None], groups), memories, self._generator, sample=True)
        for group, actor, it in zip(self._plan.spec.groups, policy.actors, found, strict=True):
            parts = actor.head.actions.decode(actor.head.unpack(it.actions))
            decided.append((assemble(group.action_space, map(torch.clone, parts)), it.actions, it.log_probs, it.memory))
        return tuple(zip(*decided, strict=True))

    def _on_host(self, stepper: Any, steps: Step) -> Step:
        on_host = stepper.settle(steps)
        labels = [{name: it.labels[name].cpu().numpy() for name in self._unseen_labels} for it in steps.groups]
        groups = tuple(group._replace(labels=own) for group, own in zip(on_host.groups, labels, strict=True))
        return on_host._replace(groups=groups)
