"""Where all that a run reports goes: the terminal, the files of its folder, and any listeners. It decides nothing."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import write_yaml
from marl_ray.data.episodes import Episodes
from marl_ray.monitoring.display import Display
from marl_ray.monitoring.metrics_log import MetricsLog
from marl_ray.rollout.scoring import Metrics
from marl_ray.runs.folder import ERRORS, SET_ASIDE, RunFolder
from marl_ray.support.values import Values

Listener = Callable[[Values], None]


class Journal:
    def __init__(
        self, folder: RunFolder, display: Display, on_metrics: Sequence[Listener], on_evaluation: Sequence[Listener]
    ) -> None:
        self._folder, self._display, self._log = folder, display, MetricsLog(folder.path)
        self._on_metrics, self._on_evaluation = on_metrics, on_evaluation
        self.say, self.starting, self.waiting = display.say, display.starting, display.waiting
        self.failing: set[str] = set()  # what could not be written the last time that it was tried
        self._noted: set[str] = set()

    def note(self, text: str) -> None:
        """Say it once, though each worker may put its own figures in it."""
        if (gist := re.sub(r"-?\d[\d.e+-]*", "", text)) not in self._noted:
            self._noted.add(gist)
            self.say(f"note: {text}")

    def settings(self, config: Config, env_steps: int) -> None:
        with self.surviving("metrics"):
            for tag, text in {"settings": write_yaml(config.stored()), "note": config.note}.items():
                if text:
                    self._log.write_text(tag, text, env_steps + 1)

    def line(self, line: Metrics, elapsed: float | None, evaluation: Metrics) -> None:
        """It is shown only if it comes with the time that has `elapsed`."""
        with self.surviving("metrics"):
            self._log.write(line)
        if elapsed is not None:
            self._display.update(line, elapsed, evaluation)
        for listener in self._on_metrics:
            listener(dict(line))

    def evaluation(self, result: Metrics) -> None:
        for listener in self._on_evaluation:
            listener(dict(result))

    def episodes(self, first: int, env_steps: int, scored: np.ndarray, episodes: Episodes) -> None:
        columns = zip(scored.tolist(), episodes.lengths.tolist(), episodes.returns.tolist(), strict=True)
        with self.surviving("episodes"):
            self._log.write_episodes(
                {"episode": number, "env_steps": env_steps, "score": score, "length": length, "returns": each}
                for number, (score, length, each) in enumerate(columns, first)
            )

    def error(self, text: str) -> None:
        with self.surviving(ERRORS):
            self._folder.log_error(text)

    def rewind(self, env_steps: int) -> Metrics:
        """Set aside the lines from after that step. Returns the last that stays."""
        with self.surviving("metrics"):
            last, removed = self._log.rewind(env_steps)
            if removed:
                self.say(f"moved {removed} metrics line{'s' * (removed > 1)} from after the checkpoint to {SET_ASIDE}.")
            return last
        return {}

    def reopen(self) -> None:
        """The run's folder has been made anew."""
        self._log = MetricsLog(self._folder.path)

    @contextmanager
    def surviving(self, what: str) -> Iterator[None]:
        """A full disk or an outage is reported once, and training goes on."""
        try:
            yield
        except OSError as error:
            if what not in self.failing:
                self.say(f"could not write {what}: {error.strerror or error}. Training goes on, and will try again.")
            self.failing.add(what)
        else:
            self.failing.discard(what)
