"""The learner's loop, and the two calls that run beside it: workers' pushes, and the driver's call for a report."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from marl_ray.config.plan import Plan
from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.engine.learner import Committed, Learner
from marl_ray.engine.memory import available_bytes, check_memory
from marl_ray.engine.parts import Part, Place, Weights
from marl_ray.engine.permits import Permits, Roster
from marl_ray.monitoring.meter import Collected, Updated
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runs.replay_file import read_replay, write_replay
from marl_ray.runtime.base import Role
from marl_ray.runtime.roles.messages import Push, Reply, Underway
from marl_ray.runtime.roles.process import reuse_freed_memory
from marl_ray.support import heartbeat, stopwatch
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import blaming

PERMIT_WAIT_SECONDS = 10.0  # then the worker asks again, so that a dead one does not hold a thread for ever
BATCH_WAIT_SECONDS = 0.5  # then expired permits are looked for


class Started(NamedTuple):
    snapshot: Snapshot
    device: str
    notice: str
    counters: tuple[str, ...]  # the feed's


class Start(NamedTuple):
    """What a learner goes on from."""

    snapshot: Snapshot | None = None
    progress: float = 0.0  # where the snapshot's schedules stood
    inherited: Mapping[str, np.ndarray] | None = None
    replay_file: Path | None = None  # on the driver's machine


class Spent(NamedTuple):
    """The budgets that the driver counts, as they stand when the learner's loop begins."""

    seconds: float
    earlier_seconds: float  # of those, in earlier invocations
    episodes: int


class Report(NamedTuple):
    """All that has happened since the last one."""

    collected: list[Collected]
    underway: list[Underway]
    updated: list[Updated]
    scheduled: dict[int, tuple[int, Snapshot]]  # by version: the step that its evaluation stands for, and its state
    queue_depth: int
    snapshot: Snapshot | None  # as of the last update that has been reported


class LearnerRole(Role):
    _over = False

    def start(self, plan: Plan, threads: int, start: Start) -> Started:
        self._config, self._threads, self._evaluation_steps = plan.config, threads, plan.evaluation_steps
        cuda = plan.config.device != "cpu" and torch.cuda.is_available()
        if plan.config.device == "cuda" and not cuda:
            raise InputError("--device cuda was given, but torch finds no GPU on the learner's node. Use --device cpu.")
        plan.check_fits(available_bytes(), "the learner's machine")
        reuse_freed_memory()
        torch.set_num_threads(1)  # so that the first weights do not depend on the machine
        stopwatch.settle[:] = [torch.cuda.synchronize] * (cuda and plan.config.profile)
        snapshot = start.snapshot
        if snapshot and snapshot.version and not snapshot.replay and start.replay_file and self._wire.at_home:
            snapshot = replace(snapshot, replay=read_replay(start.replay_file))
        seed_globals(draw_seeds(plan.config.seed, Stream.LEARNER, snapshot.version if snapshot else 0)[0])
        with blaming(f"could not make the algorithm {plan.config.algo}") if ":" in plan.config.algo else nullcontext():
            self._learner = learner = Learner(plan, torch.device("cuda" if cuda else "cpu"), snapshot, start.progress)
        if not cuda:
            check_memory(plan, learner.algorithm, available_bytes())
        if start.inherited and snapshot is None:
            learner.inherit(start.inherited)
        self._permits = Permits(learner.feed, plan.config.max_lag == 0, self._share_weights())
        self._lock = threading.Lock()  # over what the next report will hold
        self._collected, self._updated, self._committed = list[Collected](), list[Updated](), learner.committed
        self._underway, self._scheduled = dict[Place, Underway](), list[tuple[int, Committed]]()
        device = torch.cuda.get_device_name() if cuda else f"CPU, {threads} thread{'s' * (threads > 1)}"
        return Started(learner.snapshot(), device, learner.feed.notice, learner.feed.counters)

    def learn(self, spent: Spent) -> Iterator[None]:
        """Goes on until a budget is spent."""
        config, episodes = self._config, spent.episodes
        self._zero = time.monotonic() - spent.seconds

        def progress() -> float:
            """Through the budgets of time and of episodes."""
            in_time = self._seconds / (spent.earlier_seconds + config.seconds) if config.seconds else 0.0
            return max(in_time, episodes / config.episodes if config.episodes else 0.0)

        while progress() < 1 and not (config.steps and self._learner.env_steps >= config.steps):
            heartbeat.beat()
            if parts := self._permits.take(BATCH_WAIT_SECONDS * self._wire.blocking):
                episodes += self._update(parts, progress())
            if not self._permits.depth:
                yield

    def push(self, push: Push | Underway) -> Reply:
        if isinstance(push, Underway):
            with self._lock:
                self._underway[push.place] = push
            return Reply(None, 0.0, self._over)
        if (part := push.part) is not None:
            dropped = self._permits.put(push.place, part)
            collected = Collected(
                push.place,
                part.env_steps,
                len(part.episodes.lengths),
                dropped,
                push.collect_seconds,
                push.transfer_seconds,
                push.sections or {},
                push.running_score,
                push.remarks,
            )
            with self._lock:
                self._collected.append(collected)
                self._underway.pop(push.place, None)
        began = time.perf_counter()
        seconds = PERMIT_WAIT_SECONDS if self._wire.blocking and not self._over else 0.0
        grant = self._permits.request(push.place, push.version, seconds)
        return Reply(grant, time.perf_counter() - began, self._over)

    def report(self, roster: Roster, with_snapshot: bool, changes: dict[str, Any] | None = None) -> Report:
        """`changes` are those that a callback has made to the envs' arguments."""
        self._over = roster.over
        if changes is not None:
            self._learner.curriculum.changes = changes
        self._permits.enrol(roster)
        with self._lock:
            collected, updated, committed = self._collected, self._updated, self._committed
            underway, due = list(self._underway.values()), self._scheduled
            self._collected, self._updated, self._underway, self._scheduled = [], [], {}, []
        scheduled = {it.version: (step, self._learner.snapshot(it, with_feed=False)) for step, it in due}
        snapshot = self._learner.snapshot(committed) if with_snapshot else None
        return Report(collected, underway, updated, scheduled, self._permits.depth, snapshot)

    def save_beside(self, file: Path) -> float | str:
        """Write what the feed keeps beside the checkpoints. Returns the processor seconds that it took, or why not."""
        began = time.thread_time()
        try:
            if self._wire.at_home:
                write_replay(file, self._learner.feed.saved(beside=True))
        except OSError as error:
            return error.strerror or str(error)
        return time.thread_time() - began

    @property
    def _seconds(self) -> float:
        """The run's training time."""
        return time.monotonic() - self._zero

    def _update(self, parts: list[Part], progress: float) -> int:
        """Returns how many episodes ended in the parts."""
        began = time.perf_counter()
        torch.set_num_threads(self._threads)
        before, every = self._learner.env_steps, self._evaluation_steps
        update = self._learner.update(parts, progress)
        if update.version % self._config.sync_interval == 0:
            with stopwatch.timed("transfer"):
                self._permits.publish(self._share_weights())
        with self._lock:
            self._updated.append(Updated(update, self._seconds, time.perf_counter() - began, stopwatch.take()))
            self._committed = self._learner.committed
            if every and update.env_steps // every > before // every:
                self._scheduled.append((update.env_steps // every * every, self._committed))
        return len(update.episodes.lengths)

    def _share_weights(self) -> Weights:
        return Weights(self._learner.version, self._wire.share(self._learner.weights()), self._learner.committed.stage)
