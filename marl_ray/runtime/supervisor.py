"""The driver's loop. It makes no call for a batch: it starts actors, reads the learner's reports, saves, and mends."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from marl_ray.config.plan import Plan
from marl_ray.errors import RunError
from marl_ray.monitoring.record import Record
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runtime.base import Cause, Failure, Runtime
from marl_ray.runtime.evaluations import Evaluations
from marl_ray.runtime.manager import Actor, ActorManager, RestartBudget, failed_for_good
from marl_ray.runtime.pool import Pool
from marl_ray.runtime.roles.learner import Report, Spent, Started

POLL_SECONDS = 0.125
HURRIED_SNAPSHOT_SECONDS = 1.5  # `ray job stop` kills the driver 3 s after its SIGTERM
SNAPSHOT_SECONDS = 30.0
LAST_EVALUATION_SECONDS = 10.0
EVALUATOR_START_SECONDS = 30.0  # one that was lost with its node near the end may still be starting


class Supervisor:
    _learner: Actor
    _learner_up: bool  # whether it has started
    _learning: bool  # whether its loop has been set going
    _reporting: bool  # whether a report is on its way
    _next_report: float

    def __init__(
        self,
        plan: Plan,
        runtime: Runtime,
        record: Record,
        interrupted: Callable[[], bool],
        inherited: Mapping[str, np.ndarray],
    ) -> None:
        self._inherited = inherited
        self._plan, self._runtime, self._record, self._interrupted = plan, runtime, record, interrupted
        self._manager = ActorManager(runtime, plan.config.hang_seconds)
        self._restarts = RestartBudget("the learner")
        self._status: str | None = None
        self._last_failure: tuple[str, Failure] | None = None
        self._first_version = record.meter.version

    def run(self) -> dict[str, Any]:
        """Train until the budget is spent, and return the summary."""
        record, capacity = self._record, self._runtime.capacity
        try:
            self._spawn_learner()
            self._pool = Pool(self._plan, self._manager, capacity, self._first_version, record.say, self._failed)
            self._evaluations = Evaluations(self._plan, self._manager, record)
            while (status := self._ending()) is None:
                self._turn()
            self._wind_up(status)
        except Exception as error:
            self._status = "failed"
            record.log_error(str(error))
            with suppress(RunError):
                self._save_last()
            record.finish("failed")
            raise
        finally:
            self._manager.stop_all()
        return record.finish(status)

    def _turn(self) -> None:
        record, clock = self._record, self._record.clock
        self._pool.tend()
        record.meter.workers = len(self._pool.roster.places)
        if self._learner_up and self._pool.ready:
            clock.start()
            self._pool.feed(self._learner.handle)
            if not self._learning:
                self._learning = True
                spent = Spent(clock.total, clock.before, record.meter.counters["episodes"])
                self._manager.call(self._learner, "learn", spent, then=self._learner_done)
            if not self._reporting and time.monotonic() >= self._next_report:
                self._ask_report(record.checkpoint_due() or self._evaluations.wants_checkpoint())
        record.progress(updated=False)
        self._manager.poll(POLL_SECONDS)

    def _ending(self) -> str | None:
        config, record = self._plan.config, self._record
        if self._status is None:
            if self._interrupted():
                self._status = "interrupted"
            elif config.stop_at_target and record.goal.solved:
                self._status = "solved"
            elif record.spent:
                self._status = "finished"
        return self._status

    def _spawn_learner(self) -> None:
        self._learner_up = self._learning = self._reporting = False
        self._next_report = 0.0
        self._learner = self._manager.spawn("learner", "learner", self._learner_failed)
        snapshot = self._record.latest.snapshot if self._record.latest else None
        capacity = self._runtime.capacity
        given = (self._plan, capacity.learner_threads, capacity.helper, snapshot, self._inherited)
        self._manager.call(self._learner, "start", *given, then=self._learner_started)

    def _learner_started(self, started: Started) -> None:
        again = f", from step {started.snapshot.env_steps:,}" if self._record.latest else ""
        self._record.say(f"the learner is running on {started.device}{again}.")
        if started.notice:
            self._record.say(started.notice)
        self._record.meter.count(started.counters)
        if self._record.latest is None:
            self._record.checkpoint(started.snapshot)
        self._learner_up = True

    def _learner_done(self, _: None) -> None:
        self._next_report = 0.0

    def _learner_failed(self, failure: Failure) -> None:
        self._learner_up = self._reporting = False
        if self._status is not None:
            self._record.say(f"the learner {failure.summary}, so the latest checkpoint is the last.")
            return
        self._restarts.lost(failure)
        self._failed("the learner", failure, "learner_restarts")
        self._record.rewind()
        self._spawn_learner()

    def _failed(self, name: str, failure: Failure, counter: str = "worker_restarts") -> None:
        self._last_failure = (name, failure)
        self._record.failure(name, failure.summary, failure.details, counter)

    def _ask_report(self, with_snapshot: bool) -> None:
        self._reporting, self._next_report = True, time.monotonic() + self._runtime.report_seconds
        self._manager.call(self._learner, "report", self._pool.roster, with_snapshot, then=self._reported, aside=True)

    def _reported(self, report: Report) -> None:
        record, self._reporting = self._record, False
        for part in report.collected:
            self._pool.collected(part)
            record.meter.collected(part)
        for updated in report.updated:
            record.updated(updated)
        record.meter.queue_depth = report.queue_depth
        if report.updated:
            self._manager.vouch(self._learner)
            if self._ending() is None:
                record.progress(updated=True)
        if report.snapshot:
            self._snapshot_taken(report.snapshot)

    def _snapshot_taken(self, snapshot: Snapshot) -> None:
        checkpoint = self._record.latest
        assert checkpoint is not None
        if snapshot.version > checkpoint.snapshot.version:
            self._restarts.proved()
            checkpoint = self._record.checkpoint(snapshot)
        if self._status is None and self._evaluations.wants_checkpoint():
            self._evaluations.play(checkpoint)

    def _wind_up(self, status: str) -> None:
        record, evaluations = self._record, self._evaluations
        self._save_last()
        if status == "finished" and record.meter.version == self._first_version and self._last_failure:
            name, failure = self._last_failure
            if failure.cause is Cause.RAISED:
                raise failed_for_good(f"the time ran out before the first update, because {name} failed", failure)
        if status == "interrupted" or record.latest is None:
            return
        if record.meter.version == self._first_version and record.clock.elapsed:
            record.say("the time ran out before the first batch was full. Train longer, or lower batch.envs.")
        if record.clock.elapsed and self._pool.most_running < self._runtime.capacity.wanted:
            record.say(f"only {self._pool.most_running} of the {self._runtime.capacity.wanted} workers ever ran.")
        self._wait(lambda: evaluations.started or not evaluations.on, EVALUATOR_START_SECONDS)
        if evaluations.on and not evaluations.started:
            record.say("the evaluator had not started when the run ended. `marl-ray evaluate` will score it.")
        elif evaluations.on:
            evaluations.play(record.latest)
            if not self._wait(lambda: evaluations.playing is None, LAST_EVALUATION_SECONDS):
                record.say("the last checkpoint was too slow to evaluate now. `marl-ray evaluate` will do it.")

    def _save_last(self) -> None:
        record = self._record
        record.clock.stop()
        self._pool.stop()
        self._manager.abandon(self._learner)
        # A report that is on its way may hold no snapshot, or an old one, so it does not count.
        for ask in (False, True):
            if self._learner_up:
                if ask:
                    self._ask_report(with_snapshot=True)
                if not self._wait(lambda: not self._reporting, SNAPSHOT_SECONDS, HURRIED_SNAPSHOT_SECONDS):
                    record.say("the learner did not answer, so the latest checkpoint is the last.")
                    break
        self._manager.stop(self._learner)
        self._learner_up = False
        record.settle()

    def _wait(self, done: Callable[[], bool], seconds: float, if_interrupted: float = 0.0) -> bool:
        began = time.monotonic()
        while not done() and time.monotonic() - began < (if_interrupted if self._interrupted() else seconds):
            self._manager.poll(POLL_SECONDS)
        return done()
