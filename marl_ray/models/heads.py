"""The last part of a policy: from features, or from a user's model's outputs, to actions."""

import math
from itertools import product
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from marl_ray.data.spec import Group
from marl_ray.models.actions import Actions
from marl_ray.models.constants import ILLEGAL, LOG_SPREAD_BOUNDS, SOFT_LOG_SPREAD, SPREAD_GAIN
from marl_ray.models.distributions import Categorical, Composite, Distribution, EpsilonGreedy, Gaussian, drawn_like
from marl_ray.models.layers import Output

SMOOTHING, VALUE_TEMPERATURE = 0.05, 0.1  # of `imitation`
EXPLORATION = ("epsilon", "noise_scale", "noise_theta")  # buffers that an algorithm sets, and no run inherits


class Drawn(NamedTuple):
    actions: Tensor
    log_probs: Tensor
    noise: Tensor  # [..., noise_size] the state of exploration that lasts from step to step


class _Bounded(torch.autograd.Function):
    """A clamp of log-deviations that passes any gradient which leads back inside. A plain one would trap them."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        bounded = x.clamp(*LOG_SPREAD_BOUNDS)
        ctx.save_for_backward(x - bounded)
        return bounded

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient * (gradient * ctx.saved_tensors[0] >= 0)


def _bounded(log_std: Tensor) -> Tensor:
    return _Bounded.apply(log_std) if log_std.requires_grad else log_std.clamp(*LOG_SPREAD_BOUNDS)


class Head(nn.Module):
    noise_size = 0

    def __init__(self, group: Group, width: int | None, copies: int, stretch: bool) -> None:
        """With no `width`, it is given outputs instead of features."""
        super().__init__()
        self.actions = Actions(group, stretch)
        self.action_shape: tuple[int, ...] = () if group.discrete else (len(group.choices) + group.reals,)
        self.linear = Output(width, self.count_outputs(group), copies, gain=0.01) if width else None

    @staticmethod
    def count_outputs(group: Group) -> int:
        return group.action_size

    def forward(self, x: Tensor, masks: Tensor | None, added: Tensor | None = None) -> Any:
        outputs = (self.linear(x) if self.linear else x).float()
        return self.distribution(outputs if added is None else outputs + added, masks)

    def distribution(self, outputs: Tensor, masks: Tensor | None) -> Any:
        raise NotImplementedError

    def draw(self, distribution: Any, noise: Tensor, generator: torch.Generator | None) -> Drawn:
        actions = distribution.sample(generator)
        return Drawn(actions, distribution.log_prob(actions), noise)

    def greedy(
        self, distribution: Any, masks: Tensor | None, epsilon: float | None, generator: torch.Generator | None
    ) -> Tensor:
        """The likeliest action, or with the chance `epsilon` any that is legal."""
        best = distribution.mode()
        if not epsilon:
            return best
        flags = best[..., :1] if self.action_shape else best
        strays = drawn_like(torch.rand, flags, generator) < epsilon
        return torch.where(strays, self._at_random(distribution, flags, masks, generator), best)

    def _at_random(
        self, distribution: Any, like: Tensor, masks: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        even = torch.zeros((*like.shape[: like.ndim - len(self.action_shape)], self.actions.options))
        return self.actions.join(Categorical(self.actions.logits(even, masks), None).sample(generator), even[..., :0])

    def imitation(self, distribution: Any, taught: Tensor) -> Tensor:
        """How far it is from the actions `taught` [..., choices + reals]: cross-entropy, and a squared error.

        A little of the target goes to every legal option, and no spread is fitted, so the policy goes on exploring.
        """
        actions, (log_probs, reals) = self.actions, self.meant(distribution)
        loss = (reals - taught[..., actions.choices :]).square().sum(-1)
        if not actions.choices:
            return loss
        legal = log_probs > ILLEGAL / 2
        chosen = log_probs.gather(-1, taught[..., : actions.choices, None].long())[..., 0]
        anyhow = torch.where(legal, log_probs, 0.0).sum(-1) / legal.sum(-1).clamp(min=1)
        return loss - torch.lerp(torch.where(chosen > ILLEGAL / 2, chosen, anyhow), anyhow, SMOOTHING).sum(-1)

    def meant(self, distribution: Any) -> tuple[Tensor, Tensor]:
        """Its log-probabilities [..., choices, most options], and its likeliest reals."""
        return distribution.logits.log_softmax(-1), distribution.reals

    def unpack(self, actions: Tensor) -> Tensor:
        """What this head draws, in the form that `Actions` takes."""
        return actions

    def probabilities(self, distribution: Any) -> Tensor:
        """[..., options] the chance that `draw` takes each option of each choice."""
        probs = distribution.probabilities()
        return probs if self.actions.discrete else probs[..., self.actions.owner, self.actions.option]


class StochasticHead(Head):
    """A softmax for each choice, and a Gaussian for the reals. Only the env's copy of a sample is clipped."""

    def __init__(self, group: Group, width: int | None, copies: int, stretch: bool) -> None:
        super().__init__(group, width, copies, stretch)
        if not group.discrete:
            self.spread = nn.Parameter(torch.full((copies, group.reals), -0.5 / SPREAD_GAIN))

    def distribution(self, outputs: Tensor, masks: Tensor | None) -> Distribution:
        actions = self.actions
        if actions.discrete:
            return Categorical(outputs, masks)
        reals = Gaussian(outputs[..., actions.options :], _bounded(SPREAD_GAIN * self.spread))
        if not actions.choices:
            return reals
        return Composite(Categorical(actions.logits(outputs, masks), None), reals, actions.choices)

    def meant(self, distribution: Any) -> tuple[Tensor, Tensor]:
        if self.actions.discrete:
            return (logs := distribution.log_probabilities().unsqueeze(-2)), logs[..., 0, :0]
        if not self.actions.choices:
            return distribution.mode(), distribution.mode()
        return distribution.chosen.log_probabilities(), distribution.reals.mode()


class ValueHead(Head):
    """A value for each combination of choices. Epsilon is a buffer, so it reaches the workers with the weights."""

    epsilon: Tensor
    combinations: Tensor  # [outputs, choices]

    def __init__(self, group: Group, width: int | None, copies: int, stretch: bool) -> None:
        super().__init__(group, width, copies, stretch)
        self.action_shape = ()
        self.register_buffer("epsilon", torch.ones(()))
        self.register_buffer("combinations", torch.tensor(list(product(*map(range, group.choices)))), persistent=False)

    @staticmethod
    def count_outputs(group: Group) -> int:
        return math.prod(group.choices)

    def distribution(self, outputs: Tensor, masks: Tensor | None) -> EpsilonGreedy:
        if masks is not None and not self.actions.discrete:
            masks = masks[..., self.combinations + self.actions.table[:, 0]].all(-1)
        return EpsilonGreedy(outputs, masks, self.epsilon)

    def _at_random(
        self, distribution: EpsilonGreedy, like: Tensor, masks: Tensor | None, generator: torch.Generator | None
    ) -> Tensor:
        return Categorical(torch.zeros_like(distribution.values), distribution.masks).sample(generator)

    def imitation(self, distribution: EpsilonGreedy, taught: Tensor) -> Tensor:
        """How far the best value is above the taught action's, softly: DQfD's margin, and CQL's penalty."""
        is_taught = (self.combinations == taught.unsqueeze(-2)).all(-1)
        values = distribution.values / VALUE_TEMPERATURE
        legal = values if distribution.masks is None else torch.where(distribution.masks | is_taught, values, ILLEGAL)
        return VALUE_TEMPERATURE * (legal.logsumexp(-1) - (values * is_taught).sum(-1))

    def unpack(self, actions: Tensor) -> Tensor:
        return actions if self.actions.discrete else self.combinations[actions].float()

    def probabilities(self, distribution: Any) -> Tensor:
        probs = distribution.probabilities()
        return probs if self.actions.discrete else probs @ self.actions.encode(self.combinations.float())


class Deterministic:
    """What a deterministic policy means to do: the best legal option of each choice, and reals squashed by tanh."""

    def __init__(self, actions: Actions, outputs: Tensor, masks: Tensor | None) -> None:
        self._actions, self.outputs = actions, outputs
        self.logits, self.reals = actions.logits(outputs, masks), actions.squash(outputs[..., actions.options :])

    def mode(self) -> Tensor:
        return self._actions.join(self.logits.max(-1).indices, self.reals) if self._actions.choices else self.reals

    def saturation(self) -> Tensor:
        """The mean square of its outputs, with each real's as a share of its reach."""
        options, reals = self.outputs.split([self._actions.options, self._actions.reals], -1)
        scaled = (
            torch.cat([options, reals / self._actions.reach_of(reals)], -1) if self._actions.stretched else self.outputs
        )
        return scaled.square().mean(-1)

    def probabilities(self) -> Tensor:
        probs = self.logits.softmax(-1)
        return probs.squeeze(-2) if self._actions.discrete else probs

    def relaxed(self, temperature: float, generator: torch.Generator | None) -> Tensor:
        """An encoded action. Its choices are one-hot, with a Gumbel-softmax's gradient (Jang et al. 2017)."""
        if not self._actions.choices:
            return self.reals
        logits = self.logits.movedim(-1, 0)
        uniform = torch.rand(logits.shape, generator=generator, device=logits.device).clamp_(min=1e-20)
        soft = (-(-uniform.log()).log() + logits).div(temperature).softmax(0)
        hard = torch.zeros_like(soft).scatter_(0, soft.max(0, keepdim=True).indices, 1.0)
        chosen, actions = (hard + (soft - soft.detach())).movedim(0, -1), self._actions
        by_option = chosen.squeeze(-2) if actions.choices == 1 else chosen[..., actions.owner, actions.option]
        return torch.cat([by_option, self.reals], -1)


class DeterministicHead(Head):
    """It explores by sampling each choice, and by adding Ornstein-Uhlenbeck noise x to the reals.

        x <- (1 - theta) * x + scale * sqrt(theta * (2 - theta)) * N(0, 1)

    so that x settles at a deviation of `noise_scale`. With theta = 1 the noise is Gaussian.
    """

    noise_scale: Tensor
    noise_theta: Tensor

    def __init__(self, group: Group, width: int | None, copies: int, stretch: bool) -> None:
        super().__init__(group, width, copies, stretch)
        self.noise_size = group.reals
        self.register_buffer("noise_scale", torch.ones(()))
        self.register_buffer("noise_theta", torch.ones(()))

    def distribution(self, outputs: Tensor, masks: Tensor | None) -> Deterministic:
        return Deterministic(self.actions, outputs, masks)

    def draw(self, distribution: Deterministic, noise: Tensor, generator: torch.Generator | None) -> Drawn:
        theta = self.noise_theta
        shock = torch.randn(noise.shape, generator=generator, device=noise.device)
        noise = (1 - theta) * noise + self.noise_scale * (theta * (2 - theta)).sqrt() * shock
        actions = self.actions.clip(distribution.reals + noise)  # the critic must learn from what the env ran
        if self.actions.choices:
            actions = self.actions.join(Categorical(distribution.logits, None).sample(generator), actions)
        return Drawn(actions, noise.new_zeros(noise.shape[:-1]), noise)


class SoftHead(Head):
    """Soft actor-critic's: a softmax for each choice, and for each real a mean and a log-deviation, before a tanh."""

    @staticmethod
    def count_outputs(group: Group) -> int:
        return group.action_size + group.reals

    def distribution(self, outputs: Tensor, masks: Tensor | None) -> "Soft":
        return Soft(self.actions, outputs, masks)

    def draw(self, distribution: "Soft", noise: Tensor, generator: torch.Generator | None) -> Drawn:
        return Drawn(distribution.sample(generator), noise.new_zeros(noise.shape[:-1]), noise)


class Soft(Deterministic):
    def __init__(self, actions: Actions, outputs: Tensor, masks: Tensor | None) -> None:
        super().__init__(actions, outputs[..., : actions.options + actions.reals], masks)
        self._log_std = _bounded(outputs[..., actions.options + actions.reals :] + SOFT_LOG_SPREAD)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self.with_choices(self.squashed(generator)[0], generator)

    def with_choices(self, reals: Tensor, generator: torch.Generator | None) -> Tensor:
        """An action of these reals and a sample of each choice."""
        if not self._actions.choices:
            return reals
        return self._actions.join(Categorical(self.logits, None).sample(generator), reals)

    def combinations(self) -> tuple[Tensor, Tensor]:
        """The chance of each combination of choices, in the order of `Actions.combination`, and their entropy."""
        if not self._actions.choices:
            return self.reals.new_ones((*self.reals.shape[:-1], 1)), self.reals.new_zeros(self.reals.shape[:-1])
        chosen = Categorical(self.logits, None)
        each = zip(chosen.probabilities().unbind(-2), self._actions.sizes, strict=True)
        probs, *later = (own[..., :size] for own, size in each)
        for own in later:
            probs = (probs.unsqueeze(-1) * own.unsqueeze(-2)).flatten(-2)
        return probs, chosen.entropy().sum(-1)

    def most_entropy(self) -> Tensor:
        """That of a uniform choice among the legal combinations."""
        return (self.logits > ILLEGAL).sum(-1).clamp(min=1).log().sum(-1)

    def squashed(self, generator: torch.Generator | None) -> tuple[Tensor, Tensor]:
        """Reals a = tanh(u) with u ~ N(mean, deviation), through which gradients flow, and their log-density."""
        if not self._actions.reals:
            return self.reals.detach(), self.reals.new_zeros(self.reals.shape[:-1])
        gaussian = Gaussian(self.outputs[..., self._actions.options :], self._log_std)
        u = gaussian.sample(generator)
        x = u / self._actions.reach_of(u)
        log_slope = 2 * (math.log(2) - x - nn.functional.softplus(-2 * x))  # log(1 - tanh(x)^2), but never infinite
        return self._actions.squash(u), gaussian.log_prob(u) - log_slope.sum(-1)


HEADS: dict[str, type[Head]] = {
    "stochastic": StochasticHead,
    "sequential": StochasticHead,
    "value": ValueHead,
    "deterministic": DeterministicHead,
    "soft": SoftHead,
}
