"""Algorithms that fail on purpose."""

from marl_ray import OnPolicy
from marl_ray.algorithms.q_learning import Qmix


class NeverLearns(Qmix):
    def learn(self, sample, progress):
        raise RuntimeError("out of memory")


class ByHand(OnPolicy):
    """It moves its weights without an Optimiser."""

    def update(self, batch, progress, generator):
        next(self.policy.parameters()).data += 1
        return {}
