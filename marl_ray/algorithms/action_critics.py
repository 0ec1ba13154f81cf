"""Critics of actions, as the DDPG and SAC families share them: what they see, and how they are made and fitted."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from marl_ray.algorithms.objective import Objective
from marl_ray.algorithms.off_policy import OffPolicy, ReplaySettings, Sample
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spec import Spec
from marl_ray.data.status import Status, acts, alive
from marl_ray.data.trajectory import GroupStep, Step, Trajectory, rows
from marl_ray.maths.losses import masked_mean
from marl_ray.maths.returns import n_step_returns
from marl_ray.models.actor import Inputs, Unrolled
from marl_ray.models.critic_input import CriticInput
from marl_ray.models.critics import Critic
from marl_ray.models.normaliser import ReturnScale
from marl_ray.optim.optimiser import Scalar
from marl_ray.support.settings import Count, Positive, Share, Widths

Context = tuple[tuple[Tensor, ...], ...]  # pieces of the critics' input, each with a [T, B, N, ...] for every group


class ActionCriticSettings(ReplaySettings):
    actor_lr: Positive = 0.001
    """The actors' learning rate."""
    critic_lr: Positive = 0.002
    """The critics' learning rate."""
    max_grad_norm: Positive = 1.0
    """The actors' gradient, and the critics', is clipped to this norm."""
    critic_hidden: Widths = (64, 64)
    """Widths of the critics' ReLU layers."""
    target_tau: Share = 0.02
    """How far the target networks move towards the online ones at each of the actors' steps."""
    actor_delay: Count = 1
    """Critic steps for each step of the actors and the targets."""
    whole_joint_action: bool = False
    """Also show a central critic its own agent's action in place. On by default where a group's agents may differ."""


class ActionCritics(OffPolicy):
    """Each agent has a value of its own. A central one also sees the state and the other agents' actions."""

    learning_rates: ClassVar[tuple[str, ...]] = ("actor_lr", "critic_lr", "target_tau")
    has_objective = True
    central: ClassVar[bool] = True
    of_others: Tensor  # [agents, joint action] True where the entry is another agent's

    def __init__(
        self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: Any, own: Sequence[tuple[int, int]], count: int
    ) -> None:
        """Each of `count` critics has `own` inputs for its agent's action, and outputs, for each group."""
        super().__init__(spec, model, rnn, settings)
        actors, sizes = self.policy.actors, [group.action_size for group in spec.groups for _ in group.agents]
        self.objective = Objective(spec, False, settings)
        self.critic_input = CriticInput(spec, actors, self.central, model.normalise_observations, self.objective.clock)
        self.return_scale = ReturnScale(self.objective.size)
        shared = self.critic_input.joint_size + sum(sizes) if self.central else 0
        groups = zip(self.critic_input.own_sizes, own, actors, strict=True)
        shapes = [(view + shared + inputs, outputs, actor.copies) for view, (inputs, outputs), actor in groups]
        # They start flat, or the actors would first climb the slopes of their random weights.
        self.critics = nn.ModuleList(Critic(shapes, settings.critic_hidden, gain=0.01) for _ in range(count))
        self.reader = self.critic_input.make_reader() if self.central else nn.Identity()
        self.target_critics = deepcopy(self.critics).requires_grad_(False)
        self.target_reader = deepcopy(self.reader).requires_grad_(False)
        # Only the critics' loss shapes a CNN: an actor's would bend it to please the critic (Yarats et al. 2021).
        encoders = nn.ModuleList(part for actor in actors for part in (actor.cnns, actor.grids, actor.sets))
        self.actor_optimiser = settings.make_optimiser(self.policy, settings.max_grad_norm, without=encoders)
        fitted = nn.ModuleList([self.critics, encoders, self.reader])
        self.critic_optimiser = settings.make_optimiser(fitted, settings.max_grad_norm)
        others = (torch.eye(len(sizes)) == 0).repeat_interleave(torch.tensor(sizes), 1) if self.central else None
        self.register_buffer("of_others", others, persistent=False)
        self._critic_steps = 0

    def restored(self) -> None:
        self._critic_steps = int(self.critic_optimiser.steps.tensors()[0])

    def learn(self, sample: Sample, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        self._critic_steps += 1
        return self.step(sample, self._critic_steps % self.settings.actor_delay == 0, progress)

    def step(self, sample: Sample, actors_due: bool, progress: Any) -> tuple[dict[str, Tensor], Tensor]:
        """The critics' step and then, if it is due, the actors' and the targets'."""
        raise NotImplementedError

    def widen_actions(self, fresh: Trajectory) -> None:
        for actor, step, decisions in zip(self.policy.actors, fresh.steps.groups, fresh.decisions, strict=True):
            if actor.head.actions.stretched and not actor.frozen:
                actor.head.actions.widen(decisions.actions, acts(step.status[:-1]))

    def move_normalisers(self, steps: Step) -> None:
        self.policy.observe(steps)
        self.critic_input.observe(steps)
        self.objective.observe(steps)
        if self.settings.scale_rewards:
            self.return_scale.update(
                self.objective.centred(steps), self.objective.status(steps), self.objective.gamma()
            )

    def replayed(self, sample: Sample, inputs: Sequence[Inputs]) -> tuple[Step, list[Tensor], Context]:
        """The rows that are learned from, each group's encoded actions there, and the critics' context."""
        learned = slice(sample.burn_in, sample.burn_in + sample.length)
        steps, groups = rows(sample.batch.steps, learned), zip(self.policy.actors, sample.batch.decisions, strict=True)
        actions = as_run(steps, [actor.encode(decisions.actions[learned]) for actor, decisions in groups])
        unrolled: Sequence[Unrolled | None] = [None] * len(inputs)
        if self.critic_input.needs_unroll:
            unrolled = sample.unroll(self.policy, inputs, stop=sample.length)
        return steps, actions, self.context(self.reader, steps, rows(tuple(inputs), learned), unrolled, actions)

    def context(
        self,
        reader: nn.Module,
        steps: Step,
        inputs: Sequence[Inputs],
        unrolled: Sequence[Unrolled | None],
        actions: Sequence[Tensor],
    ) -> Context:
        """All that the critics see but their own agent's action."""
        views = tuple(self.critic_input.own(steps, inputs, unrolled))
        if not self.central:
            return (views,)
        state = reader(self.critic_input.joint(steps, inputs, unrolled)).unsqueeze(-2)
        joint_action = _joint(actions)
        states = tuple(state.expand(*view.shape[:-1], -1) for view in views)
        return views, states, tuple(joint_action * self.of_others[where] for where in self.spec.slices)

    def with_own(self, context: Context, own: Sequence[Tensor]) -> Context:
        """All that the critics see. `own` has each group's encoded actions, or only the reals that end them.

        Apart from the rest, an agent's own action means another thing for each agent, unless they are interchangeable.
        Critics that share weights would have to learn that from the agent's id.
        """
        if self.central and self.settings.whole_joint_action and any(it.shape[-1] for it in own):
            *seen, others = context
            lacking = [group.action_size - it.shape[-1] for group, it in zip(self.spec.groups, own, strict=True)]
            joint = _joint([nn.functional.pad(it, (size, 0)) for it, size in zip(own, lacking, strict=True)])
            groups = zip(others, self.spec.slices, strict=True)
            context = (*seen, tuple(torch.where(self.of_others[where], theirs, joint) for theirs, where in groups))
        return (*context, tuple(own))

    def target(self, rewards: Tensor, values: Tensor, status: Tensor, gamma: Scalar) -> Tensor:
        return n_step_returns(rewards, values, status, gamma, self.settings.n_step or 1)

    def action_loss(self, values: Tensor, distribution: Any) -> Tensor:
        """For each of a group's fresh actions, whose `values` are [T, B, N]."""
        return -values

    def critic_loss(
        self, steps: Step, values: Tensor, targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """From values [critics, T, B, agents]: the loss, scalars to log, and each sequence's mean absolute TD error."""
        loss_mask = alive(self.objective.status(steps))
        squares = weights.unsqueeze(-1) * self.value_error(values, targets).sum(0)
        losses = [masked_mean(squares[..., where], loss_mask[..., where]) for where in self.spec.slices]
        q, scale = values[0].detach(), self.return_scale.scale
        errors = (q - targets).abs() * loss_mask
        metrics = {f"critic_loss/{group.name}": it.detach() for group, it in zip(self.spec.groups, losses, strict=True)}
        metrics["mean_q"] = masked_mean(q * scale + self.objective.baseline(steps), loss_mask)
        metrics["td_error"] = masked_mean(errors * scale, loss_mask)
        return torch.stack(losses).sum(), metrics, errors.sum((0, 2)) / loss_mask.sum((0, 2)).clamp(min=1)


def _joint(actions: Sequence[Tensor]) -> Tensor:
    """[T, B, 1, joint action]"""
    return torch.cat([it.flatten(2) for it in actions], -1).unsqueeze(-2)


def moves(step: GroupStep) -> Tensor:
    """Not agents that have gone or are waiting. One at a time limit stands for the action that it would take."""
    return acts(step.status) | (step.status == Status.TRUNCATED.value)


def as_run(steps: Step, actions: Sequence[Tensor]) -> list[Tensor]:
    """Zero for agents that make no move."""
    return [action * moves(step).unsqueeze(-1) for action, step in zip(actions, steps.groups, strict=True)]
