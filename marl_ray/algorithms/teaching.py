"""Starting from a teacher or from logs: a loss for matching their actions, which fades (Schmitt et al. 2018).

A teacher is asked about the states that the policy itself reaches, as in DAgger. While the loss holds the policy in
place, the critic catches up with it. A teacher that cannot be predicted, such as a random one, is let go early.
"""

import torch
from torch import Tensor, nn

from marl_ray.data.traits import Task
from marl_ray.data.trajectory import Trajectory
from marl_ray.maths import across
from marl_ray.models.policy import Policy
from marl_ray.optim.optimiser import Optimiser
from marl_ray.support.values import Section, Values

HELD_UNTIL, GONE_AT = 0.12, 0.35  # shares of the budget
JUDGED_AT, JUDGED_UPDATES, PREDICTED = 0.02, 10, 0.85  # by then, the loss must be under this share of its first value
LOGS_LR = 0.002


class Teaching(nn.Module):
    weight: Tensor
    seen: Tensor  # [3] updates that had a loss, the first loss, and a running mean

    def __init__(self, policy: Policy, from_logs: bool) -> None:
        super().__init__()
        self.register_buffer("weight", torch.ones(()))
        self.register_buffer("seen", torch.zeros(3))
        self.optimiser = Optimiser(policy, "adam") if from_logs else None

    def reach(self, progress: float) -> None:
        updates, first, lately = self.seen.tolist()
        hopeless = progress >= JUDGED_AT and updates >= JUDGED_UPDATES and lately > PREDICTED * first
        fading = min(1.0, max(0.0, (GONE_AT - progress) / (GONE_AT - HELD_UNTIL))) ** 2
        self.weight.clamp_(max=0.0 if hopeless else fading)

    def see(self, loss: Tensor) -> None:
        """An update's."""
        updates, first, lately = self.seen
        loss = across.mean(loss)
        begun = updates > 0
        self.seen.copy_(torch.stack([updates + 1, first.where(begun, loss), lately.lerp(loss, 0.3).where(begun, loss)]))

    def follow(self, policy: Policy, logged: Trajectory) -> Tensor:
        """One step towards a batch from the logs. Returns the loss before it."""
        assert self.optimiser is not None
        loss = policy.imitation(policy.unroll(logged), logged.steps.groups)
        self.optimiser.step(loss, LOGS_LR * self.weight)
        return loss.detach()


def guided_defaults(task: Task, values: Section) -> Values:
    """Of an algorithm's `values`. Exploration is mild, or no episode would follow what was taught to its end."""
    choices = (task.horizon or task.traits.mean_length or 100) * len(task.agents)
    epsilon = round(min(0.3, max(0.02, 2 / choices)), 3)
    milder = {
        "epsilon_start": epsilon,
        "epsilon_final": min(epsilon, 0.05),
        "noise_start": 0.2,
        "initial_deviation": 0.3,
    }
    return {name: min(value, values[name]) for name, value in milder.items() if name in values}
