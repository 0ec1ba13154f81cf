"""The driver's loop. It moves no bulk data: it gives leave, calls for updates, saves, and mends what breaks."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from marl_ray.config.plan import Plan
from marl_ray.engine.leave import GradientLedger, Ledger
from marl_ray.errors import RunError
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runtime.base import Cause, Failure, Runtime
from marl_ray.runtime.crew import Crew, Lives, failed_for_good
from marl_ray.runtime.judge import Judge
from marl_ray.runtime.pool import Pool
from marl_ray.runtime.record import Record
from marl_ray.runtime.roles import Started, Updated, Weights

POLL_SECONDS = 0.05
HURRIED_SNAPSHOT_SECONDS = 1.5  # `ray job stop` kills the driver 3 s after its SIGTERM
SNAPSHOT_SECONDS = 30.0
LAST_EVALUATION_SECONDS = 10.0
EVALUATOR_START_SECONDS = 30.0  # one that was lost with its node near the end may still be starting


class Supervisor:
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
        self._crew = Crew(runtime, plan.config.hang_seconds)
        self._lives, self._life = Lives("the learner"), 0
        self._status: str | None = None
        self._first_version = record.meter.version

    def run(self) -> dict[str, Any]:
        """Train until the budget is spent, and return the summary."""
        record = self._record
        try:
            self._hire_learner()
            self._pool = Pool(self._plan, self._crew, self._runtime.capacity, record, self._first_version)
            self._judge = Judge(self._plan, self._crew, record)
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
            self._crew.dismiss_all()
        return record.finish(status)

    def _turn(self) -> None:
        self._pool.tend()
        self._record.meter.workers = self._pool.running
        if self._feeding and self._pool.ready:
            ledger, weights = self._feeding
            self._record.clock.start()
            for _ in range(ledger.take_complete()):
                self._updates_due += 1
                self._crew.call(self._learner, "update", self._progress(), then=self._updated)
            self._pool.dispatch(ledger, weights)
            if not self._snapshot_due and (self._record.checkpoint_due() or self._judge.wants_checkpoint()):
                self._ask_snapshot()
        self._record.progress(updated=False)
        self._crew.poll(POLL_SECONDS)

    def _ending(self) -> str | None:
        config, record = self._plan.config, self._record
        if self._status is None:
            if self._interrupted():
                self._status = "interrupted"
            elif config.stop_at_target and record.goal.solved:
                self._status = "solved"
            elif (config.steps and record.meter.env_steps >= config.steps) or self._progress() >= 1:
                self._status = "finished"
        return self._status

    def _progress(self) -> float:
        """Through the budgets of time and of episodes. The learner knows the one of steps."""
        config, clock = self._plan.config, self._record.clock
        in_time = clock.total / (clock.before + config.seconds) if config.seconds else 0.0
        return max(in_time, self._record.meter.counters["episodes"] / config.episodes if config.episodes else 0.0)

    def _hire_learner(self) -> None:
        self._feeding: tuple[Ledger | GradientLedger, Weights] | None = None
        self._updates_due, self._snapshot_due = 0, False
        self._learner = self._crew.hire("learner", "learner", self._learner_failed)
        snapshot = self._record.latest.snapshot if self._record.latest else None
        capacity = self._runtime.capacity
        given = (self._plan, capacity.learner_threads, capacity.helper, snapshot, self._inherited)
        self._crew.call(self._learner, "start", *given, then=self._learner_started)

    def _learner_started(self, started: Started) -> None:
        again = f", from step {started.snapshot.env_steps:,}" if self._record.latest else ""
        self._record.say(f"the learner is running on {started.device}{again}.")
        if self._plan.replay and started.snapshot.env_steps:
            self._record.say(
                f"the replay is back, with {started.replay_rows:,} rows."
                if started.replay_rows
                else "the checkpoint holds no replay that fits (algorithm.save_replay), so the current policy "
                f"collects {self._plan.replay.warmup:,} rows before learning goes on."
            )
        if self._record.latest is None:
            self._record.checkpoint(started.snapshot)
        plan, version = self._plan, started.weights.version
        if plan.pushes:
            self._publish(GradientLedger(plan.batch_envs, plan.average, plan.max_lag, version), started.weights)
        else:
            self._publish(Ledger(plan.batch_envs, plan.max_lag(1), version), started.weights)

    def _publish(self, ledger: Ledger | GradientLedger, weights: Weights) -> None:
        ledger.published = weights.version
        self._feeding = (ledger, weights._replace(learner=self._learner.handle, life=self._life))

    def _updated(self, reply: Updated | None) -> None:
        self._updates_due -= 1
        if reply is None or self._status is not None:
            return
        assert self._feeding is not None
        if reply.weights:
            self._publish(self._feeding[0], reply.weights)
        self._record.updated(reply)
        self._record.meter.queue_depth = self._updates_due
        if self._ending() is None:
            self._record.progress(updated=True)

    def _learner_failed(self, failure: Failure) -> None:
        self._feeding, self._snapshot_due = None, False
        if self._status is not None:
            self._record.say(f"the learner {failure.summary}, so the latest checkpoint is the last.")
            return
        self._lives.lost(failure)
        self._record.failure("the learner", failure, "learner_restarts")
        self._record.rewind()
        self._life += 1
        self._hire_learner()

    def _ask_snapshot(self) -> None:
        self._snapshot_due = True
        self._crew.call(self._learner, "snapshot", then=self._snapshot_taken, aside=True)

    def _snapshot_taken(self, snapshot: Snapshot) -> None:
        self._snapshot_due = False
        checkpoint = self._record.latest
        assert checkpoint is not None
        if snapshot.version > checkpoint.snapshot.version:
            self._lives.proved()
            checkpoint = self._record.checkpoint(snapshot)
        if self._status is None and self._judge.wants_checkpoint():
            self._judge.play(checkpoint)

    def _wind_up(self, status: str) -> None:
        record = self._record
        if status == "finished" and record.meter.version == self._first_version and record.last_failure:
            name, failure = record.last_failure
            if failure.cause is Cause.RAISED:
                raise failed_for_good(f"the time ran out before the first update, because {name} failed", failure)
        self._save_last()
        self._crew.dismiss(self._learner)
        if status == "interrupted" or record.latest is None:
            return
        if record.meter.version == self._first_version and record.clock.elapsed:
            record.say("the time ran out before the first batch was full. Train longer, or lower batch.envs.")
        self._wait(lambda: self._judge.started or not self._judge.on, EVALUATOR_START_SECONDS)
        if self._judge.on and not self._judge.started:
            record.say("the evaluator had not started when the run ended. `marl-ray evaluate` will score it.")
        elif self._judge.on:
            self._judge.play(record.latest)
            if not self._wait(lambda: self._judge.playing is None, LAST_EVALUATION_SECONDS):
                record.say("the last checkpoint was too slow to evaluate now. `marl-ray evaluate` will do it.")

    def _save_last(self) -> None:
        record = self._record
        record.clock.stop()
        self._pool.dismiss()
        # A snapshot that is on its way may be older than the last update, so it does not count.
        for ask in (False, True):
            if self._feeding:
                if ask:
                    self._ask_snapshot()
                if not self._wait(lambda: not self._snapshot_due, SNAPSHOT_SECONDS, HURRIED_SNAPSHOT_SECONDS):
                    record.say("the learner did not answer, so the latest checkpoint is the last.")
                    break
        record.settle()

    def _wait(self, done: Callable[[], bool], seconds: float, if_interrupted: float = 0.0) -> bool:
        began = time.monotonic()
        while not done() and time.monotonic() - began < (if_interrupted if self._interrupted() else seconds):
            self._crew.poll(POLL_SECONDS)
        return done()
