"""When checkpoints and the replay are saved. They are written on a thread, off the training path."""

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial

import numpy as np

from marl_ray.config.sections import CheckpointSettings
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.trajectory import Arrays
from marl_ray.monitoring.journal import Journal
from marl_ray.runs.checkpoints import BEST, LATEST, REPLAY
from marl_ray.runs.folder import RunFolder
from marl_ray.runs.replay_file import read_replay, write_replay
from marl_ray.runtime.meter import Clock

SAVING_SHARE = 0.02  # of one core, for each of the two


class Saver:
    def __init__(
        self, settings: CheckpointSettings, folder: RunFolder, journal: Journal, clock: Clock, latest: Checkpoint | None
    ) -> None:
        self._settings, self._folder, self._journal, self._clock = settings, folder, journal, clock
        self.latest, self.best = latest, folder.best_checkpoint()  # whether or not the disk took them
        self.urgent = False  # whether the next checkpoint is not to wait for its time
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._writes: list[Future[float]] = []
        self._replay_write: Future[float] | None = None
        self._saved_at = self._cost = self._next_replay = 0.0

    def is_due(self, version: int, env_steps: int) -> bool:
        self.reap()
        if self._writes or self.latest is None or version <= self.latest.snapshot.version:
            return False
        every = self._settings.steps
        if self.urgent or (every and env_steps // every > self.latest.snapshot.env_steps // every):
            return True
        return self._clock.elapsed - self._saved_at >= max(self._settings.seconds, self._cost / SAVING_SHARE)

    def keep_latest(self, checkpoint: Checkpoint) -> None:
        self.mend()
        self.latest, self._saved_at = checkpoint, self._clock.elapsed
        self._write(checkpoint, LATEST)

    def keep_best(self, checkpoint: Checkpoint) -> None:
        self.mend()
        self.best = checkpoint
        self.urgent |= bool(self.latest and checkpoint.snapshot.version > self.latest.snapshot.version)
        self._write(checkpoint, BEST)

    def replay_is_due(self) -> bool:
        """It goes with a checkpoint, but so seldom that a large one takes no greater share of the time."""
        return self._replay_write is None and self._clock.elapsed >= self._next_replay

    def keep_replay(self, shards: Sequence[Arrays], fetching_seconds: float) -> None:
        write = partial(write_replay, self._folder.path / REPLAY, shards)
        self._replay_write = self._writer.submit(lambda: fetching_seconds + _cost_of(write))

    def saved_replay(self) -> dict[str, np.ndarray]:
        self.reap(wait=True)
        return read_replay(self._folder.path / REPLAY)

    def mend(self) -> None:
        """Put back what a run needs to go on, if its folder has been deleted."""
        with self._journal.surviving("the run's folder"):
            if said := self._folder.mend():
                self._journal.say(said)
                self._journal.reopen()
                for checkpoint, kind in ((self.latest, LATEST), (self.best, BEST)):
                    if checkpoint:
                        self._write(checkpoint, kind)

    def reap(self, wait: bool = False) -> None:
        """Take note of the writes that have ended."""
        while self._writes and (wait or self._writes[0].done()):
            with self._journal.surviving("a checkpoint"):
                self._cost = self._writes.pop(0).result()
        if (write := self._replay_write) and (wait or write.done()):
            self._replay_write = None
            with self._journal.surviving("the replay"):
                self._next_replay = self._clock.elapsed + write.result() / SAVING_SHARE

    def close(self) -> None:
        self.reap(wait=True)
        self._writer.shutdown()

    def _write(self, checkpoint: Checkpoint, kind: str) -> None:
        keep = self._settings.keep if kind == LATEST else 1
        self._writes.append(self._writer.submit(_cost_of, partial(self._folder.save, checkpoint, kind, keep)))


def _cost_of(work: Callable[[], None]) -> float:
    began = time.thread_time()
    work()
    return time.thread_time() - began
