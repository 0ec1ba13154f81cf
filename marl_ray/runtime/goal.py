"""Whether a run is solved: its mean score has reached the target over a full window of episodes."""

from collections.abc import Mapping

import numpy as np

from marl_ray.config.schema import Config

KEYS = ("target", "episodes", "seconds", "env_steps")


class Goal:
    def __init__(self, config: Config, counters: Mapping[str, float]) -> None:
        self._target, self._window = config.target_return, config.return_window
        self._recent = np.zeros(0)
        same = self._target is not None and counters.get("solved_target") == self._target
        self.solved = {key: counters[f"solved_{key}"] for key in KEYS} if same else None

    def see(self, scores: np.ndarray, episodes: int, seconds: float, env_steps: int) -> dict[str, float] | None:
        """Take in the latest of `episodes` so far. Returns `solved`, if one of them has solved the run."""
        if self._target is None or self.solved:
            return None
        recent = np.concatenate([self._recent, scores])
        self._recent = recent[max(0, len(recent) - self._window + 1) :]
        sums = np.concatenate([[0], recent.cumsum()])
        means = (sums[self._window :] - sums[: -self._window]) / self._window
        reached = np.flatnonzero(means >= self._target - 1e-9)
        if len(reached):
            episode = episodes - (len(means) - 1 - int(reached[0]))
            self.solved = dict(zip(KEYS, (self._target, episode, round(seconds, 3), env_steps), strict=True))
        return self.solved

    def see_one(self, rating: float, episodes: int, seconds: float, env_steps: int) -> bool:
        """Where training episodes have no score, one evaluation's rating takes the window's place."""
        if self._target is None or self.solved or rating < self._target:
            return False
        self.solved = dict(zip(KEYS, (self._target, episodes, round(seconds, 3), env_steps), strict=True))
        return True

    def forget(self) -> None:
        """The episodes so far were of another stage."""
        self._recent = np.zeros(0)

    def counters(self) -> dict[str, float]:
        return {f"solved_{key}": value for key, value in (self.solved or {}).items()}
