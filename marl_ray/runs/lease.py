"""An object that keeps a second run out of a folder in object storage.

Its holder only reads it, until a newcomer marks it with a question. A holder that is alive then writes it again.
"""

import threading
import time
import uuid
from collections.abc import Callable
from contextlib import suppress

LEASE = "lease"
LOOK_SECONDS = 2.0  # a holder that has not answered in three times this is gone
QUESTION = b" still there?"


class Lease:
    def __init__(self, read: Callable[[str], bytes], write: Callable[[str, bytes], None]) -> None:
        self._read, self._write, self._token = read, write, uuid.uuid4().hex.encode()
        self._released, self._keeper = threading.Event(), threading.Thread(target=self._keep, daemon=True)
        self.lost = False

    def acquire(self) -> bool:
        if seen := self._current():
            self._write(LEASE, asked := seen.removesuffix(QUESTION) + QUESTION)
            for _ in range(6):
                time.sleep(LOOK_SECONDS / 2)
                if self._current() not in (asked, b""):
                    return False
        self._write(LEASE, self._token)
        time.sleep(0.5)  # of two runs that start together, the later write wins
        if not self._current().startswith(self._token):
            return False
        self._keeper.start()
        return True

    def release(self) -> bool:
        """Whether it was held until now."""
        held = self._keeper.is_alive()
        self._released.set()
        if held:
            self._keeper.join()
        return held

    def _keep(self) -> None:
        while not self._released.wait(LOOK_SECONDS):
            with suppress(OSError):  # uploads report an outage
                if not (seen := self._current()).startswith(self._token):
                    self.lost = True
                    return
                if seen.endswith(QUESTION):
                    self._write(LEASE, self._token + f" {time.time()}".encode())

    def _current(self) -> bytes:
        try:
            return self._read(LEASE)
        except FileNotFoundError:
            return b""
