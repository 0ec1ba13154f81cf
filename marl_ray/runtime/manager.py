"""Calls to actors, their replies, and noticing an actor that has died or hangs."""

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from marl_ray.runtime.base import BEATS_PER_HANG, Cause, Failure, RoleName, Runtime
from marl_ray.support.errors import InputError, RunError

PING_SECONDS = 1.0
START_SECONDS = 45.0  # the least patience before a first reply: an actor has no heartbeat while it loads a library
HANGS_UNPLACED = 5  # times hang_seconds, and a second for each actor that may be ahead of it
CLOSING_SECONDS = 10.0  # for an actor to close its envs, before it is killed
CROWD = 4  # with more workers than this to a CPU, starting takes longer in proportion
MAX_FAILURES = {Cause.RAISED: 3, Cause.HUNG: 3, Cause.DIED: 5}  # a death is more often the machine's fault


@dataclass(eq=False)
class Actor:
    name: str
    handle: object
    on_failure: Callable[[Failure], None]
    needed: bool = False  # whether the run fails if it finds no home
    has_envs: bool = False
    placed: bool = False  # whether the runtime has found it a home
    patience: float = 0.0  # seconds without progress that make a hang
    calls: int = 0  # unanswered, on its main thread
    beats: object = None
    heard: float = field(default_factory=time.monotonic)  # when it last showed progress, or had nothing to do
    checked: float = 0.0  # when its heartbeat was last looked at


class _Pending(NamedTuple):
    actor: Actor
    then: Callable[[Any], None]
    aside: bool
    preliminary: bool


class ActorManager:
    """Everything runs on the caller's thread, inside `poll`. A failed actor is gone before its owner is told."""

    def __init__(self, runtime: Runtime, hang_seconds: float) -> None:
        self._runtime, self._hang_seconds = runtime, hang_seconds
        self._actors: list[Actor] = []
        self._pending: dict[object, _Pending] = {}
        self._closing: dict[object, tuple[Actor, float]] = {}  # by the token of its last call, with its deadline
        self._replies: deque[tuple[object, object]] = deque()
        self._watched = time.monotonic()

    def spawn(self, role: RoleName, name: str, on_failure: Callable[[Failure], None], reserve: bool) -> Actor:
        """One that reserves a worker's room waits for as long as that takes. The others are needed."""
        actor = Actor(
            name, self._runtime.spawn(role, name, reserve), on_failure, needed=not reserve, has_envs=role != "learner"
        )
        capacity = self._runtime.capacity
        crowding = max(1, capacity.fit / (CROWD * max(1, capacity.cpus)))
        actor.patience = max(self._hang_seconds, START_SECONDS * crowding)
        self._actors.append(actor)
        self._ping(actor)
        return actor

    def call(
        self,
        actor: Actor,
        method: str,
        *args: object,
        then: Callable[[Any], None],
        aside: bool = False,
        preliminary: bool = False,
    ) -> None:
        """`then` gets the reply, or a Failure if only the peer was lost. Other failures go to `on_failure`.

        After a `preliminary` call the actor is still starting, and so is still given longer.
        """
        if not aside:
            if not actor.calls:
                actor.heard = time.monotonic()
            actor.calls += 1
        self._pending[self._runtime.submit(actor.handle, method, args, aside)] = _Pending(
            actor, then, aside, preliminary
        )

    def abandon(self, actor: Actor) -> None:
        """Stop waiting for its loop. In one process, the loop gets no more turns."""
        self._pending = {token: call for token, call in self._pending.items() if call.actor is not actor or call.aside}
        actor.heard = time.monotonic()

    def vouch(self, actor: Actor) -> None:
        """Another actor has seen it make progress, so its heartbeat need not be asked for."""
        actor.heard, actor.patience = time.monotonic(), self._hang_seconds

    def stop(self, actor: Actor, answers: bool = True) -> None:
        """One that still `answers` closes its envs first. It is killed by a later poll."""
        if actor in self._actors:
            self._actors.remove(actor)
            self._pending = {token: call for token, call in self._pending.items() if call.actor is not actor}
            if answers and actor.has_envs and actor.placed:
                token = self._runtime.submit(actor.handle, "close", (), False)
                self._closing[token] = (actor, time.monotonic() + CLOSING_SECONDS)
            else:
                self._runtime.kill(actor.handle)

    def stop_all(self) -> None:
        for actor in list(self._actors):
            self.stop(actor)
        while self._closing:
            with suppress(RunError):  # Ray itself is lost
                self.poll(0.1)

    def poll(self, timeout: float) -> None:
        if not self._pending and not self._closing:
            time.sleep(timeout)
        elif not self._replies:
            self._replies.extend(self._runtime.wait([*self._closing, *self._pending], timeout))
        closed = {token for token, _ in self._replies}
        for token, (actor, deadline) in list(self._closing.items()):
            if token in closed or time.monotonic() > deadline:
                del self._closing[token]
                self._runtime.kill(actor.handle)
        while self._replies:  # if one raises, the rest are delivered by the next poll
            token, reply = self._replies.popleft()
            if call := self._pending.pop(token, None):
                self._deliver(call, reply)
        self._watch()

    def _deliver(self, call: _Pending, reply: object) -> None:
        actor = call.actor
        if isinstance(reply, Failure) and reply.cause is Cause.FATAL:
            raise (InputError if reply.bad_input else RunError)(reply.summary)
        if isinstance(reply, Failure) and reply.cause is not Cause.PEER_LOST:
            self._fail(actor, reply)
        elif call.aside:  # it says nothing of the actor's other calls
            call.then(reply)
        else:
            actor.calls, actor.heard = actor.calls - 1, time.monotonic()
            if not call.preliminary:
                actor.patience = self._hang_seconds
            actor.placed = True
            call.then(reply)

    def _watch(self) -> None:
        """A death ends a call at once, so an idle actor is given one. A busy one is looked at for a hang."""
        now = time.monotonic()
        gap = now - self._watched
        if gap < 0.1:
            return
        self._watched = now
        for actor in list(self._actors):
            if actor not in self._actors:  # it was stopped with another that failed
                continue
            if gap > PING_SECONDS:  # the driver itself was held up, and so could not have heard anything
                actor.heard = min(now, actor.heard + gap)
            if not actor.placed:
                if actor.needed and now - actor.heard > (
                    seconds := HANGS_UNPLACED * self._hang_seconds + len(self._actors)
                ):
                    raise RunError(
                        f"Ray has found no place for the {actor.name} in {seconds:.0f} s. Its node or its GPU may be "
                        "gone: see `ray status`, and then add --resume."
                    )
            elif not actor.calls:
                if now - actor.heard > PING_SECONDS * max(1, len(self._actors) / 16):
                    self._ping(actor)
            elif now - max(actor.heard, actor.checked) > self._hang_seconds / BEATS_PER_HANG:
                self._check(actor, now)

    def _check(self, actor: Actor, now: float) -> None:
        actor.checked = now
        if (beats := self._runtime.beats(actor.handle)) != actor.beats:
            actor.beats, actor.heard = beats, now
        elif now - actor.heard > actor.patience:
            self._fail(actor, Failure(Cause.HUNG, f"made no progress for {actor.patience:g} s (hang_seconds)"))

    def _ping(self, actor: Actor) -> None:
        self.call(actor, "ping", then=_ignore, preliminary=True)

    def _fail(self, actor: Actor, failure: Failure) -> None:
        self.stop(actor, answers=failure.cause is Cause.RAISED)
        actor.on_failure(failure)


def _ignore(_: object) -> None:
    pass


class RestartBudget:
    """Counts one role's failures in a row, to tell bad luck from something that fails every time."""

    def __init__(self, name: str) -> None:
        self._name, self._failures = name, 0

    def proved(self) -> None:
        self._failures = 0

    def lost(self, failure: Failure) -> None:
        self._failures += 1
        if self._failures >= MAX_FAILURES[failure.cause]:
            raise failed_for_good(f"{self._name} failed {self._failures} times in a row", failure)


def failed_for_good(what: str, failure: Failure) -> RunError:
    if failure.cause is Cause.RAISED:
        return RunError(f"{what}.\n{failure.details.rstrip()}")
    return RunError(f"{what}: it {failure.summary}.\n{failure.details}".rstrip())
