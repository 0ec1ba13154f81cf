"""The evaluator: plays the weights that it is given, a little at a time."""

import time
from collections.abc import Mapping

import numpy as np
import torch

from marl_ray.analysis.best_play import best_play
from marl_ray.analysis.evaluation import EndlessEpisodeError, Evaluation, Played
from marl_ray.analysis.ladder import rate
from marl_ray.config.plan import Plan, env_recipe
from marl_ray.data.episodes import Episodes
from marl_ray.data.seeds import Stream
from marl_ray.data.stage import Stage
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runtime.base import Role

# For each call. In one process, training goes on between them.
TURN_SECONDS, SHARED_TURN_SECONDS = 1.0, 0.25


class EvaluatorRole(Role):
    _evaluation: Evaluation | None = None
    _opened: object = None

    def start(self, plan: Plan, index: int) -> None:
        self._plan, self._policy, self._owner = plan, plan.make_policy(), plan.evaluator_owner(index)
        self._open(Stream.EVALUATOR, plan.stage)

    def evaluate(
        self, given: Snapshot | None, ladder: Mapping[str, np.ndarray], training_score: float | None, final: bool
    ) -> Episodes | Played | str:
        """Play for a turn: afresh with the `given` weights, or else on from the last call.

        The `final` weights play fresh envs, and the very episodes that `marl-ray evaluate` plays. Returns the episodes,
        or how far it has come, or why there can be none.
        """
        torch.set_num_threads(1)
        if given is not None:
            self._policy.load_weights(given.policy)
            evaluation = self._open(Stream.EVALUATION if final else Stream.EVALUATOR, given.stage)
            if self._plan.config.self_play:
                self._rows = rate(evaluation, self._plan, self._policy, given.version, ladder)
            else:
                self._rows = best_play(evaluation, self._plan, self._policy, training_score)
        assert self._evaluation is not None
        deadline = time.monotonic() + (TURN_SECONDS if self._wire.blocking else SHARED_TURN_SECONDS)
        try:
            while (episodes := next(self._rows)) is None:
                if time.monotonic() > deadline:
                    return self._evaluation.played
        except EndlessEpisodeError as error:
            return str(error)
        return episodes

    def close(self) -> None:
        if self._evaluation is not None:
            self._evaluation.close()
            self._evaluation = None

    def _open(self, stream: Stream, stage: Stage) -> Evaluation:
        config = self._plan.config
        assert config.evaluation.episodes
        if self._evaluation is None or (stream, stage.env_kwargs) != self._opened:
            self.close()
            self._opened = stream, stage.env_kwargs
            self._evaluation = Evaluation(
                env_recipe(config, stage, self._owner), self._plan.spec, config.evaluation.episodes, config.seed, stream
            )
        return self._evaluation
