"""The evaluator: plays the weights that it is given, a little at a time."""

import math
import time
from collections.abc import Generator
from typing import NamedTuple

import numpy as np
import torch

from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.episodes import Episodes, scores
from marl_ray.data.seeds import Stream, draw_seed
from marl_ray.data.stage import Stage
from marl_ray.rollout.evaluation import EndlessEpisodeError, Evaluation, Played, most_copies
from marl_ray.rollout.plan import EvaluatorPlan
from marl_ray.rollout.scoring import BASELINE
from marl_ray.runtime.base import Role

# For each call. In one process, training goes on between them.
TURN_SECONDS, SHARED_TURN_SECONDS = 1.0, 0.25
UNEVENNESS = 2  # the longest episode of a wave, over the mean


class Request(NamedTuple):
    checkpoint: Checkpoint
    final: bool  # those weights play fresh envs, and the very episodes that `marl-ray evaluate` plays
    steps: float  # that it may take


class Evaluated(NamedTuple):
    episodes: Episodes
    steps: int  # with those of any episodes that were only tried


class EvaluatorRole(Role):
    _evaluation: Evaluation | None = None
    _opened: object = None
    _copies = 0

    def start(self, plan: EvaluatorPlan, index: int) -> None:
        self._plan, self._policy, self._owner = plan, plan.algorithm.make_policy(), plan.owners.evaluator(index)
        self._policy.play_with(plan.scoring.epsilon)
        if not (plan.algorithm.spec.native and plan.rationed):  # or how many copies it needs is not yet known
            self._open(Stream.EVALUATOR, plan.stage)

    def evaluate(self, request: Request | None) -> Evaluated | Played | str:
        """Play for a turn: afresh if there is a request, or else on from the last call.

        Returns the episodes, or how far it has come, or why there can be none.
        """
        torch.set_num_threads(1)
        if request is not None:
            self._begin(request)
        assert self._evaluation is not None
        deadline = time.monotonic() + (TURN_SECONDS if self._wire.blocking else SHARED_TURN_SECONDS)
        try:
            while time.monotonic() < deadline:
                next(self._playing)
        except EndlessEpisodeError as error:
            return str(error)
        except StopIteration as end:
            return end.value
        return Played(self._evaluation.played.episodes, self._evaluation.played.steps - self._steps_before)

    def close(self) -> None:
        if self._evaluation is not None:
            self._evaluation.close()
            self._evaluation = None

    def _begin(self, request: Request) -> None:
        snapshot = request.checkpoint.snapshot
        self._policy.load_weights(snapshot.policy)
        stream = Stream.EVALUATION if request.final else Stream.EVALUATOR
        evaluation = self._open(stream, snapshot.stage, self._affordable_copies(request))
        self._steps_before = evaluation.played.steps
        self._playing = self._play(evaluation, request)

    def _play(self, evaluation: Evaluation, request: Request) -> Generator[None, None, Evaluated]:
        """Each baseline plays the same episodes, once. Its steps are not charged to the allowance."""
        plan = self._plan
        episodes = yield from plan.scoring.evaluate(evaluation, self._policy, request.checkpoint, request.steps)
        steps, count, spec = evaluation.played.steps - self._steps_before, len(episodes.lengths), plan.algorithm.spec
        for index, (name, entrant) in enumerate(plan.baselines.items()):
            known = self._baselines.setdefault(name, [])
            if len(known) < count:
                player = entrant.player(
                    spec, draw_seed(plan.seed, Stream.PLAYER, index, len(known)), plan.algorithm.model.code
                )
                played = yield from evaluation.play_alone(player, range(len(known), count))
                known += scores(spec, played, plan.scoring.score).tolist()
            episodes.tallies[BASELINE + name] = np.stack([known[:count], np.ones(count)], 1)
        return Evaluated(episodes, steps)

    def _affordable_copies(self, request: Request) -> float:
        """A batched env steps all its copies, whether or not they are needed."""
        plan = self._plan
        if not plan.algorithm.spec.native or request.steps == math.inf:
            return math.inf
        plays = max(2, plan.scoring.matches)  # greedy play may be followed by sampling
        length = plan.algorithm.spec.horizon or UNEVENNESS * request.checkpoint.counters.get("episode_length", math.inf)
        return 2 ** int(math.log2(max(1, request.steps / plays / length)))

    def _open(self, stream: Stream, stage: Stage, affordable: float = math.inf) -> Evaluation:
        plan, episodes = self._plan, self._plan.scoring.episodes
        recipe = plan.envs.at(stage, self._owner)
        copies = int(min(most_copies(recipe, plan.algorithm.spec, rated=plan.scoring.rated), episodes, affordable))
        # Another number of copies may have to be compiled for, so a few more are not worth it.
        fits = self._evaluation is not None and self._copies <= copies < 4 * self._copies
        if not fits or (stream, stage.env_kwargs) != self._opened:
            self.close()
            self._baselines: dict[str, list[float]] = {}  # their scores in its episodes
            self._opened, self._copies = (stream, stage.env_kwargs), copies
            self._evaluation = Evaluation(recipe, plan.algorithm.spec, episodes, plan.seed, stream, copies)
        assert self._evaluation is not None
        return self._evaluation
