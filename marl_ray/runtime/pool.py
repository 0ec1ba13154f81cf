"""The rollout workers: starting them as they find room, giving them leave, and replacing them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from marl_ray.config.plan import Plan
from marl_ray.engine.leave import GradientLedger, Leave, Ledger, Turn, envs_per_worker
from marl_ray.runtime.base import Capacity, Failure
from marl_ray.runtime.crew import Crew, Lives, Member
from marl_ray.runtime.record import Record
from marl_ray.runtime.roles import Collected, Weights

HOMELESS_SECONDS = 10.0  # with no worker placed for this long, one runs without reserving anything
MUSTER_SECONDS = 20.0  # how long a synchronous run waits for a worker that should fit to be placed
PROVING_DELIVERIES = 50  # this many, or one whole episode, show that a worker's env does not fail every time


class State(Enum):
    WAITING = auto()  # for room, or for its turn to start
    STARTING = auto()
    IDLE = auto()
    COLLECTING = auto()


@dataclass
class _Post:
    slot: int
    lives: Lives
    member: Member
    life: int = 0
    state: State = State.WAITING
    since: float = 0.0
    deliveries: int = 0
    revoke: Callable[[], None] | None = None
    failed_at: float | None = None


class Pool:
    def __init__(self, plan: Plan, crew: Crew, capacity: Capacity, record: Record, first_version: int) -> None:
        self._plan, self._crew, self._capacity, self._record = plan, crew, capacity, record
        self._first_version = first_version
        # Parts are cut for the most workers there have been, so that losing one makes no other rebuild its envs.
        self._peak = max(1, capacity.fit)
        self._born = self._last_placed = time.monotonic()
        self._mustered = plan.config.max_lag != 0
        self._posts = [
            _Post(slot, Lives(f"worker-{slot}"), self._hire(slot, reserve=slot > 0 or capacity.fit > 0))
            for slot in range(capacity.wanted)
        ]

    @property
    def running(self) -> int:
        return sum(post.state in (State.IDLE, State.COLLECTING) for post in self._posts)

    @property
    def ready(self) -> bool:
        """Whether training can begin. A synchronous run begins with all its workers, or it would not repeat."""
        if not self._mustered:
            late = time.monotonic() - self._born > MUSTER_SECONDS
            placed = sum(post.member.placed for post in self._posts)
            self._mustered = self.running >= (placed if late else self._peak) > 0
        return self._mustered and self.running > 0

    def tend(self) -> None:
        """Start workers that have been placed, a few at a time: each spends seconds of CPU importing torch.

        More may start as more are running, or on a crowded machine those would leave them no CPU.
        """
        now = time.monotonic()
        placed = [post for post in self._posts if post.member.placed]
        self._peak = max(self._peak, len(placed))
        starting = sum(post.state is State.STARTING for post in placed)
        waiting = [post for post in placed if post.state is State.WAITING]
        for post in waiting[: max(0, self._capacity.cpus + 1 + self.running // 3 - starting)]:
            post.state = State.STARTING
            place = (self._first_version, post.slot, post.life)
            envs = envs_per_worker(self._plan.batch_envs, 1 if self._plan.pushes else self._peak)
            given = (self._plan, place, envs, self._capacity.helper)
            self._crew.call(post.member, "start", *given, then=partial(self._started, post))
        if placed:
            self._last_placed = now
        elif now - self._last_placed > HOMELESS_SECONDS + self._capacity.fit:
            self._record.say("no worker has found a free CPU, so one runs without reserving any.")
            self._crew.dismiss(self._posts[0].member)
            self._posts[0].member, self._last_placed = self._hire(0, reserve=False), float("inf")

    def dispatch(self, ledger: Ledger | GradientLedger, weights: Weights) -> None:
        """Give leave to idle workers, longest idle first."""
        now = time.monotonic()
        running = [post for post in self._posts if post.state in (State.IDLE, State.COLLECTING)]
        for rank, post in sorted(enumerate(running), key=lambda ranked: ranked[1].since):
            if post.state is State.IDLE:
                own = Turn(rank, len(running)) if self._plan.config.max_lag == 0 else None
                if leave := ledger.grant(self._peak, now, own):
                    post.state, post.since, post.revoke = State.COLLECTING, now, partial(ledger.revoke, leave)
                    then = partial(self._collected, post, ledger, leave)
                    self._crew.call(post.member, "collect", leave, weights, then=then)
                elif own is None:
                    return

    def dismiss(self) -> None:
        for post in self._posts:
            self._crew.dismiss(post.member)

    def _hire(self, slot: int, reserve: bool) -> Member:
        return self._crew.hire("worker", f"worker-{slot}", partial(self._failed, slot, reserve), reserve)

    def _started(self, post: _Post, _: None) -> None:
        post.state, post.since = State.IDLE, time.monotonic()
        if post.failed_at is not None:
            self._record.say(f"worker-{post.slot} is back after {post.since - post.failed_at:.1f} s.")

    def _collected(
        self, post: _Post, ledger: Ledger | GradientLedger, leave: Leave, reply: Collected | Failure
    ) -> None:
        began, post.state, post.since, post.revoke = post.since, State.IDLE, time.monotonic(), None
        if isinstance(reply, Failure):  # the learner is gone, and its own pulse will say so
            ledger.revoke(leave)
            return
        ledger.delivered(leave, post.since - began, reply.receipt.held)
        self._record.meter.collected(post.slot, reply)
        post.deliveries += 1
        if reply.episodes or post.deliveries >= PROVING_DELIVERIES:
            post.lives.proved()

    def _failed(self, slot: int, reserve: bool, failure: Failure) -> None:
        old = self._posts[slot]
        if old.revoke:
            old.revoke()
        old.lives.lost(failure)
        self._record.failure(f"worker-{slot}", failure, "worker_restarts")
        self._posts[slot] = _Post(slot, old.lives, self._hire(slot, reserve), old.life + 1, failed_at=time.monotonic())
