"""What a worker and an evaluator are given. It imports no torch."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from marl_ray.algorithms.plan import AlgorithmPlan

if TYPE_CHECKING:
    from marl_ray.rollout.players import Entrant
    from marl_ray.rollout.scoring import Scoring
    from marl_ray.rollout.teacher import Teacher

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from marl_ray.data.stage import Stage
from marl_ray.data.trajectory import Arrays, Trajectory, TrajectoryShape
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.numbering import Owners
from marl_ray.rollout.mapping import Trained
from marl_ray.rollout.messages import Payload
from marl_ray.rollout.seating import Seating


class Sender(Protocol):
    """A buffer's other end, on a worker."""

    notices: list[str]  # what the user should hear of

    def load(self, weights: Arrays) -> Arrays:
        """Take in what the learner sent, and return the policy's share."""

    def payload(self, trajectory: Trajectory) -> Payload: ...


@dataclass(frozen=True)
class WorkerPlan:
    seed: int
    envs: EnvRecipe  # under any stage
    stage: Stage  # the first
    owners: Owners
    shape: TrajectoryShape
    score: str | None  # None where training episodes have none
    make_policy: Callable[[], Trained]
    make_sender: Callable[[], Sender]
    make_seating: Callable[[], Seating] = Seating
    make_teacher: "Callable[[], Teacher] | None" = None


@dataclass(frozen=True)
class EvaluatorPlan:
    seed: int
    envs: EnvRecipe
    stage: Stage
    owners: Owners
    algorithm: AlgorithmPlan
    scoring: "Scoring"
    rationed: bool  # whether each evaluation has an allowance of steps
    baselines: "Mapping[str, Entrant]"  # by their names in metrics
