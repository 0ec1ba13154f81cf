"""COMA (Foerster et al. 2018). A central critic values each of an agent's actions, given those of the others.

A_i         = Q_i(s, a_-i, a_i) - sum_b pi_i(b) Q_i(s, a_-i, b)
actor loss  = -min(1, pi_i(a_i) / pi_acting(a_i)) * log pi_i(a_i) * A_i  -  entropy * H(pi_i)
critic loss = (Q_i(s, a) - y_i)^2, where y is TD(lambda) over a target critic's values of the actions that followed
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy

import torch
from torch import Tensor, nn

from marl_ray.algorithms.action_critics import moves
from marl_ray.algorithms.base import OnPolicy, averaged
from marl_ray.algorithms.defaults import ppo_defaults
from marl_ray.algorithms.minibatches import EpochSettings, select
from marl_ray.algorithms.objective import Objective
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spec import Spec
from marl_ray.data.status import acts, alive
from marl_ray.data.traits import Task
from marl_ray.data.trajectory import Trajectory, rows
from marl_ray.maths.losses import masked_mean, standardise, truncated_policy_gradient
from marl_ray.maths.returns import lambda_returns
from marl_ray.models.actor import Unrolled
from marl_ray.models.critic_input import CriticInput
from marl_ray.models.critics import Critic
from marl_ray.models.normaliser import ReturnScale
from marl_ray.optim.acceleration import capturable
from marl_ray.optim.optimiser import Scalar
from marl_ray.support.errors import InputError
from marl_ray.support.settings import NonNegative, Positive, Share, Widths
from marl_ray.support.values import Values


class ComaSettings(EpochSettings):
    actor_lr: Positive = 0.0015
    """The policy's learning rate."""
    critic_lr: Positive = 0.0015
    """The critic's learning rate."""
    entropy: NonNegative = 0.01
    """Weight of the entropy bonus."""
    critic_hidden: Widths = (64, 64)
    """Widths of the critic's ReLU layers."""
    td_lambda: Share = 0.8
    """Lambda of the critic's targets."""
    target_tau: Share = 0.5
    """How far the target critic moves towards the online one at each update."""


class Coma(OnPolicy):
    """The critic makes `epochs` passes over a batch, and then the policy one."""

    settings_type = ComaSettings
    has_objective = True
    learning_rates = ("actor_lr", "critic_lr")
    fixed_on_resume = ("optimiser", "critic_hidden")
    of_others: Tensor  # [agents, joint action] 1 where the entry is another agent's

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: ComaSettings) -> None:
        super().__init__(spec, model, rnn, settings)
        self.objective, actors = Objective(spec, False, settings, paced=True), self.policy.actors
        self.critic_input = given = CriticInput(spec, actors, True, model.normalise_observations, self.objective.clock)
        self.return_scale = ReturnScale(self.objective.size)
        sizes = torch.tensor([group.action_size for group in spec.groups for _ in group.agents])
        self.register_buffer("of_others", (1 - torch.eye(len(sizes))).repeat_interleave(sizes, 1), persistent=False)
        shared, groups = given.joint_size + int(sizes.sum()), zip(given.own_sizes, spec.groups, actors, strict=True)
        self.critic = Critic(
            [(shared + own, it.action_size, actor.copies) for own, it, actor in groups], settings.critic_hidden
        )
        self.target_critic = deepcopy(self.critic).requires_grad_(False)
        self.actor_optimiser, self.critic_optimiser = (
            settings.make_optimiser(it, 1.0) for it in (self.policy, self.critic)
        )

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        found = ppo_defaults(task, remembers)
        own = {name: it for name, it in found["algorithm"].items() if name in ComaSettings.model_fields}
        return found | {"algorithm": own}

    @classmethod
    def check(cls, name: str, spec: Spec, settings: ComaSettings, batch_envs: int) -> None:
        if not all(group.discrete for group in spec.groups) or spec.state_sets.shapes:
            raise InputError(f"{name} needs Discrete actions, and a state without sets. Try --algo mappo.")
        settings.check_minibatches(batch_envs)

    def targets(self) -> Iterable[tuple[nn.Module, nn.Module]]:
        return [(self.target_critic, self.critic)]

    def update(self, batch: Trajectory, progress: float, generator: torch.Generator) -> dict[str, Tensor]:
        orders = self.settings.shuffles(batch, generator)
        return self.epochs(batch, orders, progress, generator if orders.is_cpu else None)  # a GPU has its own

    @capturable
    def epochs(
        self, batch: Trajectory, orders: Tensor, progress: Scalar, generator: torch.Generator | None
    ) -> dict[str, Tensor]:
        settings, logged = self.settings, []
        inputs, actions, targets = self.prepare(batch, generator)
        loss_mask = alive(self.objective.status(batch.steps))[:-1]
        for envs in settings.split(orders):
            values = _of(self.critic.apart(select(inputs, envs)), select(actions, envs))[:-1]
            loss = masked_mean((values - targets[:, envs]).square(), loss_mask[:, envs])
            norm = self.critic_optimiser.step(loss, settings.annealed(settings.critic_lr, progress))
            logged.append({"value_loss": loss.detach(), "critic_grad_norm": norm})
        self.move_targets(settings.target_tau)
        for envs in settings.split(orders[:1]):
            loss, metrics = self.actor_loss(*select((batch, inputs, actions), envs))
            norm = self.actor_optimiser.step(loss, settings.annealed(settings.actor_lr, progress))
            logged.append(metrics | {"actor_grad_norm": norm})
        return averaged(logged)

    @torch.no_grad()
    def prepare(
        self, batch: Trajectory, generator: torch.Generator | None
    ) -> tuple[tuple[Tensor, ...], tuple[Tensor, ...], Tensor]:
        """For all rows, each group's inputs to the critic and its actions. And the targets [T, B, agents]."""
        steps, objective, given = batch.steps, self.objective, self.critic_input
        for module in (self.policy, given, objective):
            module.observe(steps)
        rewards, status = objective.centred(steps), objective.status(steps)
        self.return_scale.update(rewards, status, objective.gamma())
        seen = self.policy.inputs(batch)
        unrolled, actions, encoded = self.policy.unroll(batch, seen), [], []
        for actor, run, step, decisions in zip(
            self.policy.actors, unrolled, steps.groups, batch.decisions, strict=True
        ):
            drawn = run.distribution.sample(generator)  # for rows in which none was taken
            drawn[:-1] = decisions.actions.where(acts(step.status[:-1]), drawn[:-1])
            actions.append(drawn * moves(step))
            encoded.append((actor.encode(drawn) * moves(step).unsqueeze(-1)).flatten(2))
        others = torch.cat(encoded, -1).unsqueeze(-2) * self.of_others
        joint = given.joint(steps, seen, unrolled).unsqueeze(-2)
        inputs = tuple(
            torch.cat([joint.expand(*own.shape[:-1], -1), others[..., where, :], own], -1)
            for own, where in zip(given.own(steps, seen, unrolled), self.spec.slices, strict=True)
        )
        values = _of(self.target_critic.apart(inputs), actions)
        rewards = rewards / self.return_scale.scale
        return (
            inputs,
            tuple(actions),
            lambda_returns(rewards, values, status, objective.gamma(), self.settings.td_lambda),
        )

    def actor_loss(
        self, batch: Trajectory, inputs: Sequence[Tensor], actions: Sequence[Tensor]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        unrolled, terms = self.policy.unroll(batch), []
        groups = zip(unrolled, batch.steps.groups, batch.decisions, actions, strict=True)
        for (run, step, decisions, taken), advantages in zip(
            groups, self.advantages(unrolled, inputs, actions), strict=True
        ):
            acted, log_probs = acts(step.status[:-1]), run.distribution.log_prob(taken)[:-1]
            ratio = (log_probs - decisions.log_probs).exp()
            loss = -truncated_policy_gradient(log_probs, ratio, standardise(advantages[:-1], acted))
            terms.append(torch.stack([masked_mean(it, acted) for it in (loss, run.distribution.entropy()[:-1])]))
        policy_loss, entropy = torch.stack(terms).mean(0)
        auxiliary, metrics = self.policy.auxiliary(unrolled, rows(batch.steps.groups, slice(-1)))
        loss = policy_loss - self.settings.entropy * entropy + auxiliary
        return loss, metrics | {"policy_loss": policy_loss.detach(), "entropy": entropy.detach()}

    @torch.no_grad()
    def advantages(
        self, unrolled: Sequence[Unrolled], inputs: Sequence[Tensor], actions: Sequence[Tensor]
    ) -> list[Tensor]:
        return [
            _of([values], [taken]) - (actor.head.probabilities(run.distribution) * values).sum(-1)
            for actor, run, values, taken in zip(
                self.policy.actors, unrolled, self.critic.apart(inputs), actions, strict=True
            )
        ]


def _of(values: Sequence[Tensor], actions: Sequence[Tensor]) -> Tensor:
    """[..., agents] from each group's values [..., N, options]."""
    return torch.cat([q.gather(-1, it.unsqueeze(-1))[..., 0] for q, it in zip(values, actions, strict=True)], -1)
