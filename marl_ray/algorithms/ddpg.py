"""MADDPG (Lowe et al. 2017), IDDPG and MATD3 (Ackermann et al. 2019).

    y_i         = r_i + gamma * (1 - terminated) * Q_target_i(s', mu_target(o'))
    critic loss = (Q_i(s, a) - y_i)^2
    actor loss  = -Q_i(s, mu_i(o_i), the other agents' replayed actions)

IDDPG's critics see only their own agent's observation and action. MATD3 has two critics and takes the lower target,
adds noise to the target's actions, and moves actors and targets less often.
"""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from typing import Annotated, ClassVar, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from marl_ray.algorithms.defaults import Sections, ddpg_defaults, matd3_defaults
from marl_ray.algorithms.off_policy import OffPolicy, ReplaySettings, Sample
from marl_ray.algorithms.reward_sharing import RewardSharing
from marl_ray.data.spec import Spec
from marl_ray.data.status import acts, alive, has_future
from marl_ray.data.trajectory import Step, Trajectory, map_arrays, rows
from marl_ray.maths.losses import masked_mean
from marl_ray.maths.returns import n_step_returns
from marl_ray.nets.acceleration import capturable, compilable
from marl_ray.nets.actor import Inputs, Unrolled
from marl_ray.nets.critic_input import CriticInput
from marl_ray.nets.critics import Critic
from marl_ray.nets.normaliser import ReturnScale
from marl_ray.nets.optimiser import Scalar
from marl_ray.nets.settings import ModelSettings, Rnn
from marl_ray.support.settings import Count, Lowered, NonNegative, Positive, Share, Widths

HISTOGRAM_BINS = 10
Context = tuple[tuple[Tensor, ...], ...]  # pieces of the critics' input, each with a [T, B, N, ...] for every group


class DdpgSettings(ReplaySettings):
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
    actor_delay: Count = 1
    """Critic steps for each step of the actors and the targets."""
    target_noise: NonNegative = 0.0
    """Deviation of the noise on the target actors' continuous actions."""
    target_noise_clip: NonNegative = 0.5
    """That noise is clipped to this size."""


class Ddpg(OffPolicy):
    settings_type = DdpgSettings
    head = "deterministic"
    learning_rates = ("actor_lr", "critic_lr", "target_tau")
    fixed_on_resume = ("optimiser", "scale_rewards", "critic_hidden", "twin_critics")
    central: ClassVar[bool] = True
    explored: Tensor  # how far the noise has fallen, from 0 to 1
    of_others: Tensor  # [agents, joint action] 1 where the entry is another agent's

    def __init__(self, spec: Spec, model: ModelSettings, rnn: Rnn, settings: DdpgSettings) -> None:
        super().__init__(spec, model, rnn, settings)
        actors, sizes = self.policy.actors, [group.action_size for group in spec.groups for _ in group.agents]
        self.sharing = RewardSharing(spec, one_per_team=False)
        self.critic_input = CriticInput(spec, actors, normalise=self.central and model.normalise_observations)
        self.return_scale = ReturnScale(self.sharing.size)
        shared = self.critic_input.joint_size + sum(sizes) if self.central else 0
        groups = zip(self.critic_input.own_sizes, spec.groups, actors, strict=True)
        shapes = [(own + shared + group.action_size, 1, actor.copies) for own, group, actor in groups]
        # They start flat, or the actors would first climb the slopes of their random weights.
        self.critics = nn.ModuleList(
            Critic(shapes, settings.critic_hidden, gain=0.01) for _ in range(1 + settings.twin_critics)
        )
        self.target_policy = deepcopy(self.policy).requires_grad_(False)
        self.target_critics = deepcopy(self.critics).requires_grad_(False)
        # Only the critics' loss shapes a CNN: an actor's would bend it to please the critic (Yarats et al. 2021).
        cnns = nn.ModuleList(actor.cnns for actor in actors)
        self.actor_optimiser = settings.make_optimiser(self.policy, settings.max_grad_norm, without=cnns)
        self.critic_optimiser = settings.make_optimiser(nn.ModuleList([self.critics, cnns]), settings.max_grad_norm)
        self.register_buffer("explored", torch.zeros(()))
        others = (1 - torch.eye(len(sizes))).repeat_interleave(torch.tensor(sizes), 1) if self.central else None
        self.register_buffer("of_others", others, persistent=False)
        self._critic_steps = 0
        self._set_noise()

    @classmethod
    def defaults(cls, spec: Spec, remembers: bool) -> Sections:
        return ddpg_defaults(spec, remembers)

    def restored(self) -> None:
        self._critic_steps = int(self.critic_optimiser.steps.tensors()[0])

    def targets(self) -> Iterable[tuple[nn.Module, nn.Module]]:
        return [(self.target_policy, self.policy), (self.target_critics, self.critics)]

    def observe(self, fresh: Trajectory, env_steps: int, progress: float) -> dict[str, Tensor]:
        return self.take_in(fresh, min(1.0, 2.0 * progress))

    @capturable
    @torch.no_grad()
    def take_in(self, fresh: Trajectory, explored: Scalar) -> dict[str, Tensor]:
        steps = fresh.steps
        self.policy.observe(steps)
        self.critic_input.observe(steps)
        if self.settings.scale_rewards:
            self.return_scale.update(self.sharing.rewards(steps), self.sharing.status(steps), self.settings.gamma)
        self.explored.copy_(self.explored.clamp(min=explored))
        return {"noise": self._set_noise()} | self._histograms(fresh)

    def learn(self, sample: Sample, progress: float) -> tuple[dict[str, Tensor], Tensor]:
        self._critic_steps += 1
        return self.step(sample, self._critic_steps % self.settings.actor_delay == 0, progress)

    @capturable
    @compilable
    def step(self, sample: Sample, actors_due: bool, progress: Scalar) -> tuple[dict[str, Tensor], Tensor]:
        """The critics' step and then, if it is due, the actors' and the targets'."""
        settings, learned = self.settings, slice(sample.burn_in, sample.burn_in + sample.length)
        inputs, steps = self.policy.inputs(sample.batch), rows(sample.batch.steps, learned)
        groups = zip(self.policy.actors, sample.batch.decisions, strict=True)
        replayed = _as_run(steps, [actor.encode(decisions.actions[learned]) for actor, decisions in groups])

        with settings.precision(sample.weights.device):
            targets = self.critic_targets(sample, inputs)
            unrolled: Sequence[Unrolled | None] = [None] * len(inputs)
            if self.critic_input.needs_unroll:
                unrolled = sample.unroll(self.policy, inputs, stop=sample.length)
            context = self._context(steps, rows(tuple(inputs), learned), unrolled, replayed)
            critic_loss, metrics, errors = self.critic_loss(steps, context, replayed, targets, sample.weights)
        critic_lr = settings.annealed(settings.critic_lr, progress)
        metrics["critic_grad_norm"] = self.critic_optimiser.step(critic_loss, critic_lr)
        if not actors_due:
            return metrics, errors

        with settings.precision(sample.weights.device):
            intents = sample.unroll(self.policy, inputs, stop=sample.length)
            actor_loss, logged = self.actor_loss(steps, context, intents, sample.generator)
        actor_lr = settings.annealed(settings.actor_lr, progress)
        logged["actor_grad_norm"] = self.actor_optimiser.step(actor_loss, actor_lr)
        self.move_targets(settings.target_tau)
        return metrics | logged, errors

    @torch.no_grad()
    def critic_targets(self, sample: Sample, inputs: Sequence[Inputs]) -> Tensor:
        """y [length, B, agents]. The target actors see the rows after those that are learned from."""
        settings, following = self.settings, slice(sample.burn_in + 1, None)
        steps, intents = rows(sample.batch.steps, following), sample.unroll(self.target_policy, inputs, start=1)
        actions = []
        for actor, intent in zip(self.policy.actors, intents, strict=True):
            actions.append(action := actor.encode(intent.distribution.mode()))
            if settings.target_noise:
                reals, limit = action[..., actor.head.actions.options :], settings.target_noise_clip
                noise = torch.randn(reals.shape, generator=sample.generator, device=reals.device)
                reals.add_((settings.target_noise * noise).clamp(-limit, limit)).clamp_(-1, 1)
        actions = _as_run(steps, actions)
        context = self._context(steps, rows(tuple(inputs), following), intents, actions)
        values = torch.stack([critic(*context, actions) for critic in self.target_critics]).amin(0)
        values = torch.cat([torch.zeros_like(values[:1]), values])  # no target reads the first row's
        steps = rows(sample.batch.steps, slice(sample.burn_in, None))
        rewards, status = self.sharing.rewards(steps) / self.return_scale.scale, self.sharing.status(steps)
        return n_step_returns(rewards, values, status, settings.gamma, settings.n_step or 1)[: sample.length]

    def critic_loss(
        self, steps: Step, context: Context, replayed: Sequence[Tensor], targets: Tensor, weights: Tensor
    ) -> tuple[Tensor, dict[str, Tensor], Tensor]:
        """The loss, summed over groups; scalars to log; and each sequence's mean absolute TD error."""
        loss_mask = alive(self.sharing.status(steps))
        values = torch.stack([critic(*context, replayed) for critic in self.critics])
        squares = weights.unsqueeze(-1) * (values - targets).square().sum(0)
        losses = [masked_mean(squares[..., where], loss_mask[..., where]) for where in self.spec.slices]
        q, scale = values[0].detach(), self.return_scale.scale
        errors = (q - targets).abs() * loss_mask
        metrics = {f"critic_loss/{group.name}": it.detach() for group, it in zip(self.spec.groups, losses, strict=True)}
        metrics |= {"mean_q": masked_mean(q * scale, loss_mask), "td_error": masked_mean(errors * scale, loss_mask)}
        return torch.stack(losses).sum(), metrics, errors.sum((0, 2)) / loss_mask.sum((0, 2)).clamp(min=1)

    def actor_loss(
        self, steps: Step, context: Context, intents: Sequence[Unrolled], generator: torch.Generator | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Each agent's own action comes from its actor. The others' are in `context`, as they were replayed."""
        settings = self.settings
        own = [intent.distribution.relaxed(settings.gumbel_temperature, generator) for intent in intents]
        values = self.critics[0](*map_arrays(Tensor.detach, context), _as_run(steps, own), fixed=True)
        total, metrics = self.policy.auxiliary(intents, steps.groups)
        for group, step, intent, where in zip(self.spec.groups, steps.groups, intents, self.spec.slices, strict=True):
            penalty = settings.output_penalty * intent.distribution.outputs.square().mean(-1)
            loss = masked_mean(penalty - values[..., where], acts(step.status))
            total, metrics[f"actor_loss/{group.name}"] = total + loss, loss.detach()
        assert isinstance(total, Tensor)
        return total, metrics

    def _context(
        self, steps: Step, inputs: Sequence[Inputs], intents: Sequence[Unrolled | None], actions: Sequence[Tensor]
    ) -> Context:
        """All that the critics see but their own agent's action."""
        views = tuple(self.critic_input.own(steps, inputs, intents))
        if not self.central:
            return (views,)
        state = self.critic_input.joint(steps, inputs, intents).unsqueeze(-2)
        joint_action = torch.cat([it.flatten(2) for it in actions], -1).unsqueeze(-2)
        states = tuple(state.expand(*view.shape[:-1], -1) for view in views)
        return views, states, tuple(joint_action * self.of_others[where] for where in self.spec.slices)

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


def _as_run(steps: Step, actions: Sequence[Tensor]) -> list[Tensor]:
    """Zero for agents that have gone or are waiting. One at a time limit stands for the action that it would take."""
    moves = [(acts(it.status) | (has_future(it.status) & ~alive(it.status))).unsqueeze(-1) for it in steps.groups]
    return [action * it for action, it in zip(actions, moves, strict=True)]


class Maddpg(Ddpg):
    pass


class Iddpg(Ddpg):
    central = False


class Matd3(Ddpg):
    """Its defaults turn on `twin_critics`, `actor_delay` and `target_noise`."""

    @classmethod
    def defaults(cls, spec: Spec, remembers: bool) -> Sections:
        return matd3_defaults(spec, remembers)
