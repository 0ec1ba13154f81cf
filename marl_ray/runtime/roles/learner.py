"""The learner's loop, and the two calls that run beside it: workers' pushes, and the driver's call for a report."""

import math
import secrets
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from typing import NamedTuple

import torch

from marl_ray.buffers.permits import Permits, Roster
from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.data.trajectory import Arrays
from marl_ray.learner.devices import prepare_gpu, why_no_gpu
from marl_ray.learner.learner import Committed, Learner
from marl_ray.learner.peers import LOOPBACK, Group, Peers, open_store
from marl_ray.learner.plan import LearnerPlan
from marl_ray.optim.background import Background
from marl_ray.optim.threads import Borrower
from marl_ray.rollout.messages import Fragment, Permit, Place, Weights
from marl_ray.rollout.on_device import DeviceWorker
from marl_ray.rollout.worker import Worker
from marl_ray.runtime.base import Role, Threads
from marl_ray.runtime.roles.learner_messages import Collected, Report, Seat, Spent, Start, Started, Updated
from marl_ray.runtime.roles.messages import Push, Reply, Underway
from marl_ray.runtime.roles.process import reuse_freed_memory
from marl_ray.support import heartbeat, stopwatch
from marl_ray.support.errors import InputError
from marl_ray.support.machine import available_bytes
from marl_ray.support.user_code import blaming
from marl_ray.support.values import Values

PERMIT_WAIT_SECONDS = 10.0  # then the worker asks again, so that a dead one does not hold a thread for ever
BATCH_WAIT_SECONDS = 0.5  # then expired permits are looked for
PEER_SECONDS = 90.0  # the least that a learner waits for another. The driver restarts them sooner if one dies or hangs.


class _Standing(NamedTuple):
    """What learners tell each other before each update."""

    done: bool
    ready: bool  # whether it has its share of the batch
    progress: float
    changes: Values


class LearnerRole(Role):
    _over = False
    _rollouts: Worker | None = None
    _background: Background | None = None

    def start(self, plan: LearnerPlan, rank: int, holds_gpu: bool) -> Seat:
        self._plan, self._rank, self._changes = plan, rank, plan.curriculum.first.changes
        problem = why_no_gpu() if holds_gpu else ""
        if problem and plan.device == "cuda":
            raise InputError(f"--device cuda was given, but the GPU cannot be used: {problem}. Use --device cpu.")
        notice = problem and f"the run holds a GPU that it cannot use: {problem}. To leave it free, use --device cpu."
        self._patience = max(PEER_SECONDS, 2 * plan.hang_seconds)
        address = self._wire.address
        self._store = open_store(address, 0, self._patience) if plan.buffer.learners > 1 and not rank else None
        port = self._store.port if self._store else 0
        return Seat(address, port, holds_gpu and not problem, notice, secrets.token_bytes())

    def build(self, seats: Sequence[Seat], threads: Threads, start: Start) -> Started:
        plan, name, cuda = self._plan, self._plan.algorithm.name, all(seat.cuda for seat in seats)
        device = torch.device("cuda" if cuda else "cpu")
        plan.buffer.check_fits(available_bytes(), "the learner's machine")
        reuse_freed_memory()
        torch.set_num_threads(1)  # so that the first weights do not depend on the machine
        stopwatch.settle[:] = [torch.cuda.synchronize] * (cuda and plan.profile)
        self._peers = self._meet(seats, cuda) if len(seats) > 1 else Peers()
        snapshot = start.snapshot
        version = snapshot.version if snapshot else 0
        seed_globals(seed := draw_seeds(plan.seed, Stream.LEARNER, version, count=len(seats))[self._rank])
        if cuda:
            prepare_gpu(seed)
        with blaming(f"could not make the algorithm {name}") if ":" in name else nullcontext():
            self._learner = learner = Learner(plan, device, snapshot, start.progress, self._peers)
        self._background = learner.background
        self._peers.connect()
        if start.inherited and snapshot is None:
            learner.inherit(start.inherited)
        launch = plan.launch[device.type]
        self._place = (version, self._rank, 0)
        if plan.make_logs and learner.algorithm.teaching:
            learner.start_from(plan.make_logs(self._place))
        elif plan.make_logs:
            self._rollouts = plan.make_logs(self._place)
        if plan.rollouts:
            self._rollouts = DeviceWorker(
                plan.rollouts, self._place, learner.algorithm.policy, device, cuda and launch != "off"
            )
            self._rollouts.enter(learner.committed.stage)
            self._rollouts.prepare(plan.buffer.envs)
        self._permits = Permits(learner.buffer, plan.max_lag == 0, self._share_weights())
        threads = Threads(threads.own, threads.own) if cuda or launch == "torch" else threads  # or it compiles anew
        self._threads = Borrower(*threads, lambda: self._permits.in_use)
        self._lock = threading.Lock()  # over what the next report will hold
        self._collected, self._updated, self._committed = list[Collected](), list[Updated](), learner.committed
        self._underway, self._scheduled = dict[Place, Underway](), list[tuple[int, Committed]]()
        where = torch.cuda.get_device_name() if cuda else f"CPU, {threads}"
        where += {"graphs": ", with CUDA graphs", "torch": ", with torch.compile"}.get(launch, "")
        notices = (*dict.fromkeys(seat.notice for seat in seats), learner.buffer.notice)
        return Started(learner.snapshot(), where, notices, learner.buffer.counters)

    def learn(self, spent: Spent) -> Iterator[None]:
        """Goes on until a budget is spent. Learners wait for each other in short turns, so that none seems to hang."""
        plan, episodes, fragments = self._plan, spent.episodes, None
        self._zero = time.monotonic() - spent.seconds

        def progress() -> float:
            """Through the budgets of time and of episodes."""
            in_time = self._seconds / (spent.earlier_seconds + plan.seconds) if plan.seconds else 0.0
            return max(in_time, episodes / plan.episodes if plan.episodes else 0.0)

        while True:
            heartbeat.beat()
            done = progress() >= 1 or self._over or self._learner.env_steps >= (plan.steps or math.inf)
            if not (done or fragments):
                waiting = BATCH_WAIT_SECONDS * self._wire.blocking
                fragments = self._roll_out() if self._rollouts else self._permits.take(waiting)
            everyone = self._peers.gather(_Standing(done, bool(fragments), progress(), self._changes))
            if any(it.done for it in everyone):
                self._learner.background.close()  # a learner without envs is killed, and not closed
                return
            if fragments and all(it.ready for it in everyone):
                self._learner.curriculum.changes = everyone[0].changes
                episodes, fragments = episodes + self._update(fragments, everyone[0].progress), None
            if not self._permits.depth:
                yield

    def push(self, push: Push | Underway) -> Reply:
        if isinstance(push, Underway):
            with self._lock:
                self._underway[push.place] = push
            return Reply(None, 0.0, self._over)
        if (fragment := push.fragment) is not None:
            dropped = self._permits.put(push.place, fragment)
            collected = Collected(
                push.place,
                fragment.env_steps,
                len(fragment.episodes.lengths),
                dropped,
                push.collect_seconds,
                push.transfer_seconds,
                push.sections or {},
                push.running_score,
                push.notices,
            )
            with self._lock:
                self._collected.append(collected)
                self._underway.pop(push.place, None)
        began = time.perf_counter()
        seconds = PERMIT_WAIT_SECONDS if self._wire.blocking and not self._over else 0.0
        grant = self._permits.request(push.place, push.version, seconds)
        return Reply(grant, time.perf_counter() - began, self._over)

    def report(self, roster: Roster, with_snapshot: bool, changes: Values) -> Report:
        """`changes` are those that a callback has made to the envs' arguments."""
        self._over, self._changes = roster.over, changes
        self._permits.enrol(roster)
        with self._lock:
            collected, updated, committed = self._collected, self._updated, self._committed
            underway, due = list(self._underway.values()), self._scheduled
            self._collected, self._updated, self._underway, self._scheduled = [], [], {}, []
        scheduled = {it.version: (step, self._learner.snapshot(it)) for step, it in due}
        snapshot = self._learner.snapshot(committed) if with_snapshot and not self._rank else None
        return Report(collected, underway, updated, scheduled, self._permits.depth, snapshot)

    def replay_shard(self) -> Arrays:
        """What the buffer keeps beside the checkpoints."""
        return self._learner.buffer.saved()

    def close(self) -> None:
        if self._background:
            self._background.close()
        if self._rollouts:
            self._rollouts.close()

    def _meet(self, seats: Sequence[Seat], cuda: bool) -> Group:
        first, backend = seats[0], "cpu:gloo,cuda:nccl" if cuda else "gloo"
        own = LOOPBACK if len({seat.address for seat in seats}) == 1 else self._wire.address
        store = self._store or open_store(first.address, first.port, self._patience)
        return Group(store, self._rank, len(seats), own, backend, self._patience, first.secret)

    def _roll_out(self) -> list[Fragment]:
        assert self._rollouts is not None
        worker, learner, began = self._rollouts, self._learner, time.perf_counter()
        torch.set_num_threads(self._threads.own)
        worker.version = learner.version
        if not self._plan.rollouts:  # it has a copy of the policy
            worker.load(learner.version, learner.weights())
        worker.enter(learner.committed.stage)
        fragment = learner.buffer.stage(worker.collect(Permit(learner.version, 0, self._plan.buffer.envs)))
        seconds, ended = (time.perf_counter() - began) / self._peers.size, len(fragment.episodes.lengths)
        running, notices = None if ended else worker.running_score(), worker.notices.take()
        collected = Collected(
            self._place, fragment.env_steps, ended, None, seconds, 0, stopwatch.take(), running, notices
        )
        with self._lock:
            self._collected.append(collected)
        return [fragment]

    @property
    def _seconds(self) -> float:
        """The run's training time."""
        return time.monotonic() - self._zero

    def _update(self, fragments: list[Fragment], progress: float) -> int:
        """Returns how many episodes ended in the fragments."""
        began = time.perf_counter()
        before, every = self._learner.env_steps, self._plan.evaluation_steps
        with self._threads.updating():
            update = self._learner.update(fragments, progress)
        if update.version % self._plan.sync_interval == 0 and not self._rollouts:
            with stopwatch.timed("transfer"):
                self._permits.publish(self._share_weights())
        if self._rank:  # the first reports for all
            return len(update.episodes.lengths)
        notices = self._learner.background.tend(update.progress)
        with self._lock:
            self._updated.append(Updated(update, self._seconds, time.perf_counter() - began, stopwatch.take(), notices))
            self._committed = self._learner.committed
            if every and update.env_steps // every > before // every:
                self._scheduled.append((update.env_steps // every * every, self._committed))
        return len(update.episodes.lengths)

    def _share_weights(self) -> Weights:
        learner = self._learner
        opponents = learner.pool.opponents(learner.version, partial(self._wire.share, lasting=True))
        return Weights(
            learner.version, self._wire.share(learner.weights()), learner.committed.stage, opponents, learner.is_taught
        )
