"""Action distributions."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Protocol

import torch
from torch import Tensor

from marl_ray.models.constants import ILLEGAL

HALF_LOG_TAU = 0.5 * math.log(math.tau)


class Distribution(Protocol):
    def sample(self, generator: torch.Generator | None) -> Tensor: ...
    def mode(self) -> Tensor: ...
    def log_prob(self, actions: Tensor) -> Tensor: ...
    def entropy(self) -> Tensor: ...


def drawn_like(draw: Callable[..., Tensor], like: Tensor, generator: torch.Generator | None) -> Tensor:
    """The exporter takes no generator, not even None."""
    return draw(like.shape, device=like.device, **({"generator": generator} if generator else {}))


class Categorical:
    def __init__(self, logits: Tensor, masks: Tensor | None) -> None:
        if masks is not None:
            logits = torch.where(masks, logits, ILLEGAL)
        # Choices go first: on a CPU, reductions over a short last axis are several times slower.
        self._log_probs = logits.movedim(-1, 0).contiguous().log_softmax(0)

    def sample(self, generator: torch.Generator | None) -> Tensor:
        cumulative = self._log_probs.exp().cumsum_(0)
        # A point in (0, total] cannot fall on a choice of zero width, so rounding never picks an illegal action.
        point = (1 - drawn_like(torch.rand, cumulative[-1], generator)) * cumulative[-1]
        return (cumulative < point).sum(0)

    def mode(self) -> Tensor:
        return self._log_probs.max(0).indices

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._log_probs.gather(0, actions[None]).squeeze(0)

    def entropy(self) -> Tensor:
        return -(self._log_probs.exp() * self._log_probs).sum(0)

    def kl(self, other: "Categorical") -> Tensor:
        """KL(self || other). With the same masks on both, it is over the legal actions."""
        return (self._log_probs.exp() * (self._log_probs - other._log_probs)).sum(0)

    def surprise(self, masks: Tensor | None) -> Tensor:
        """The mean of -log p over the legal actions. Unlike entropy's, its gradient lasts as a p nears 0."""
        if masks is None:
            return -self._log_probs.mean(0)
        return -(self.log_probabilities() * masks).sum(-1) / masks.sum(-1).clamp(min=1)

    def probabilities(self) -> Tensor:
        return self._log_probs.exp().movedim(0, -1)

    def log_probabilities(self) -> Tensor:
        return self._log_probs.movedim(0, -1)


class Gaussian:
    def __init__(self, mean: Tensor, log_std: Tensor) -> None:
        self._mean, self._log_std = mean, log_std

    def sample(self, generator: torch.Generator | None) -> Tensor:
        noise = drawn_like(torch.randn, self._mean, generator)
        return self._mean + self._log_std.exp() * noise

    def mode(self) -> Tensor:
        return self._mean

    def log_prob(self, actions: Tensor) -> Tensor:
        z = (actions - self._mean) / self._log_std.exp()
        return (-0.5 * z.square() - self._log_std - HALF_LOG_TAU).sum(-1)

    def entropy(self) -> Tensor:
        return (self._log_std + 0.5 + HALF_LOG_TAU).sum(-1).expand(self._mean.shape[:-1])

    def kl(self, other: "Gaussian") -> Tensor:
        log_ratio, shift = self._log_std - other._log_std, (self._mean - other._mean) / other._log_std.exp()
        return (0.5 * ((2 * log_ratio).exp() + shift.square() - 1) - log_ratio).sum(-1)


class Composite:
    """Independent choices [..., choices] and reals [..., reals], side by side in one array of floats."""

    def __init__(self, chosen: Categorical, reals: Gaussian, choices: int) -> None:
        self.chosen, self.reals, self._choices = chosen, reals, choices

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return torch.cat([self.chosen.sample(generator).float(), self.reals.sample(generator)], -1)

    def mode(self) -> Tensor:
        return torch.cat([self.chosen.mode().float(), self.reals.mode()], -1)

    def log_prob(self, actions: Tensor) -> Tensor:
        chosen, reals = actions[..., : self._choices].long(), actions[..., self._choices :]
        return self.chosen.log_prob(chosen).sum(-1) + self.reals.log_prob(reals)

    def entropy(self) -> Tensor:
        return self.chosen.entropy().sum(-1) + self.reals.entropy()

    def kl(self, other: "Composite") -> Tensor:
        return self.chosen.kl(other.chosen).sum(-1) + self.reals.kl(other.reals)

    def probabilities(self) -> Tensor:
        return self.chosen.probabilities()


class EpsilonGreedy:
    """The legal action of the highest value or, with probability `epsilon`, any legal action."""

    def __init__(self, values: Tensor, masks: Tensor | None, epsilon: Tensor) -> None:
        self.values = values  # [..., choices], not masked: a mask's large number must never reach a mixer
        self.masks, self._epsilon = masks, epsilon

    def sample(self, generator: torch.Generator | None) -> Tensor:
        return self._mixture.sample(generator)

    def mode(self) -> Tensor:
        legal = self.values if self.masks is None else torch.where(self.masks, self.values, -torch.inf)
        return legal.detach().max(-1).indices

    def log_prob(self, actions: Tensor) -> Tensor:
        return self._mixture.log_prob(actions)

    def entropy(self) -> Tensor:
        return self._mixture.entropy()

    def probabilities(self) -> Tensor:
        return self._mixture.probabilities()

    @cached_property
    def _mixture(self) -> Categorical:
        legal = torch.ones_like(self.values) if self.masks is None else self.masks.float()
        probs = legal * (self._epsilon / legal.sum(-1, keepdim=True).clamp(min=1))
        greedy = self.mode().unsqueeze(-1)
        probs.scatter_add_(-1, greedy, (1 - self._epsilon).expand(greedy.shape))
        return Categorical(probs.log_().clamp_(min=ILLEGAL), None)
