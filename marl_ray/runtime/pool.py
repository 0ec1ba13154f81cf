"""The rollout workers: starting them as they find room, pointing them at the learner, and replacing them."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial

from marl_ray.buffers.permits import Roster
from marl_ray.launch.plan import Plan
from marl_ray.rollout.messages import Place
from marl_ray.runtime.base import Capacity, Failure
from marl_ray.runtime.manager import Actor, ActorManager, RestartBudget
from marl_ray.runtime.roles.learner_messages import Collected

HOMELESS_SECONDS = 10.0  # with no worker placed for this long, one runs without reserving anything
ARRIVAL_SECONDS = 20.0  # training begins without the rest of the workers once none has arrived for this long
PROVING_FRAGMENTS = 50  # this many, or one whole episode, show that a worker's env does not fail every time


class State(Enum):
    WAITING = auto()  # for room, or for its turn to start
    STARTING = auto()
    IDLE = auto()  # for want of a learner
    COLLECTING = auto()


@dataclass
class _Slot:
    index: int
    restarts: RestartBudget
    actor: Actor
    life: int = 0
    state: State = State.WAITING
    fragments: int = 0
    failed_at: float | None = None


class Pool:
    """With several learners, worker i serves learner i % learners."""

    def __init__(
        self,
        plan: Plan,
        manager: ActorManager,
        capacity: Capacity,
        first_version: int,
        say: Callable[[str], None],
        on_failure: Callable[[str, Failure], None],
    ) -> None:
        self._plan, self._manager, self._capacity = plan, manager, capacity
        self._first_version, self._say, self._on_failure = first_version, say, on_failure
        self._learners = plan.config.learners
        self._peak = max(self._learners, capacity.fit)
        self._last_arrival = time.monotonic()
        self._last_placed = [self._last_arrival] * self._learners
        self._gathered = self._over = False
        self.most_running = 0
        self._slots = [
            _Slot(
                index,
                RestartBudget(f"worker-{index}"),
                self._spawn(index, reserve=not capacity.fit <= index < self._learners),
            )
            for index in range(capacity.wanted)
        ]

    @property
    def running(self) -> list[Place]:
        return [self._place(slot) for slot in self._slots if slot.state in (State.IDLE, State.COLLECTING)]

    @property
    def rosters(self) -> list[Roster]:
        """Each learner's."""
        running = [] if self._over else self.running
        return [
            Roster(tuple(it for it in running if it[1] % self._learners == rank), self._peak_of(rank), self._over)
            for rank in range(self._learners)
        ]

    @property
    def ready(self) -> bool:
        """Whether training can begin. It waits for the workers that fit, so that a budget of time is spent with all.

        A synchronous run waits for every worker that has been placed, or it would not repeat.
        """
        if not self._gathered and self._slots:
            running, expected = len(self.running), self._peak
            if time.monotonic() - self._last_arrival > ARRIVAL_SECONDS:
                expected = sum(slot.actor.placed for slot in self._slots) if self._plan.config.max_lag == 0 else 1
            self._gathered = running >= expected and all(roster.places for roster in self.rosters)
        return self._gathered or not self._slots

    def tend(self) -> None:
        """Start workers that have been placed, a few at a time: each spends seconds of CPU on its imports.

        More may start as more are running, or on a crowded machine those would leave them no CPU.
        """
        now, running = time.monotonic(), len(self.running)
        placed = [slot for slot in self._slots if slot.actor.placed]
        self._peak, self.most_running = max(self._peak, len(placed)), max(self.most_running, running)
        starting = sum(slot.state is State.STARTING for slot in placed)
        waiting = [slot for slot in placed if slot.state is State.WAITING]
        for slot in waiting[: max(0, self._capacity.cpus + 1 + running // 3 - starting)]:
            slot.state = State.STARTING
            envs = self._plan.buffer.fragment_envs(self._peak_of(slot.index % self._learners))
            given = (self._plan.worker, self._place(slot), envs, self._peak)
            self._manager.call(slot.actor, "start", *given, then=partial(self._started, slot))
        for rank, first in enumerate(self._slots[: self._learners]):
            if any(slot.index % self._learners == rank for slot in placed):
                self._last_placed[rank] = now
            elif now - self._last_placed[rank] > HOMELESS_SECONDS + self._capacity.fit:
                whose = f" of learner-{rank}" * (self._learners > 1)
                self._say(f"no worker{whose} has found a free CPU, so one runs without reserving any.")
                self._manager.stop(first.actor)
                first.actor, self._last_placed[rank] = self._spawn(rank, reserve=False), float("inf")

    def feed(self, learners: Sequence[object]) -> None:
        """Set idle workers collecting, each for its learner. The call lasts for as long as both live."""
        for slot in self._slots:
            if slot.state is State.IDLE:
                slot.state, learner = State.COLLECTING, learners[slot.index % self._learners]
                self._manager.call(slot.actor, "collect", learner, then=partial(self._lost_learner, slot))

    def collected(self, fragment: Collected) -> None:
        if self._slots and fragment.place == self._place(slot := self._slots[fragment.place[1]]):
            self._manager.vouch(slot.actor)
            slot.fragments += 1
            if fragment.episodes or slot.fragments >= PROVING_FRAGMENTS:
                slot.restarts.proved()

    def stop(self) -> None:
        self._over = True
        for slot in self._slots:
            self._manager.stop(slot.actor)

    def _peak_of(self, rank: int) -> int:
        return len(range(rank, self._peak, self._learners))

    def _place(self, slot: _Slot) -> Place:
        return self._first_version, slot.index, slot.life

    def _spawn(self, index: int, reserve: bool) -> Actor:
        return self._manager.spawn("worker", f"worker-{index}", partial(self._failed, index, reserve), reserve)

    def _started(self, slot: _Slot, _: None) -> None:
        slot.state, self._last_arrival = State.IDLE, time.monotonic()
        if slot.failed_at is not None:
            self._say(f"worker-{slot.index} is back after {self._last_arrival - slot.failed_at:.1f} s.")

    def _lost_learner(self, slot: _Slot, _: Failure) -> None:
        slot.state = State.IDLE

    def _failed(self, index: int, reserve: bool, failure: Failure) -> None:
        old = self._slots[index]
        old.restarts.lost(failure)
        self._on_failure(f"worker-{index}", failure)
        self._slots[index] = _Slot(
            index, old.restarts, self._spawn(index, reserve), old.life + 1, failed_at=time.monotonic()
        )
