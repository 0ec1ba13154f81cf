"""The driver's loop. It makes no call for a batch: it starts actors, reads the learner's reports, saves, and mends."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

from marl_ray.data.checkpoint import Snapshot
from marl_ray.data.trajectory import Arrays
from marl_ray.launch.plan import Plan
from marl_ray.runtime.base import Cause, Failure, Runtime
from marl_ray.runtime.evaluations import Evaluations
from marl_ray.runtime.learners import Learners
from marl_ray.runtime.manager import ActorManager, RestartBudget, failed_for_good
from marl_ray.runtime.meter import why_nothing_was_learned
from marl_ray.runtime.pool import Pool
from marl_ray.runtime.record import Record
from marl_ray.runtime.roles.learner_messages import Report, Spent, Start, Started
from marl_ray.support.errors import RunError
from marl_ray.support.values import Values

POLL_SECONDS = 0.125
HURRIED_SNAPSHOT_SECONDS = 1.5  # `ray job stop` kills the driver 3 s after its SIGTERM
SNAPSHOT_SECONDS = 30.0
HURRIED_REPLAY_SECONDS = 10.0  # the checkpoint is on its way to the disk by then


class Supervisor:
    _learners: Learners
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
        inherited: Arrays,
        changes: Callable[[], Values],
    ) -> None:
        """`changes` gives those that have been made to the envs' arguments from Python."""
        self._inherited, self._changes = inherited, changes
        self._plan, self._runtime, self._record, self._interrupted = plan, runtime, record, interrupted
        self._manager = ActorManager(runtime, plan.config.hang_seconds)
        self._restarts = RestartBudget("the learner")
        self._status: str | None = None
        self._last_failure: tuple[str, Failure] | None = None
        self._first_version, self._learned_before = record.meter.version, record.meter.counters["learning_updates"]
        self._unproved: Failure | None = None  # the learner's latest failure, until it has learned again
        self._fetching_replay, self._replay_version = False, record.meter.version

    def run(self) -> Values:
        """Train until the budget is spent, and return the summary."""
        record, capacity = self._record, self._runtime.capacity
        self._spawn_learner()
        self._evaluations = Evaluations(self._plan, self._runtime, self._manager, record)
        self._pool = Pool(self._plan, self._manager, capacity, self._first_version, record.say, self._failed)
        try:
            while (status := self._ending()) is None:
                self._turn()
            status = self._wind_up(status)
        except Exception as error:
            self._status = "failed"
            record.journal.error(str(error))
            self._evaluations.close()
            with suppress(RunError):
                self._save_last()
            record.finish("failed")
            raise
        else:
            return record.finish(status)
        finally:
            self._pool.stop()
            self._manager.stop_all()

    def _turn(self) -> None:
        record, clock = self._record, self._record.clock
        self._pool.tend()
        record.meter.workers = len(self._pool.running)
        self._evaluations.tend(may_grow=record.meter.workers == self._runtime.capacity.wanted)
        if self._learner_up and self._pool.ready:
            clock.start()
            self._pool.feed(self._learners.handles)
            if not self._learning:
                self._learning = True
                spent = Spent(clock.total, clock.before, record.meter.counters["episodes"])
                self._learners.learn(spent, then=self._learner_done)
            if not self._reporting and time.monotonic() >= self._next_report:
                self._ask_report(record.checkpoint_due() or self._evaluations.wants_checkpoint())
        if clock.elapsed:
            record.progress(updated=False)
        elif wanted := min(self._runtime.capacity.wanted, max(self._plan.config.learners, self._runtime.capacity.fit)):
            record.journal.starting(f"starting: {record.meter.workers} of {wanted} workers are ready")
        else:
            record.journal.starting("starting: the learner is getting ready")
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
        self._learner_up = self._learning = self._reporting = self._fetching_replay = False
        self._next_report = 0.0
        self._learners = Learners(self._plan, self._runtime, self._manager, self._learner_failed)
        record = self._record
        snapshot = record.latest.snapshot if record.latest else None
        if snapshot and snapshot.version and not snapshot.replay and self._plan.buffer.is_saved:
            snapshot = replace(snapshot, replay=record.saver.saved_replay())
        start = Start(snapshot, record.meter.progress, self._inherited)
        self._learners.start(start, then=self._learner_started)

    def _learner_started(self, started: Started) -> None:
        again = f", from step {started.snapshot.env_steps:,}" if self._record.latest else ""
        learners = self._plan.config.learners
        who = f"{learners} learners are running, each" if learners > 1 else "the learner is running"
        self._record.say(f"{who} on {started.device}{again}.")
        for notice in filter(None, started.notices):
            self._record.say(notice)
        self._record.meter.count(started.counters)
        if self._record.latest is None:
            self._record.checkpoint(started.snapshot)
        self._learner_up = True

    def _learner_done(self) -> None:
        self._next_report = 0.0

    def _learner_failed(self, failure: Failure) -> None:
        self._learner_up = self._reporting = self._fetching_replay = False
        if self._status is not None:
            self._record.say(f"the learner {failure.summary}, so the latest checkpoint is the last.")
            return
        self._restarts.lost(failure)
        self._unproved = failure
        self._failed("a learner" if self._plan.config.learners > 1 else "the learner", failure, "learner_restarts")
        self._record.rewind()
        self._evaluations.forget(self._record.meter.version)
        self._spawn_learner()

    def _failed(self, name: str, failure: Failure, counter: str = "worker_restarts") -> None:
        self._last_failure = (name, failure)
        self._record.failure(name, failure, counter)

    def _ask_report(self, with_snapshot: bool) -> None:
        self._reporting, self._next_report = True, time.monotonic() + self._runtime.report_seconds
        self._learners.report(self._pool.rosters, with_snapshot, self._changes(), then=self._reported)

    def _reported(self, report: Report) -> None:
        record, self._reporting = self._record, False
        for fragment in report.collected:
            self._pool.collected(fragment)
            record.meter.collected(fragment)
            for notice in fragment.notices:
                record.journal.note(notice)
        for place, env_steps, running_score in report.underway:
            record.meter.underway(place, env_steps, running_score)
        for updated in report.updated:
            record.updated(updated)
            for notice in updated.notices:
                record.journal.note(notice)
            if updated.update.version in report.scheduled:
                step, snapshot = report.scheduled[updated.update.version]
                self._evaluations.add(record.as_checkpoint(snapshot, updated.at), step)
        record.meter.queue_depth = report.queue_depth
        if report.updated:
            self._learners.vouch()
            if self._ending() is None:
                record.progress(updated=True)
        if report.snapshot:
            self._snapshot_taken(report.snapshot)

    def _snapshot_taken(self, snapshot: Snapshot) -> None:
        checkpoint = self._record.latest
        assert checkpoint is not None
        if snapshot.version > checkpoint.snapshot.version:
            # Updates that only fill a replay prove nothing, and nor do those that no checkpoint keeps.
            if self._record.meter.counters["learning_updates"] > checkpoint.counters.get("learning_updates", 0):
                self._restarts.proved()
                self._unproved = None
            checkpoint = self._record.checkpoint(snapshot)
            if self._status is None and not self._fetching_replay and self._record.saver.replay_is_due():
                self._save_replay()
        if self._status is None and self._evaluations.wants_checkpoint():
            self._evaluations.add(checkpoint)

    def _save_replay(self) -> None:
        began = time.monotonic()

        def fetched(shards: list[Arrays]) -> None:
            self._fetching_replay = False
            self._record.saver.keep_replay(shards, time.monotonic() - began)

        if self._plan.buffer.is_saved:
            self._fetching_replay, self._replay_version = True, self._record.meter.version
            self._learners.fetch_replay(then=fetched)

    def _wind_up(self, status: str) -> str:
        """Save, make sure that the run has earned its status, and evaluate. Returns the status."""
        record = self._record
        self._save_last()
        if status != "interrupted":
            self._check_learned()
        if status != "interrupted" and record.latest is not None:
            if record.clock.elapsed and self._pool.most_running < self._runtime.capacity.wanted:
                record.say(f"only {self._pool.most_running} of the {self._runtime.capacity.wanted} workers ever ran.")
            steps = self._plan.config.steps
            self._evaluations.add_final(record.latest, steps if steps and record.meter.env_steps >= steps else None)
            while self._evaluations.left and not self._interrupted():
                self._evaluations.tend(may_grow=True)
                record.journal.waiting(self._evaluations.progress())
                self._manager.poll(POLL_SECONDS)
            if self._evaluations.owes_final:
                status = "interrupted"
        self._evaluations.close()
        return status

    def _check_learned(self) -> None:
        """A run that has not learned has not finished, whatever its budget says."""
        record, meter = self._record, self._record.meter
        if self._unproved and self._unproved.cause is Cause.RAISED:
            raise failed_for_good(
                "the learner failed, and had not learned again when the budget ran out", self._unproved
            )
        if meter.counters["learning_updates"] == self._learned_before and record.clock.elapsed:
            what = why_nothing_was_learned(self._plan, meter, meter.version > self._first_version)
            if self._last_failure and self._last_failure[1].cause is Cause.RAISED:
                raise failed_for_good(
                    f"nothing was learned, because {self._last_failure[0]} failed", self._last_failure[1]
                )
            if not self._learned_before:
                raise RunError(f"nothing was learned: {what}")
            record.say(f"nothing more was learned since the resume: {what}")
        if not meter.counters["episodes"]:
            record.say("no training episode ended, so there is no training score. --max-episode-steps would end them.")

    def _save_last(self) -> None:
        record = self._record
        record.clock.stop()
        self._pool.stop()
        self._learners.abandon()
        # A report that is on its way may hold no snapshot, or an old one, so it does not count.
        for ask in (False, True):
            if self._learner_up:
                if ask:
                    self._ask_report(with_snapshot=True)
                if not self._wait(lambda: not self._reporting, SNAPSHOT_SECONDS, HURRIED_SNAPSHOT_SECONDS):
                    record.say("the learner did not answer, so the latest checkpoint is the last.")
                    break
        else:
            self._wait(lambda: not self._fetching_replay, SNAPSHOT_SECONDS, HURRIED_REPLAY_SECONDS)
            if self._learner_up and record.meter.version > self._replay_version and not self._fetching_replay:
                self._save_replay()
                self._wait(lambda: not self._fetching_replay, SNAPSHOT_SECONDS, HURRIED_REPLAY_SECONDS)
        self._learners.stop()
        self._learner_up = False
        record.settle()

    def _wait(self, done: Callable[[], bool], seconds: float, if_interrupted: float = 0.0) -> bool:
        began = time.monotonic()
        while not done() and time.monotonic() - began < (if_interrupted if self._interrupted() else seconds):
            self._manager.poll(POLL_SECONDS)
        return done()
