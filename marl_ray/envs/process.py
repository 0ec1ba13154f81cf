"""A process that runs `guest.py`, as its owner sees it, and the objects that live there."""

import inspect
import os
import signal
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from gymnasium import spaces

from marl_ray.envs import guest
from marl_ray.envs.api import Foreign
from marl_ray.support import heartbeat
from marl_ray.support.errors import EnvBreachError, InputError, RunError

CLOSING_SECONDS = 5.0
# It ends the guest, and all that it has started, soon after the owner has gone. A thread could not, in a hang in C.
WATCHER = ["sh", "-c", "read _; sleep 2; kill -9 0"]
PASSED_ON = {it.__name__: it for it in (InputError, EnvBreachError, RunError, AttributeError, NotImplementedError)}


class IsolatedEnvError(Exception):
    """What an env raised, as text, because a user's exception may not survive pickling."""

    kinds: Sequence[str] = ()


class ProcessEndedError(Exception):
    """Its text is the signal or the exit status."""


class Process:
    def __init__(self, python: str, program: str, environment: Mapping[str, str] | None = None) -> None:
        ours, theirs = socket.socketpair()
        with theirs:  # in a group of its own, which a terminal's Ctrl-C does not reach
            self._process = subprocess.Popen(
                [python, "-c", program, str(theirs.fileno())],
                stdin=subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                env=environment,
                process_group=0,
            )
        self.pid, self._released, self._busy = self._process.pid, list[int](), False
        self._watcher = subprocess.Popen(WATCHER, stdin=subprocess.PIPE, process_group=self.pid)
        self._link = guest.Link(ours, _refer, self._resolve)

    def ask(self, number: int, name: str | None, arguments: tuple[tuple, dict] | None) -> None:
        """Get or call an attribute of an object. The guest's root is number 0."""
        released, self._released, self._busy = self._released, [], True
        with suppress(ConnectionError):  # `answer` finds that out
            self._link.send((number, name, arguments, released))

    def answer(self) -> Foreign:
        try:
            kinds, value, *failure = self._link.receive()
        except (EOFError, ConnectionError):
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSING_SECONDS)
            code = self._process.returncode or 0
            raise ProcessEndedError(signal.Signals(-code).name if code < 0 else f"status {code}") from None
        self._busy = False
        heartbeat.beat()
        if kinds is None:
            return value
        if kind := next((PASSED_ON[it] for it in kinds if it in PASSED_ON), None):
            error: Exception = kind(value)
        else:
            error = IsolatedEnvError(f"{kinds[0]}: {value}{failure[0]}")
            error.kinds = kinds
        error.add_note(failure[1])
        raise error

    def call(self, method: str, *arguments: object) -> Foreign:
        """A method of the root."""
        self.ask(0, method, (arguments, {}))
        return self.answer()

    def release(self, number: int) -> None:
        self._released.append(number)

    def close(self) -> None:
        """The guest closes its env once it reads the end of the socket. One that is busy may hang, so it gets less."""
        if self._watcher.returncode is None:
            self._link.close()
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(CLOSING_SECONDS / 5 if self._busy else CLOSING_SECONDS)
            with suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
            self._process.wait()
            self._watcher.communicate()

    def _resolve(self, kind: str, key: Any, details: Any) -> object:
        if kind == "space":
            return getattr(spaces, key)(*details)
        return Remote(self, key) if details is None else RemoteFunction(self, key, details)


class Remote:
    """Stands for an object in a guest. Its attributes and items are fetched as they are read."""

    def __init__(self, process: Process, number: int) -> None:
        self._process, self._number = process, number

    def __getattr__(self, name: str) -> Foreign:
        if name.startswith("__") or name in ("_process", "_number"):
            raise AttributeError(name)
        return self._request(name, None)

    def __getitem__(self, key: object) -> Foreign:
        return self._request("__getitem__", ((key,), {}))

    def __iter__(self) -> Iterator[Foreign]:
        items = self._request("__iter__", ((), {}))
        with suppress(StopIteration):
            while True:
                try:
                    yield items._request("__next__", ((), {}))
                except IsolatedEnvError as error:
                    raise StopIteration if "StopIteration" in error.kinds else error from None

    def __del__(self) -> None:
        self._process.release(self._number)

    def _request(self, name: str | None, arguments: tuple[tuple, dict] | None) -> Foreign:
        self._process.ask(self._number, name, arguments)
        return self._process.answer()


class RemoteFunction(Remote):
    def __init__(self, process: Process, number: int, required: int) -> None:
        super().__init__(process, number)
        parameters = [inspect.Parameter(f"_{it}", inspect.Parameter.POSITIONAL_ONLY) for it in range(required)]
        self.__signature__ = inspect.Signature(parameters)

    def __call__(self, *arguments: object, **named: object) -> Foreign:
        return self._request(None, (arguments, named))


def _refer(value: object) -> tuple:
    if not isinstance(value, Remote):
        raise TypeError(f"a {type(value).__name__} cannot be sent to an env in another process")
    return "object", value._number
