"""When a run moves on to its next stage. The learner decides, so that a synchronous run repeats."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from marl_ray.config.plan import Plan
from marl_ray.config.stages import is_last, stage_at
from marl_ray.data.episodes import scores
from marl_ray.data.stage import Stage
from marl_ray.engine.parts import Part


class Curriculum:
    def __init__(self, plan: Plan, saved: Stage | None) -> None:
        self._config, self._spec = plan.config, plan.spec
        self.stage = stage_at(plan.config, saved, saved.position, saved.changes) if saved else plan.stage
        self.changes: dict[str, Any] = self.stage.changes  # another thread may replace them
        self._recent = np.zeros(0)

    def see(self, parts: Sequence[Part], env_steps: int) -> None:
        """Only episodes that were played in this stage count towards its score."""
        config, stage = self._config, self.stage
        done = False
        if not is_last(config, stage):
            goal, window = config.curriculum[stage.position], config.return_window
            fresh = [scores(self._spec, part.episodes, config.score) for part in parts if part.stage == stage.number]
            self._recent = np.concatenate([self._recent, *fresh])[-max(window, sum(map(len, fresh))) :]
            if goal.until_score is not None and len(self._recent) >= window:
                done = self._recent.mean() >= goal.until_score - 1e-9
            done |= goal.until_steps is not None and env_steps >= goal.until_steps
        self.stage = stage_at(config, stage, stage.position + int(done), self.changes)
        if self.stage.number != stage.number:
            self._recent = np.zeros(0)
