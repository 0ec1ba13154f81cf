"""Losses, and averages over the rows that count. Nothing here waits for a GPU."""

import torch
from torch import Tensor

from marl_ray.maths import across


def masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """The mean of `values` where `mask` is true, or 0 if it nowhere is. Both have the same shape.

    With several learners, each divides by their mean count. The mean of their results, and of their gradients, is then
    that of the whole batch, however unevenly the rows that count are spread.
    """
    return torch.where(mask, values, 0.0).sum() / _count(mask)


def masked_means(terms: list[Tensor], mask: Tensor) -> Tensor:
    """`masked_mean` of each term, in one pass."""
    return torch.where(mask, torch.stack(terms), 0.0).flatten(1).sum(1) / _count(mask)


def _count(mask: Tensor) -> Tensor:
    return across.mean(mask.sum()).clamp(min=1 / across.learners())


def standardise(values: Tensor, mask: Tensor) -> Tensor:
    """Shift and scale so that the entries that count have mean 0 and variance 1, over all learners."""
    centred = values - across.mean(masked_mean(values, mask))
    return centred / (across.mean(masked_mean(centred.square(), mask)).sqrt() + 1e-8)


def optimistic_weights(q_tot: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """Full weight where the mixer underestimates, `alpha` elsewhere (Rashid et al. 2020)."""
    return torch.where(q_tot < targets, 1.0, alpha)


def central_weights(took_greedy: Tensor, greedy_values: Tensor, targets: Tensor, alpha: float) -> Tensor:
    """Full weight on the greedy joint action and on any that did better, `alpha` elsewhere (Rashid et al. 2020)."""
    return torch.where(took_greedy | (targets > greedy_values), 1.0, alpha)


def truncated_policy_gradient(log_probs: Tensor, ratio: Tensor, advantages: Tensor) -> Tensor:
    """The plain policy gradient's objective, with IMPALA's weight min(1, ratio) (Espeholt et al. 2018, section 4.2).

    On lagging data, a policy would otherwise flee without end from a bad action that it has already given up.
    """
    return ratio.detach().clamp(max=1) * log_probs * advantages


def clipped_surrogate(ratio: Tensor, advantages: Tensor, clip: float) -> Tensor:
    """PPO's objective, to be maximised (Schulman et al. 2017, eq. 7), entry by entry."""
    return torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
