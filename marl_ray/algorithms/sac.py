"""MASAC and ISAC: soft actor-critic (Haarnoja et al. 2018) for each agent. They differ in what the critics see.

    y_i              = r_i + gamma * (1 - terminated) * E[min Q_target_i(s', a') - alpha * log pi_i(a'_i)]
    critic loss      = (Q_i(s, a) - y_i)^2                                   for each of two critics
    actor loss       = E[alpha * log pi_i(a_i) - min Q_i(s, a_i, the other agents' replayed actions)]
    temperature loss = log alpha * (H(pi_i) - the target entropy)

Reals are one reparameterised sample. A critic has an output for each of its own agent's discrete actions, so the
expectation over those is exact (Christodoulou 2019).
"""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marl_ray.algorithms.action_critics import ActionCritics, ActionCriticSettings, Context, as_run, moves
from marl_ray.algorithms.defaults import sac_defaults
from marl_ray.algorithms.off_policy import Sample
from marl_ray.algorithms.refusals import check_combinations
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spec import Spec
from marl_ray.data.status import acts
from marl_ray.data.traits import Task
from marl_ray.data.trajectory import Step, Trajectory, map_arrays, rows
from marl_ray.maths.losses import masked_mean
from marl_ray.models.actor import Inputs, Unrolled
from marl_ray.optim.acceleration import capturable, compilable
from marl_ray.optim.optimiser import Optimiser, Scalar
from marl_ray.support.settings import Positive, Share
from marl_ray.support.values import Values

LOG_ALPHA_BOUNDS = (-16.0, 2.0)  # a target that cannot be met must not carry it off for ever


class SacSettings(ActionCriticSettings):
    initial_temperature: Positive = 0.0003
    """The first weight of the entropy, alpha, beside rewards as they are scaled. Each group's is learned from there."""
    temperature_lr: Positive = 0.01
    """The learning rate of log alpha."""
    continuous_entropy: float = -1.0
    """The target entropy of each continuous component, where its bounds are -1 and 1."""
    discrete_entropy: Share = 0.2
    """The target entropy of a discrete action, as a share of that of a uniform choice among the legal ones."""


class Sampled(NamedTuple):
    """One group's fresh actions [T, B, N, ...]."""

    reals: Tensor
    probs: Tensor  # of each combination of its choices. An agent that makes no move has the first.
    entropy: Tensor  # exact for the choices, and a sample's for the reals


class Sac(ActionCritics):
    settings_type = SacSettings
    head = "soft"
    keeps_limits = True
    fixed_on_resume = ("optimiser", "scale_rewards", "critic_hidden", "whole_joint_action")

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: SacSettings) -> None:
        super().__init__(spec, model, rnn, settings, [(it.reals, math.prod(it.choices)) for it in spec.groups], count=2)
        first = torch.full((len(spec.groups),), math.log(settings.initial_temperature))
        self.log_alpha = nn.ParameterList([first])
        self.temperature_optimiser = Optimiser(self.log_alpha, "adam", max_grad_norm=10.0)

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return sac_defaults(task, remembers)

    @classmethod
    def check(cls, name: str, spec: Spec, settings: SacSettings, batch_envs: int) -> None:
        check_combinations(name, spec)

    def targets(self) -> Iterable[tuple[nn.Module, nn.Module]]:
        return [(self.target_critics, self.critics), (self.target_reader, self.reader)]

    def observe(self, fresh: Trajectory, env_steps: int, progress: float) -> dict[str, Tensor]:
        self.widen_actions(fresh)
        return self.take_in(fresh.steps)

    @capturable
    @torch.no_grad()
    def take_in(self, steps: Step) -> dict[str, Tensor]:
        self.move_normalisers(steps)
        return {}

    @capturable
    @compilable
    def step(self, sample: Sample, actors_due: bool, progress: Scalar) -> tuple[dict[str, Tensor], Tensor]:
        settings, inputs = self.settings, self.policy.inputs(sample.batch)
        with settings.precision(sample.weights.device):
            targets = self.critic_targets(sample, inputs)
            steps, replayed, context = self.replayed(sample, inputs)
            taken = [self._taken(index, actions) for index, actions in enumerate(replayed)]
            values = torch.cat(self._expected(self.critics, context, taken, lowest=False), -1)
            critic_loss, metrics, errors = self.critic_loss(steps, values, targets, sample.weights)
        critic_lr = settings.annealed(settings.critic_lr, progress)
        metrics["critic_grad_norm"] = self.critic_optimiser.step(critic_loss, critic_lr)
        if not actors_due:
            return metrics, errors

        with settings.precision(sample.weights.device):
            unrolled = sample.unroll(self.policy, inputs, stop=sample.length)
            sampled = self.sample_actions(steps, unrolled, sample.generator)
            actor_loss, logged = self.actor_loss(steps, context, unrolled, sampled)
        actor_lr = settings.annealed(settings.actor_lr, progress)
        logged["actor_grad_norm"] = self.actor_optimiser.step(actor_loss, actor_lr)

        self.temperature_optimiser.step(self.temperature_loss(steps, unrolled, sampled), settings.temperature_lr)
        self.log_alpha[0].data.clamp_(*LOG_ALPHA_BOUNDS)
        self.move_targets(settings.target_tau)
        return metrics | logged, errors

    @torch.no_grad()
    def critic_targets(self, sample: Sample, inputs: Sequence[Inputs]) -> Tensor:
        """y [length, B, agents]. The entropy of the next action counts with the reward, so n-step targets have all."""
        following = slice(sample.burn_in + 1, None)
        steps, unrolled = rows(sample.batch.steps, following), sample.unroll(self.policy, inputs, start=1)
        sampled = self.sample_actions(steps, unrolled, sample.generator)
        encoded = [  # as the other agents' critics see them
            actor.encode(run.distribution.with_choices(own.reals, sample.generator))
            for actor, run, own in zip(self.policy.actors, unrolled, sampled, strict=True)
        ]
        context = self.context(
            self.target_reader, steps, rows(tuple(inputs), following), unrolled, as_run(steps, encoded)
        )
        values = torch.cat(self._expected(self.target_critics, context, sampled), -1)
        bonus = torch.cat([alpha * it.entropy for alpha, it in zip(self.log_alpha[0].exp(), sampled, strict=True)], -1)
        values, bonus = (
            torch.cat([torch.zeros_like(it[:1]), it]) for it in (values, bonus)
        )  # none reads the first row
        steps = rows(sample.batch.steps, slice(sample.burn_in, None))
        rewards = self.objective.centred(steps) / self.return_scale.scale + self.objective.gamma() * bonus
        return self.target(rewards, values, self.objective.status(steps), self.objective.gamma())[: sample.length]

    def sample_actions(
        self, steps: Step, unrolled: Sequence[Unrolled], generator: torch.Generator | None
    ) -> list[Sampled]:
        found = []
        for step, run in zip(steps.groups, unrolled, strict=True):
            reals, log_density = run.distribution.squashed(generator)
            probs, entropy = run.distribution.combinations()
            moving, first = moves(step), torch.arange(probs.shape[-1], device=probs.device) == 0
            probs = torch.where(moving.unsqueeze(-1), probs, first)
            found.append(Sampled(reals * moving.unsqueeze(-1), probs, (entropy - log_density) * moving))
        return found

    def actor_loss(
        self, steps: Step, context: Context, unrolled: Sequence[Unrolled], sampled: Sequence[Sampled]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        values = self._expected(self.critics, map_arrays(Tensor.detach, context), sampled, fixed=True)
        total, metrics = self.policy.auxiliary(unrolled, steps.groups)
        for index, (group, step) in enumerate(zip(self.spec.groups, steps.groups, strict=True)):
            alpha, entropy, acted = self.log_alpha[0][index].detach().exp(), sampled[index].entropy, acts(step.status)
            loss = masked_mean(self.action_loss(values[index], unrolled[index].distribution) - alpha * entropy, acted)
            total = total + loss
            metrics[f"actor_loss/{group.name}"], metrics[f"temperature/{group.name}"] = loss.detach(), alpha
            metrics[f"entropy/{group.name}"] = masked_mean(entropy.detach(), acted)
        assert isinstance(total, Tensor)
        return total, metrics

    def temperature_loss(self, steps: Step, unrolled: Sequence[Unrolled], sampled: Sequence[Sampled]) -> Tensor:
        settings, excess = self.settings, []
        for group, step, run, own in zip(self.spec.groups, steps.groups, unrolled, sampled, strict=True):
            target = (
                settings.continuous_entropy * group.reals + settings.discrete_entropy * run.distribution.most_entropy()
            )
            excess.append(masked_mean(own.entropy.detach() - target, acts(step.status)))
        return (self.log_alpha[0] * torch.stack(excess)).sum()

    def _taken(self, index: int, encoded: Tensor) -> Sampled:
        """Replayed actions, whose choices are certain."""
        actions = self.policy.actors[index].head.actions
        options, reals = encoded[..., : actions.options], encoded[..., actions.options :]
        return Sampled(reals, actions.combination(options), reals[..., :0])

    def _expected(
        self,
        critics: nn.ModuleList,
        context: Context,
        sampled: Sequence[Sampled],
        lowest: bool = True,
        fixed: bool = False,
    ) -> list[Tensor]:
        """Each group's values [T, B, N] of these actions: the `lowest` critic's, or else every one's, stacked."""
        pieces = self.with_own(context, [own.reals for own in sampled])
        each = [critic.apart(*pieces, fixed=fixed) for critic in critics]  # type: ignore[operator]
        values = [torch.stack(group) for group in zip(*each, strict=True)]
        return [((q.amin(0) if lowest else q) * own.probs).sum(-1) for q, own in zip(values, sampled, strict=True)]


class Masac(Sac):
    pass


class Isac(Sac):
    central = False
