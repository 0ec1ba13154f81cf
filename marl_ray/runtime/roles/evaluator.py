"""The evaluator: plays the weights that it is given, a little at a time."""

import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch

from marl_ray.analysis.evaluation import EndlessEpisodeError, Evaluation
from marl_ray.config.plan import Plan, env_recipe
from marl_ray.data.episodes import Episodes
from marl_ray.data.seeds import Stream
from marl_ray.runtime.base import Role, Wire


class EvaluatorRole(Role):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self._evaluation: Evaluation | None = None

    def start(self, plan: Plan) -> None:
        torch.set_num_threads(1)
        config = plan.config
        assert config.evaluation.episodes
        with _leaving_global_randomness():
            self._policy = plan.make_policy()
            self._evaluation = Evaluation(
                env_recipe(config), plan.spec, config.evaluation.episodes, config.seed, Stream.EVALUATOR
            )

    def evaluate(self, weights: Mapping[str, np.ndarray] | None, seconds: float) -> Episodes | str | None:
        """Play for about `seconds`: afresh with `weights`, or else on from the last call.

        Returns the episodes, or why there can be none, or None if there is more to play.
        """
        assert self._evaluation is not None
        if weights is not None:
            self._policy.load_weights(weights)
            self._rows = self._evaluation.play(self._policy.actors)
        deadline = time.monotonic() + seconds
        with _leaving_global_randomness():
            try:
                while (episodes := next(self._rows)) is None and time.monotonic() < deadline:
                    pass
            except EndlessEpisodeError as error:
                return str(error)
        return episodes

    def close(self) -> None:
        if self._evaluation is not None:
            self._evaluation.close()


@contextmanager
def _leaving_global_randomness() -> Iterator[None]:
    """In one process, evaluation falls between rollouts by the clock. It must not move the workers' streams."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)
