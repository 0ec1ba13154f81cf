"""MADDPG (Lowe et al. 2017), IDDPG and MATD3 (Ackermann et al. 2019).

    y_i         = r_i + gamma * (1 - terminated) * Q_target_i(s', mu_target(o'))
    critic loss = (Q_i(s, a) - y_i)^2
    actor loss  = -Q_i(s, mu_i(o_i), the other agents' replayed actions)

IDDPG's critics see only their own agent's observation and action. MATD3 has two critics and takes the lower target,
adds noise to the target's actions, and moves actors and targets less often.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from marl_ray.algorithms.action_critics import ActionCritics, ActionCriticSettings, Context, as_run
from marl_ray.algorithms.defaults import ddpg_defaults, matd3_defaults
from marl_ray.algorithms.off_policy import Sample
from marl_ray.config.model import ModelSettings, Rnn
from marl_ray.data.spec import Spec
from marl_ray.data.status import acts
from marl_ray.data.traits import Task
from marl_ray.data.trajectory import Step, Trajectory, map_arrays, rows
from marl_ray.maths.losses import masked_mean
from marl_ray.models.actor import Inputs, Unrolled
from marl_ray.optim.acceleration import capturable, compilable
from marl_ray.optim.optimiser import Scalar
from marl_ray.support.settings import Lowered, NonNegative, Positive
from marl_ray.support.values import Values

HISTOGRAM_BINS = 10


class DdpgSettings(ActionCriticSettings):
    noise: Annotated[Literal["gaussian", "ou"], Lowered] = "gaussian"
    """The noise on continuous actions: `gaussian`, or `ou` (Ornstein-Uhlenbeck), which starts each episode at 0."""
    noise_start: NonNegative = 0.5
    """Its deviation at first, where an action's bounds are -1 and 1."""
    noise_final: NonNegative = 0.1
    """Its deviation from half of the run's budget on."""
    ou_theta: Annotated[Positive, Field(le=1)] = 0.15
    """The share of Ornstein-Uhlenbeck noise that is forgotten at each step."""
    gumbel_temperature: Positive = 1.0
    """Of the Gumbel-softmax that gives discrete actions a gradient."""
    output_penalty: NonNegative = 0.001
    """Weight of the actors' squared outputs, which keeps tanh and softmax from saturating."""
    twin_critics: bool = False
    """Train two critics, and take the lower of their targets."""
    target_noise: NonNegative = 0.0
    """Deviation of the noise on the target actors' continuous actions."""
    target_noise_clip: NonNegative = 0.5
    """That noise is clipped to this size."""


class Ddpg(ActionCritics):
    settings_type = DdpgSettings
    head = "deterministic"
    fixed_on_resume = ("optimiser", "scale_rewards", "critic_hidden", "twin_critics", "whole_joint_action")
    explored: Tensor  # how far the noise has fallen, from 0 to 1

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: DdpgSettings) -> None:
        own = [(group.action_size, 1) for group in spec.groups]
        super().__init__(spec, model, rnn, settings, own, count=1 + settings.twin_critics)
        self.target_policy = deepcopy(self.policy).requires_grad_(False)
        self.register_buffer("explored", torch.zeros(()))
        self._set_noise()

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return ddpg_defaults(task, remembers)

    def targets(self) -> Iterable[tuple[nn.Module, nn.Module]]:
        return [
            (self.target_policy, self.policy),
            (self.target_critics, self.critics),
            (self.target_reader, self.reader),
        ]

    def observe(self, fresh: Trajectory, env_steps: int, progress: float) -> dict[str, Tensor]:
        self.widen_actions(fresh)
        for target, actor in zip(self.target_policy.actors, self.policy.actors, strict=True):
            target.head.actions.reach.copy_(actor.head.actions.reach)
        return self.take_in(fresh, min(1.0, 2.0 * progress))

    @capturable
    @torch.no_grad()
    def take_in(self, fresh: Trajectory, explored: Scalar) -> dict[str, Tensor]:
        self.move_normalisers(fresh.steps)
        self.explored.copy_(self.explored.clamp(min=explored))
        return {"noise": self._set_noise()} | self._histograms(fresh)

    @capturable
    @compilable
    def step(self, sample: Sample, actors_due: bool, progress: Scalar) -> tuple[dict[str, Tensor], Tensor]:
        settings, inputs = self.settings, self.policy.inputs(sample.batch)
        with settings.precision(sample.weights.device):
            targets = self.critic_targets(sample, inputs)
            steps, replayed, context = self.replayed(sample, inputs)
            values = self._values(self.critics, context, replayed)
            critic_loss, metrics, errors = self.critic_loss(steps, values, targets, sample.weights)
        critic_lr = settings.annealed(settings.critic_lr, progress)
        metrics["critic_grad_norm"] = self.critic_optimiser.step(critic_loss, critic_lr)
        if not actors_due:
            return metrics, errors

        with settings.precision(sample.weights.device):
            unrolled = sample.unroll(self.policy, inputs, stop=sample.length)
            actor_loss, logged = self.actor_loss(steps, context, unrolled, sample.generator)
        actor_lr = settings.annealed(settings.actor_lr, progress)
        logged["actor_grad_norm"] = self.actor_optimiser.step(actor_loss, actor_lr)
        self.move_targets(settings.target_tau)
        return metrics | logged, errors

    @torch.no_grad()
    def critic_targets(self, sample: Sample, inputs: Sequence[Inputs]) -> Tensor:
        """y [length, B, agents]. The target actors see the rows after those that are learned from."""
        settings, following = self.settings, slice(sample.burn_in + 1, None)
        steps, unrolled = rows(sample.batch.steps, following), sample.unroll(self.target_policy, inputs, start=1)
        actions = []
        for actor, run in zip(self.policy.actors, unrolled, strict=True):
            actions.append(action := actor.encode(run.distribution.mode()))
            if settings.target_noise:
                reals, limit = action[..., actor.head.actions.options :], settings.target_noise_clip
                noise = torch.randn(reals.shape, generator=sample.generator, device=reals.device)
                reals.copy_(actor.head.actions.clip(reals + (settings.target_noise * noise).clamp(-limit, limit)))
        actions = as_run(steps, actions)
        context = self.context(self.target_reader, steps, rows(tuple(inputs), following), unrolled, actions)
        values = self._values(self.target_critics, context, actions).amin(0)
        values = torch.cat([torch.zeros_like(values[:1]), values])  # no target reads the first row's
        steps = rows(sample.batch.steps, slice(sample.burn_in, None))
        rewards, status = self.objective.centred(steps) / self.return_scale.scale, self.objective.status(steps)
        return self.target(rewards, values, status, self.objective.gamma())[: sample.length]

    def actor_loss(
        self, steps: Step, context: Context, unrolled: Sequence[Unrolled], generator: torch.Generator | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Each agent's own action comes from its actor. The others' are in `context`, as they were replayed."""
        settings = self.settings
        own = [run.distribution.relaxed(settings.gumbel_temperature, generator) for run in unrolled]
        values = self.critics[0](*self.with_own(map_arrays(Tensor.detach, context), as_run(steps, own)), fixed=True)
        total, metrics = self.policy.auxiliary(unrolled, steps.groups)
        for group, step, run, where in zip(self.spec.groups, steps.groups, unrolled, self.spec.slices, strict=True):
            penalty = settings.output_penalty * run.distribution.saturation()
            loss = masked_mean(penalty + self.action_loss(values[..., where], run.distribution), acts(step.status))
            total, metrics[f"actor_loss/{group.name}"] = total + loss, loss.detach()
        assert isinstance(total, Tensor)
        return total, metrics

    def _values(self, critics: nn.ModuleList, context: Context, actions: Sequence[Tensor]) -> Tensor:
        """[critics, T, B, agents]"""
        pieces = self.with_own(context, actions)
        return torch.stack([critic(*pieces) for critic in critics])

    def _set_noise(self) -> Tensor:
        settings = self.settings
        scale = settings.noise_start * (1 - self.explored) + settings.noise_final * self.explored
        for actor in self.policy.actors:
            actor.head.get_buffer("noise_scale").copy_(scale)
            actor.head.get_buffer("noise_theta").fill_(settings.ou_theta if settings.noise == "ou" else 1.0)
        return scale

    def _histograms(self, fresh: Trajectory) -> dict[str, Tensor]:
        """Each group's share of actions in each option, and of continuous components in each tenth of their range."""
        logged: dict[str, Tensor] = {}
        groups = zip(self.spec.groups, self.policy.actors, fresh.steps.groups, fresh.decisions, strict=True)
        for group, actor, step, decisions in groups:
            acted = acts(step.status[:-1]).unsqueeze(-1)
            chosen, reals = actor.encode(decisions.actions).split([sum(group.choices), group.reals], -1)
            counts = {"choices": (chosen * acted).sum((0, 1, 2))}
            if group.reals:
                bins = ((reals + 1) * HISTOGRAM_BINS / 2).long().clamp(0, HISTOGRAM_BINS - 1).flatten()
                counts["reals"] = reals.new_zeros(HISTOGRAM_BINS).index_add(
                    0, bins, acted.expand_as(reals).flatten() * 1.0
                )
            for kind, count in counts.items():
                shares = count / count.sum().clamp(min=1)
                logged |= {f"histogram/{group.name}_{kind}/{index}": it for index, it in enumerate(shares[:100])}
        return logged


class Maddpg(Ddpg):
    pass


class Iddpg(Ddpg):
    central = False


class Matd3(Ddpg):
    """Its defaults turn on `twin_critics`, `actor_delay` and `target_noise`."""

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return matd3_defaults(task, remembers)
