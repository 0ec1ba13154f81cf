"""A task on tensors."""

import torch
from gymnasium.spaces import Box, Discrete

from marl_ray import Group, Spec, Status, TensorEnv


class Echo(TensorEnv):
    """Each of two agents earns 1 a step for naming the number that it sees. The next number up is illegal.

    Odd copies end after 4 steps and even ones after 6, so the best mean return is 10.
    """

    def __init__(self, count, device, fault=None):
        group = Group("agent", ("agent_0", "agent_1"), Box(0, 1, (3,)), Discrete(3), masked=True)
        self.spec, self.fault = Spec((group,), teams=(group.agents,)), fault
        self.lengths = 6 - 2 * (torch.arange(count, device=device) % 2)
        self.options = torch.arange(3, device=device)

    def reset(self, seeds, out):
        self.ages = torch.zeros_like(self.lengths)
        self.generator = torch.Generator("cuda" if self.ages.is_cuda else "cpu").manual_seed(sum(seeds))
        self.show(out)

    def step(self, actions, restart, out):
        self.right = (actions[0] == self.shown).float()
        out.groups[0].rewards[:] = self.right * ~restart[:, None]
        self.ages = (self.ages + 1) * ~restart
        out.status.masked_fill_(self.ages >= self.lengths, Status.TERMINATED)
        self.show(out)

    def metrics(self):
        return {"right": self.right}

    def show(self, out):
        (step,) = out.groups
        self.shown = torch.randint(3, step.status.shape, generator=self.generator, device=self.ages.device)
        step.observations["vector"][:] = self.shown[..., None] == self.options
        step.masks[:] = (self.shown[..., None] + 1) % 3 != self.options
        step.status[:] = out.status[:, None]
        if self.fault == "nan":
            step.observations["vector"][:, 1].masked_fill_((self.ages == 3)[:, None], torch.nan)
        if self.fault == "mask":
            step.masks[:, 0].masked_fill_((self.ages == 2)[:, None], False)
