"""Attention between agents, and the messages that team-mates exchange by it."""

import math

import torch
from torch import Tensor, nn

from marl_ray.data.spec import Spec
from marl_ray.models.constants import ILLEGAL
from marl_ray.models.layers import Dense

HEADS, MESSAGE_SIZE = 2, 32


def attend(queries: Tensor, keys: Tensor, values: Tensor, allowed: Tensor) -> Tensor:
    """softmax(q k / sqrt(d)) v for each head, over the keys that are `allowed` [..., Q, K], or zeros if none is.

    `queries` and the result are [..., Q, width], and `keys` and `values` [..., K, width].
    """
    q, k, v = (x.unflatten(-1, (HEADS, -1)).transpose(-2, -3) for x in (queries, keys, values))
    allowed = allowed.unsqueeze(-3)
    scores = torch.where(allowed, (q @ k.mT).float() / math.sqrt(q.shape[-1]), ILLEGAL)
    weights = scores.movedim(-1, 0).contiguous().softmax(0).movedim(0, -1) * allowed  # quicker than over the last axis
    return (weights.to(v.dtype) @ v).transpose(-2, -3).flatten(-2)


def team_mates(spec: Spec) -> Tensor:
    """[agents, agents] true for each pair of different agents in one team."""
    team_of = {agent: index for index, team in enumerate(spec.teams) for agent in team}
    teams = torch.tensor([team_of.get(agent, -1 - slot) for slot, agent in enumerate(spec.agents)])
    return (teams[:, None] == teams).fill_diagonal_(False)


class Messenger(nn.Module):
    """One group's end of the channel, as in TarMAC (Das et al. 2019), but heard within the same step."""

    def __init__(self, width: int, copies: int) -> None:
        super().__init__()
        self.speak = Dense(width, 3 * MESSAGE_SIZE, copies, gain=1.0)  # a query, a key and the message
        self.hear = Dense(width + MESSAGE_SIZE, width, copies, gain=1.0)

    def forward(self, features: Tensor, heard: Tensor) -> Tensor:
        return features + self.hear(torch.cat([features, heard], -1), relu=True)
