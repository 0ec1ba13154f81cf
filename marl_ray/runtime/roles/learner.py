"""The learner's loop, and the two calls that run beside it: workers' pushes, and the driver's call for a report."""

import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from typing import NamedTuple

import numpy as np
import psutil
import torch

from marl_ray import heartbeat, stopwatch
from marl_ray.config.plan import Plan
from marl_ray.engine.learner import Learner
from marl_ray.engine.parts import Part, Weights
from marl_ray.engine.permits import Permits, Roster
from marl_ray.errors import InputError
from marl_ray.monitoring.meter import Collected, Updated
from marl_ray.nets import pairing
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runtime.base import Role
from marl_ray.runtime.roles.messages import Push, Reply
from marl_ray.runtime.roles.process import reuse_freed_memory
from marl_ray.user_code import blaming

PERMIT_WAIT_SECONDS = 10.0  # then the worker asks again, so that a dead one does not hold a thread for ever
BATCH_WAIT_SECONDS = 0.5  # then expired permits are looked for


class Started(NamedTuple):
    snapshot: Snapshot
    device: str
    notice: str
    counters: tuple[str, ...]  # the feed's


class Spent(NamedTuple):
    """The budgets that the driver counts, as they stand when the learner's loop begins."""

    seconds: float
    earlier_seconds: float  # of those, in earlier invocations
    episodes: int


class Report(NamedTuple):
    """All that has happened since the last one."""

    collected: list[Collected]
    updated: list[Updated]
    queue_depth: int
    snapshot: Snapshot | None  # as of the last update that has been reported


class LearnerRole(Role):
    def start(
        self, plan: Plan, threads: int, helper: bool, snapshot: Snapshot | None, inherited: Mapping[str, np.ndarray]
    ) -> Started:
        self._config, self._threads = plan.config, threads
        cuda = plan.config.device != "cpu" and torch.cuda.is_available()
        if plan.config.device == "cuda" and not cuda:
            raise InputError("--device cuda was given, but torch finds no GPU on the learner's node. Use --device cpu.")
        plan.check_fits(psutil.virtual_memory().available, "the learner's machine")
        reuse_freed_memory()
        torch.set_num_threads(1)  # so that the first weights do not depend on the machine
        pairing.use_helper(helper and not cuda)
        stopwatch.settle[:] = [torch.cuda.synchronize] * (cuda and plan.config.profile)
        with blaming(f"could not make the algorithm {plan.config.algo}") if ":" in plan.config.algo else nullcontext():
            self._learner = learner = Learner(plan, torch.device("cuda" if cuda else "cpu"), snapshot)
        if inherited and snapshot is None:
            learner.inherit(inherited)
        self._permits = Permits(learner.feed, plan.config.max_lag == 0, self._share_weights())
        self._lock = threading.Lock()  # over what the next report will hold
        self._collected, self._updated, self._committed = list[Collected](), list[Updated](), learner.committed
        busy = threads + helper
        device = torch.cuda.get_device_name() if cuda else f"CPU, {busy} thread{'s' * (busy > 1)}"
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

    def push(self, push: Push) -> Reply:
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
            )
            with self._lock:
                self._collected.append(collected)
        began = time.perf_counter()
        grant = self._permits.request(push.place, push.version, PERMIT_WAIT_SECONDS * self._wire.blocking)
        return Reply(grant, time.perf_counter() - began)

    def report(self, roster: Roster, with_snapshot: bool) -> Report:
        self._permits.enrol(roster)
        with self._lock:
            collected, updated, committed = self._collected, self._updated, self._committed
            self._collected, self._updated = [], []
        snapshot = self._learner.snapshot(committed) if with_snapshot else None
        return Report(collected, updated, self._permits.depth, snapshot)

    @property
    def _seconds(self) -> float:
        """The run's training time."""
        return time.monotonic() - self._zero

    def _update(self, parts: list[Part], progress: float) -> int:
        """Returns how many episodes ended in the parts."""
        began = time.perf_counter()
        torch.set_num_threads(self._threads)
        update = self._learner.update(parts, progress)
        if update.version % self._config.sync_interval == 0:
            with stopwatch.timed("transfer"):
                self._permits.publish(self._share_weights())
        with self._lock:
            self._updated.append(Updated(update, self._seconds, time.perf_counter() - began, stopwatch.take()))
            self._committed = self._learner.committed
        return len(update.episodes.lengths)

    def _share_weights(self) -> Weights:
        return Weights(self._learner.version, self._wire.share(self._learner.weights()))
