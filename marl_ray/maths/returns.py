"""Advantages and value targets."""

import torch
from torch import Tensor

from marl_ray.data.status import alive, has_future


def generalised_advantages(
    rewards: Tensor, values: Tensor, status: Tensor, gamma: float | Tensor, lam: float
) -> Tensor:
    """GAE (Schulman et al. 2016). Adding `values[:-1]` gives the TD(lambda) targets.

        delta_t = r_{t+1} + gamma * V_{t+1} * [row t+1 has a future] - V_t
        A_t     = delta_t + gamma * lam * A_{t+1}     on rows that are alive, and 0 on all others

    The zero on an ended row is what stops the trace there. Inputs are [T+1, ...] and the result is [T, ...].
    """
    v_t, v_next = values[:-1], torch.where(has_future(status[1:]), values[1:], 0.0)
    alive_t = alive(status[:-1])
    delta_t = torch.where(alive_t, rewards[1:] + gamma * v_next - v_t, 0.0)
    return discounted_sums(delta_t, gamma * lam * alive_t)


def discounted_sums(x: Tensor, decay: Tensor) -> Tensor:
    """y_t = x_t + decay_t * y_{t+1}, along the first axis.

    Each round doubles the span of rows that every sum covers, so T rows take log T rounds (Hillis and Steele 1986).
    """
    span, decay = 1, decay[:-1]
    while span < len(x):
        x = torch.cat([torch.addcmul(x[:-span], decay, x[span:]), x[-span:]])
        decay = decay[:-span] * decay[span:]
        span *= 2
    return x


def lambda_returns(rewards: Tensor, values: Tensor, status: Tensor, gamma: float | Tensor, lam: float) -> Tensor:
    """TD(lambda) targets [T, ...], which mean something only on rows that are alive.

    G_t = r_{t+1} + gamma * ((1 - lam) * V_{t+1} + lam * G_{t+1})
    """
    return generalised_advantages(rewards, values, status, gamma, lam) + values[:-1]


def n_step_returns(rewards: Tensor, values: Tensor, status: Tensor, gamma: float | Tensor, n: int) -> Tensor:
    """`n` rewards and then a value, or fewer where the episode or the rows end. Shapes as in `lambda_returns`."""
    bootstrap = torch.where(has_future(status), values, 0.0)
    returns = bootstrap.clone()
    for _ in range(min(n, len(rewards) - 1)):
        returns[:-1] = torch.where(alive(status[:-1]), rewards[1:] + gamma * returns[1:], bootstrap[:-1])
    return returns[:-1]
