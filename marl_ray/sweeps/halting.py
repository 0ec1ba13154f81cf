"""How a sweep tells its trials to save and stop. They run on its own node, so a folder carries the word."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import psutil

LOOK_SECONDS = 0.1


class Halt:
    def __init__(self, folder: Path) -> None:
        self._folder, self._word = folder, folder / "halt"

    def ask(self) -> None:
        self._word.touch()

    @property
    def asked(self) -> bool:
        return self._word.exists()

    @property
    def done(self) -> bool:
        """Whether it has been asked for, and every trial has saved or died."""
        return self.asked and not any(psutil.pid_exists(int(it.stem)) for it in self._folder.glob("*.training"))

    @contextmanager
    def heeded_by(self, stop: Callable[[], None]) -> Iterator[None]:
        """For a trial, while it trains."""
        mark, over = self._folder / f"{psutil.Process().pid}.training", threading.Event()

        def watch() -> None:
            while not over.wait(LOOK_SECONDS):
                if self.asked:
                    stop()

        mark.touch()
        threading.Thread(target=watch, daemon=True).start()
        try:
            yield
        finally:
            over.set()
            mark.unlink(missing_ok=True)
