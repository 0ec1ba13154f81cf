"""Turns Ctrl-C, SIGTERM and a closed terminal into a request to save and stop."""

import faulthandler
import os
import signal
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

stopping = threading.Event()  # set from when a signal has been caught until the run has ended
HANGUP = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def ignoring_hangups() -> Iterator[None]:
    """Processes that are started in here outlive a closed terminal, so that the learner can still be saved."""
    with ExitStack() as stack:
        for number in HANGUP if _on_main_thread() else ():
            stack.callback(signal.signal, number, signal.signal(number, signal.SIG_IGN) or signal.SIG_DFL)
        yield


@contextmanager
def holding_sigterm() -> Iterator[None]:
    """Processes that are started in here do not end when a scheduler sends SIGTERM to all of a job's at once."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def release_sigterm() -> None:
    """In such a process, let the programs that an env starts from this thread be ended as usual."""
    if signal.SIGTERM in signal.pthread_sigmask(signal.SIG_BLOCK, []):
        # A handler that does nothing, which unlike Python's can be set on any thread, and which no program inherits.
        faulthandler.register(signal.SIGTERM, os.open(os.devnull, os.O_WRONLY), all_threads=False)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])


@contextmanager
def catching_signals() -> Iterator[Callable[[], bool]]:
    """Yields a function that tells whether one has come. A third Ctrl-C gives up on saving.

    An env in this process may set handlers of its own. So each call puts ours back, and Python's wake-up socket tells
    of a signal that went to another handler in between.
    """
    if not _on_main_thread():
        yield lambda: False
        return
    numbers = [signal.SIGINT, signal.SIGTERM]
    numbers += [number for number in HANGUP if signal.getsignal(number) != signal.SIG_IGN]  # as under nohup
    caught: list[int] = []
    woken: set[int] = set()

    def note(number: int, _: object) -> None:
        caught.append(number)
        stopping.set()
        if caught.count(signal.SIGINT) >= 3:
            raise KeyboardInterrupt

    def has_come() -> bool:
        for number in numbers:
            signal.signal(number, note)
        with suppress(BlockingIOError):
            woken.update(reader.recv(4096))
        return bool(caught) or not woken.isdisjoint(numbers)

    with ExitStack() as stack:
        stack.callback(stopping.clear)
        reader, writer = (stack.enter_context(end) for end in socket.socketpair())
        reader.setblocking(False)
        writer.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(writer.fileno(), warn_on_full_buffer=False))
        for number in numbers:
            stack.callback(signal.signal, number, signal.signal(number, note) or signal.SIG_DFL)
        yield has_come
