"""Whose reward each value estimate predicts."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from marl_ray.data.spec import Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import Step


class RewardSharing(nn.Module):
    """Maps agents to V values.

    An agent in no team has a value for its own reward, which ends when it does. A team's value is for its members'
    summed reward and follows the episode, so a member that dies is still credited with what the team earns later.
    """

    shares: Tensor  # [agents, V] 1 where the agent's reward counts towards the value
    follows: Tensor  # [V] the agent whose status the value has, or one past the last agent for the episode's
    of_agent: Tensor  # [agents] the value that judges the agent's actions

    def __init__(self, spec: Spec, one_per_team: bool) -> None:
        """With `one_per_team`, team mates share one value. Otherwise each has an estimate of its own."""
        super().__init__()
        slots = {agent: slot for slot, agent in enumerate(spec.agents)}
        teams = {slots[agent]: [slots[mate] for mate in team] for team in spec.teams for agent in team}
        owners = [teams[slot][0] if one_per_team and slot in teams else slot for slot in slots.values()]
        values = sorted(set(owners))
        self.size = len(values)
        self.members = [teams.get(owner, [owner]) for owner in values]  # whose rewards each value sums
        shares = torch.zeros(len(slots), self.size)
        for value, members in enumerate(self.members):
            shares[members, value] = 1
        follows = [len(slots) if owner in teams else owner for owner in values]
        self.register_buffer("shares", shares, persistent=False)
        self.register_buffer("follows", torch.tensor(follows), persistent=False)
        self.register_buffer("of_agent", torch.tensor([values.index(owner) for owner in owners]), persistent=False)

    def rewards(self, steps: Step) -> Tensor:
        """[T+1, B, V]"""
        return self.total([group.rewards for group in steps.groups])

    def total(self, by_group: Sequence[Tensor]) -> Tensor:
        """Each group's [..., N], summed over the agents of each value [..., V]."""
        return (torch.cat(list(by_group), -1) @ self.shares).float()

    def status(self, steps: Step, own: Tensor | None = None) -> Tensor:
        """[T+1, B, V]. Where `own` [T+1, B, agents] is given, the values of the other seats are absent."""
        everyone = torch.cat([*(group.status for group in steps.groups), steps.status.unsqueeze(-1)], -1)
        status = everyone[..., self.follows]
        return status if own is None else status.masked_fill(own.float() @ self.shares == 0, Status.ABSENT.value)

    def to_agents(self, per_value: Tensor) -> Tensor:
        """[..., V] to [..., agents]"""
        return per_value[..., self.of_agent]


def own_steps(spec: Spec, steps: Step, own: Tensor | None) -> Step:
    """With the seats that opponents played shown as absent, which keeps them out of every loss and statistic."""
    if own is None:
        return steps
    groups = zip(steps.groups, spec.slices, strict=True)
    return steps._replace(
        groups=tuple(it._replace(status=it.status.masked_fill(~own[..., at], Status.ABSENT.value)) for it, at in groups)
    )
