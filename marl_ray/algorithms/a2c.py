"""IA2C and MAA2C (Papoudakis et al. 2021): IPPO and MAPPO with the plain policy gradient, and one pass over a batch.

loss = -min(1, pi(a) / pi_acting(a)) * log pi(a) * A  -  entropy * H(pi)

The first factor is 1 for the weights that acted, and no gradient flows through it.
"""

from torch import Tensor

from marl_ray.algorithms.defaults import A2C, ppo_defaults
from marl_ray.algorithms.ppo import Acted, Ppo
from marl_ray.data.traits import Task
from marl_ray.maths.losses import truncated_policy_gradient
from marl_ray.support.values import Values


class A2c(Ppo):
    self_play = False

    @classmethod
    def defaults(cls, task: Task, remembers: bool) -> Values:
        return ppo_defaults(task, remembers, A2C)

    def action_loss(self, acted: Acted) -> Tensor:
        return -truncated_policy_gradient(acted.log_probs, acted.ratio, acted.advantages)


class Maa2c(A2c):
    central = True


class Ia2c(A2c):
    central = False
