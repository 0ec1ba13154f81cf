"""Rollout permits: workers ask for one with each fragment that they push, and wait here until the buffer has one."""

import threading
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from marl_ray.buffers.base import Buffer, Turn
from marl_ray.rollout.messages import Fragment, Grant, Permit, Place, Weights


class Roster(NamedTuple):
    """The workers that may have permits. The driver keeps it up to date."""

    places: tuple[Place, ...]
    peak: int  # the most that there have been. Parts are cut for these, so that a loss makes none rebuild its envs.
    over: bool = False  # whether training is, so that workers should stop asking


@dataclass
class _Waiter:
    answered: threading.Event = field(default_factory=threading.Event)
    permit: Permit | None = None


class Permits:
    """The buffer's front desk. Every method may be called from any thread."""

    def __init__(self, buffer: Buffer, synchronous: bool, weights: Weights) -> None:
        self._buffer, self._synchronous, self._weights = buffer, synchronous, weights
        self._ranks: dict[Place, int] = {}
        self._peak = 1
        self._waiting: dict[Place, _Waiter] = {}  # longest first
        self._out: dict[Place, tuple[Permit, float]] = {}  # each with when it was given
        self._whole = threading.Condition(threading.Lock())

    def enrol(self, roster: Roster) -> None:
        """Workers that have left the roster lose their permits."""
        with self._whole:
            ranks = {place: rank for rank, place in enumerate(roster.places)}
            for place in self._ranks.keys() - ranks.keys():
                if place in self._out:
                    self._buffer.revoke(self._out.pop(place)[0])
                if place in self._waiting:
                    self._waiting.pop(place).answered.set()
            self._ranks, self._peak = ranks, roster.peak
            self._dispatch()

    def put(self, place: Place, fragment: Fragment) -> str | None:
        """Take in a fragment. Returns why it is not used, if it is not."""
        fragment = self._buffer.stage(fragment)
        with self._whole:
            out = self._out.pop(place, None)
            dropped = self._buffer.put(fragment, time.monotonic() - out[1] if out else 0.0)
            if self._buffer.depth:
                self._whole.notify()
            return dropped

    def request(self, place: Place, version: int, seconds: float) -> Grant | None:
        """For a worker that has weights of `version`. If no permit comes in `seconds`, it keeps its place in line."""
        with self._whole:
            waiter = self._waiting.setdefault(place, _Waiter())
            self._dispatch()
        waiter.answered.wait(seconds)
        with self._whole:
            if waiter.permit is None or self._waiting.pop(place, None) is None:
                return None
            return Grant(waiter.permit, None if version == self._weights.version else self._weights)

    def publish(self, weights: Weights) -> None:
        with self._whole:
            self._weights = weights
            self._dispatch()

    def take(self, seconds: float) -> list[Fragment] | None:
        """The fragments of the next update, if they are all here within `seconds`."""
        with self._whole:
            if self._whole.wait_for(lambda: self._buffer.depth, seconds):
                return self._buffer.take()
            self._dispatch()  # a permit may have expired
            return None

    @property
    def depth(self) -> int:
        with self._whole:
            return self._buffer.depth

    @property
    def in_use(self) -> bool:
        """Whether any worker is collecting."""
        return bool(self._out)

    def _dispatch(self) -> None:
        now, granted = time.monotonic(), True
        while granted:  # in a synchronous run, one worker's permit can make it the turn of another that came before
            granted = False
            for place, waiter in self._waiting.items():
                if waiter.permit is not None or place not in self._ranks:
                    continue
                turn = Turn(self._ranks[place], len(self._ranks)) if self._synchronous else None
                if permit := self._buffer.grant(self._weights.version, self._peak, now, turn):
                    waiter.permit, self._out[place], granted = permit, (permit, now), self._synchronous
                    waiter.answered.set()
                elif turn is None:
                    return
