"""Two stock algorithms with a change each.

marl-ray train --algo examples/variants.py:Anchored --set algorithm.pull=0.5
marl-ray train --algo examples/variants.py:Weighted
"""

from torch import nn

from marl_ray import Mappo, Qmix


class Anchored(Mappo):
    """A penalty on moving away from the policy that acted."""

    class settings_type(Mappo.settings_type):
        pull: float = 1.0

    def action_loss(self, acted):
        moved = (acted.ratio - 1).square()
        self.note("moved", moved)
        return super().action_loss(acted) + self.settings.pull * moved


class WeightedSum(nn.Module):
    def __init__(self, agents, state_size):
        super().__init__()
        self.weights = nn.Linear(state_size, agents)

    def forward(self, utilities, present, state):
        return (2 * self.weights(state).sigmoid() * utilities * present).sum(-1, keepdim=True)


class Weighted(Qmix):
    """A team's value is a sum, with weights that follow the state."""

    def make_mixer(self, agents):
        return WeightedSum(agents, self.state_size)
