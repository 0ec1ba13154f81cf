"""An env on tensors, which a GPU learner steps itself: marl-ray train --env examples/tensor_env.py:Flock"""

import torch
from gymnasium import spaces

from marl_ray import Group, Spec, Status, TensorEnv


class Flock(TensorEnv):
    """Agents steer towards a goal in the plane, and each pays its distance from it."""

    def __init__(self, count, device, agents=3, length=25):
        names = tuple(f"bird_{index}" for index in range(agents))
        birds = Group("bird", names, spaces.Box(-4, 4, (2,)), spaces.Box(-1, 1, (2,)), interchangeable=True)
        self.spec = Spec((birds,), horizon=length)
        self.gaps = torch.zeros(count, agents, 2, device=device)  # from each agent to the goal
        self.ages = torch.zeros(count, dtype=torch.int64, device=device)

    def reset(self, seeds, out):
        self.generator = torch.Generator("cuda" if self.gaps.is_cuda else "cpu").manual_seed(sum(seeds))
        self.gaps, self.ages = self.fresh_gaps(), torch.zeros_like(self.ages)
        self.show(out)

    def step(self, actions, restart, out):
        self.gaps = torch.where(restart[:, None, None], self.fresh_gaps(), self.gaps - 0.1 * actions[0])
        self.ages = torch.where(restart, 0, self.ages + 1)
        out.groups[0].rewards[:] = torch.where(restart[:, None], 0, -self.gaps.norm(dim=-1))
        out.status[:] = torch.where(self.ages >= self.spec.horizon, Status.TRUNCATED, Status.ACTIVE)
        self.show(out)

    def metrics(self):
        return {"distance": self.gaps.norm(dim=-1)}

    def fresh_gaps(self):
        return torch.empty_like(self.gaps).uniform_(-1, 1, generator=self.generator)

    def show(self, out):
        out.groups[0].observations["vector"][:] = self.gaps
        out.groups[0].status[:] = out.status[:, None]
