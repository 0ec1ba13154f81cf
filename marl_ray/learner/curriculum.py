"""When a run moves on to its next stage. The learner decides, so that a synchronous run repeats."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from marl_ray.config.sections import StageSettings
from marl_ray.config.stages import is_last, stage_at
from marl_ray.data.episodes import scores
from marl_ray.data.spec import Spec
from marl_ray.data.stage import Stage
from marl_ray.rollout.messages import Fragment
from marl_ray.support.values import Values


class CurriculumPlan(NamedTuple):
    stages: Sequence[StageSettings]
    first: Stage  # of this invocation
    spec: Spec
    score: str
    window: int


class Curriculum:
    def __init__(self, plan: CurriculumPlan, saved: Stage | None) -> None:
        self._plan = plan
        self.stage = stage_at(plan.stages, saved, saved.position, saved.changes) if saved else plan.first
        self.changes: Values = self.stage.changes  # another thread may replace them
        self._recent = np.zeros(0)

    def see(self, fragments: Sequence[Fragment], env_steps: int) -> None:
        """Only episodes that were played in this stage count towards its score."""
        plan, stage = self._plan, self.stage
        done = False
        if not is_last(plan.stages, stage):
            goal, window = plan.stages[stage.position], plan.window
            fresh = [
                scores(plan.spec, fragment.episodes, plan.score)
                for fragment in fragments
                if fragment.stage == stage.number
            ]
            self._recent = np.concatenate([self._recent, *fresh])[-max(window, sum(map(len, fresh))) :]
            if goal.until_score is not None and len(self._recent) >= window:
                done = self._recent.mean() >= goal.until_score - 1e-9
            done |= goal.until_steps is not None and env_steps >= goal.until_steps
        self.stage = stage_at(plan.stages, stage, stage.position + int(done), self.changes)
        if self.stage.number != stage.number:
            self._recent = np.zeros(0)
