"""Ends a hang in this very process, by raising in the main thread."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from marl_ray.support import heartbeat
from marl_ray.support.terminal import say

LOOK_SECONDS, HURRIED_SECONDS = 0.25, 2.0


STUCK = "error: the env hangs where it cannot be interrupted. Add --resume --set isolate_envs=true."


class HungError(BaseException):
    """No `except Exception` in an env keeps it."""


class Watchdog:
    def __init__(self, hurried: Callable[[], bool]) -> None:
        """Once the run is `hurried`, as by SIGTERM, a short silence is a hang."""
        self._hurried, self._closed = hurried, threading.Event()
        self._turn: tuple[object, float] | None = None  # a mark of the turn under way, and its patience
        self._due: object = None
        self._on = threading.current_thread() is threading.main_thread()
        if self._on:
            self._before = signal.signal(signal.SIGUSR2, self._interrupt)
            threading.Thread(target=self._watch, name="watchdog", daemon=True).start()

    @contextmanager
    def watching(self, seconds: float) -> Iterator[None]:
        self._turn = (object(), seconds)
        try:
            yield
        finally:
            self._turn = None

    def close(self) -> None:
        self._closed.set()
        if self._on:
            signal.signal(signal.SIGUSR2, self._before)

    def _watch(self) -> None:
        seen, since, signals = None, 0.0, 0
        while not self._closed.wait(LOOK_SECONDS):
            turn, now = self._turn, time.monotonic()
            if turn is None or (turn, heartbeat.beats()) != seen:
                seen, since, signals = (turn, heartbeat.beats()), now, 0
            elif now - since > (HURRIED_SECONDS if self._hurried() else turn[1]) and not _debugging():
                if signals:
                    say(STUCK, aside=True)
                    os._exit(1)
                self._due, since, signals = turn, now, 1
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGUSR2)

    def _interrupt(self, *_: object) -> None:
        if self._turn is not None and self._turn is self._due:
            raise HungError(f"made no progress for {self._turn[1]:g} s (hang_seconds)")


def _debugging() -> bool:
    """Whether the main thread waits at a breakpoint, which may be for as long as it likes."""
    frame = sys._current_frames()[threading.main_thread().ident or 0]
    waits = ("interaction", "do_wait_suspend")  # pdb's, and that of PyCharm and VS Code
    return any(it.f_code.co_name in waits for it, _ in traceback.walk_stack(frame))
