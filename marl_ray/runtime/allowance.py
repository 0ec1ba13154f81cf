"""How many env steps each evaluation may take, so that all together stay within `evaluation.share` of training's."""

import math

from marl_ray.data.checkpoint import Checkpoint
from marl_ray.launch.plan import Plan


class Allowance:
    """The final weights get at least half. Earlier ones save up until they can pay for a few episodes."""

    def __init__(self, plan: Plan, first_step: int) -> None:
        self._share, self._budget = plan.config.evaluation.share, plan.config.steps
        self._fewest = plan.scoring.fewest
        self._first_step, self._spent, self._length = first_step, 0.0, 0.0

    def for_earlier(self, checkpoint: Checkpoint) -> float:
        """0 if these weights are not to be evaluated."""
        if self._share is None:
            return math.inf
        steps = self._saved(checkpoint) - self._spent
        if steps < self._fewest * max(self._length, _length(checkpoint)):
            return 0.0
        self._spent += steps
        return steps

    def for_final(self, checkpoint: Checkpoint) -> float:
        """It does not depend on which earlier evaluations are still to come, so that a synchronous run repeats."""
        if self._share is None:
            return math.inf
        saved = self._saved(checkpoint)
        earlier = max(self._spent, saved if saved >= self._fewest * _length(checkpoint) else 0.0)
        return self._share * (checkpoint.snapshot.env_steps - self._first_step / 2) - earlier

    def settle(self, allowed: float, taken: int, length: float) -> None:
        """An earlier evaluation has ended, with episodes of this mean length."""
        if self._share is not None:
            self._spent, self._length = self._spent + taken - allowed, length

    def _saved(self, checkpoint: Checkpoint) -> float:
        """For all evaluations before the final one, by this checkpoint's step."""
        assert self._share is not None
        steps = checkpoint.snapshot.env_steps
        spare = self._share * max(self._budget or 0, steps) - 2 * self._fewest * _length(checkpoint)
        return min(self._share * (steps - self._first_step) / 2, spare)


def _length(checkpoint: Checkpoint) -> float:
    return checkpoint.counters.get("episode_length", math.inf)
