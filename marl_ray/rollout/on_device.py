"""Rollouts on the learner's own device, with its own policy. Env, acting and batch are all tensors there."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import torch
from torch import Tensor

from marl_ray.data.spaces import assemble
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import Choice, GroupStep, Step, Trajectory, Tree, map_arrays
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.stepper import Stepper
from marl_ray.envs.tensor_stepper import TensorStepper
from marl_ray.models.policy import Policy
from marl_ray.optim.acceleration import Graphed
from marl_ray.rollout.messages import Place
from marl_ray.rollout.plan import WorkerPlan
from marl_ray.rollout.worker import Worker


class OnDevice:
    """A policy that takes and gives tensors."""

    def __init__(self, policy: Policy, spec: Spec, device: torch.device, graphed: bool) -> None:
        self._policy, self._spec, self._device = policy, spec, device
        self._act = Graphed(self._decide, policy, device) if graphed else self._decide
        self.load_weights = policy.load_weights

    def blank_memory(self, envs: int) -> list[Tensor]:
        return [torch.from_numpy(it).to(self._device) for it in self._policy.blank_memory(envs)]

    def make_generator(self, seed: int) -> torch.Generator:
        if self._device.type == "cuda":  # a CUDA graph draws from the GPU's global generator
            return torch.cuda.default_generators[torch.cuda.current_device()].manual_seed(seed)
        return self._policy.make_generator(seed)

    @torch.no_grad()
    def act(self, step: Step, memory: Sequence[Tensor], generator: torch.Generator) -> list[Choice]:
        self._generator = generator
        shown = tuple(it._replace(rewards=None, labels={}) for it in step.groups)
        return list(cast(tuple[Choice, ...], self._act(shown, tuple(memory))))

    def _decide(self, groups: tuple[GroupStep, ...], memories: tuple[Tensor, ...]) -> tuple[Choice, ...]:
        choices = []
        found = self._policy.decide(map_arrays(lambda it: it[None], groups), memories, self._generator, sample=True)
        for group, actor, it in zip(self._spec.groups, self._policy.actors, found, strict=True):
            decoded = map(torch.clone, actor.head.actions.decode(actor.head.unpack(it.actions)))
            choices.append(Choice(assemble(group.action_space, decoded), it.actions, it.log_probs, it.memory, {}))
        return tuple(choices)


class DeviceWorker(Worker):
    """On a CPU it makes, bit for bit, the trajectories of a worker at the same place that acts through torch."""

    def __init__(
        self, plan: WorkerPlan, place: Place, policy: Policy, device: torch.device, graphed: bool = False
    ) -> None:
        super().__init__(replace(plan, make_policy=lambda: OnDevice(policy, plan.shape.spec, device, graphed)), place)
        self._device = device

    def _make_stepper(self, recipe: EnvRecipe, envs: int) -> Stepper:
        self._blank_trajectory = self._placed(self._shape.blank(envs))
        return TensorStepper(replace(recipe, device=self._device), envs)

    def _placed(self, arrays: Tree) -> Tree:
        return map_arrays(lambda it: torch.from_numpy(it).to(self._device), arrays)

    def _blank(self, envs: int) -> Trajectory:
        return map_arrays(torch.clone, self._blank_trajectory)

    def _on_host(self, stepper: Stepper, steps: Step) -> Step:
        assert isinstance(stepper, TensorStepper)
        on_host = stepper.settle(steps)
        labels = [{name: it.labels[name].cpu().numpy() for name in self._unseen_labels} for it in steps.groups]
        groups = tuple(group._replace(labels=own) for group, own in zip(on_host.groups, labels, strict=True))
        return on_host._replace(groups=groups)
