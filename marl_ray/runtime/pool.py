"""The rollout workers: starting them as they find room, pointing them at the learner, and replacing them."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import partial
from typing import Any

from marl_ray.config.plan import Plan
from marl_ray.engine.parts import Place
from marl_ray.engine.permits import Roster
from marl_ray.monitoring.meter import Collected
from marl_ray.runtime.base import Capacity, Failure
from marl_ray.runtime.manager import Actor, ActorManager, RestartBudget

HOMELESS_SECONDS = 10.0  # with no worker placed for this long, one runs without reserving anything
ARRIVAL_SECONDS = 20.0  # training begins without the rest of the workers once none has arrived for this long
PROVING_PARTS = 50  # this many, or one whole episode, show that a worker's env does not fail every time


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
    parts: int = 0
    failed_at: float | None = None


class Pool:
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
        self._peak = max(1, capacity.fit)
        self._last_arrival = self._last_placed = time.monotonic()
        self._gathered = self._over = False
        self.most_running = 0
        self._slots = [
            _Slot(index, RestartBudget(f"worker-{index}"), self._spawn(index, reserve=index > 0 or capacity.fit > 0))
            for index in range(capacity.wanted)
        ]

    @property
    def roster(self) -> Roster:
        running = (slot for slot in self._slots if slot.state in (State.IDLE, State.COLLECTING))
        return Roster(() if self._over else tuple(map(self._place, running)), self._peak, self._over)

    @property
    def ready(self) -> bool:
        """Whether training can begin. It waits for the workers that fit, so that a budget of time is spent with all.

        A synchronous run waits for every worker that has been placed, or it would not repeat.
        """
        if not self._gathered:
            running, expected = len(self.roster.places), self._peak
            if time.monotonic() - self._last_arrival > ARRIVAL_SECONDS:
                expected = sum(slot.actor.placed for slot in self._slots) if self._plan.config.max_lag == 0 else 1
            self._gathered = running >= max(expected, 1)
        return self._gathered

    def tend(self) -> None:
        """Start workers that have been placed, a few at a time: each spends seconds of CPU on its imports.

        More may start as more are running, or on a crowded machine those would leave them no CPU.
        """
        now, running = time.monotonic(), len(self.roster.places)
        placed = [slot for slot in self._slots if slot.actor.placed]
        self._peak, self.most_running = max(self._peak, len(placed)), max(self.most_running, running)
        starting = sum(slot.state is State.STARTING for slot in placed)
        waiting = [slot for slot in placed if slot.state is State.WAITING]
        for slot in waiting[: max(0, self._capacity.cpus + 1 + running // 3 - starting)]:
            slot.state = State.STARTING
            given = (self._plan, self._place(slot), self._plan.part_envs(self._peak))
            self._manager.call(slot.actor, "start", *given, then=partial(self._started, slot))
        if placed:
            self._last_placed = now
        elif now - self._last_placed > HOMELESS_SECONDS + self._capacity.fit:
            self._say("no worker has found a free CPU, so one runs without reserving any.")
            self._manager.stop(self._slots[0].actor)
            self._slots[0].actor, self._last_placed = self._spawn(0, reserve=False), float("inf")

    def feed(self, learner: Any) -> None:
        """Set idle workers collecting for `learner`. The call lasts for as long as both live."""
        for slot in self._slots:
            if slot.state is State.IDLE:
                slot.state = State.COLLECTING
                self._manager.call(slot.actor, "collect", learner, then=partial(self._lost_learner, slot))

    def collected(self, part: Collected) -> None:
        slot = self._slots[part.place[1]]
        if part.place == self._place(slot):
            self._manager.vouch(slot.actor)
            slot.parts += 1
            if part.episodes or slot.parts >= PROVING_PARTS:
                slot.restarts.proved()

    def stop(self) -> None:
        self._over = True
        for slot in self._slots:
            self._manager.stop(slot.actor)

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
