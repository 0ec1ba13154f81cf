"""Algorithms that fail on purpose."""

from marl_ray.algorithms.q_learning import Qmix


class NeverLearns(Qmix):
    def learn(self, sample, progress):
        raise RuntimeError("out of memory")
