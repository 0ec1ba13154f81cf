"""Has the evaluator play recent checkpoints off the training path, and replaces it if it fails."""

import time
from functools import partial

from marl_ray.config.plan import Plan
from marl_ray.data.episodes import Episodes
from marl_ray.monitoring.record import Record
from marl_ray.runs.checkpoints import Checkpoint
from marl_ray.runtime.base import Failure
from marl_ray.runtime.manager import ActorManager, RestartBudget

TURN_SECONDS = 0.25  # played per call, so that in one process training goes on between turns
REST_FACTOR = 9  # seconds of rest for each second played


class Evaluations:
    def __init__(self, plan: Plan, manager: ActorManager, record: Record) -> None:
        self._plan, self._manager, self._record = plan, manager, record
        self._restarts = RestartBudget("the evaluator")
        self._due = plan.config.evaluation.seconds  # by the clock of this invocation
        self.playing: Checkpoint | None = None
        self.on = bool(plan.config.evaluation.episodes)
        self.started = False
        if self.on:
            self._spawn()

    def wants_checkpoint(self) -> bool:
        return self.on and self.started and self.playing is None and self._record.clock.elapsed >= self._due

    def play(self, checkpoint: Checkpoint) -> None:
        """Evaluate `checkpoint`, giving up any evaluation that is under way."""
        self.playing = checkpoint
        then = partial(self._played, checkpoint, time.monotonic())
        self._manager.call(self._actor, "evaluate", checkpoint.snapshot.policy, TURN_SECONDS, then=then)

    def _spawn(self) -> None:
        self.started, self.playing = False, None
        self._actor = self._manager.spawn("evaluator", "evaluator", self._failed)
        self._manager.call(self._actor, "start", self._plan, then=self._started)

    def _started(self, _: None) -> None:
        self.started = True

    def _played(self, checkpoint: Checkpoint, began: float, reply: Episodes | str | None) -> None:
        if checkpoint is not self.playing:
            return
        if reply is None:
            then = partial(self._played, checkpoint, began)
            self._manager.call(self._actor, "evaluate", None, TURN_SECONDS, then=then)
            return
        self.playing = None
        if isinstance(reply, str):
            self._record.say(f"evaluation is off: {reply}")
            self._manager.stop(self._actor)
            self.on = False
            return
        self._restarts.proved()
        rest = max(self._plan.config.evaluation.seconds, REST_FACTOR * (time.monotonic() - began))
        self._due = self._record.clock.elapsed + rest
        self._record.evaluated(checkpoint, reply)

    def _failed(self, failure: Failure) -> None:
        self._restarts.lost(failure)
        self._record.failure("the evaluator", failure.summary, failure.details, "worker_restarts")
        self._spawn()
