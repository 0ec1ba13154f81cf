"""What a learner is given."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass

from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.buffers.base import BufferPlan
from marl_ray.data.trajectory import Arrays
from marl_ray.learner.curriculum import CurriculumPlan
from marl_ray.rollout.messages import Place
from marl_ray.rollout.plan import WorkerPlan
from marl_ray.rollout.seating import OpponentPool
from marl_ray.rollout.worker import Worker


@dataclass(frozen=True)
class LearnerPlan:
    seed: int
    algorithm: AlgorithmPlan
    buffer: BufferPlan
    curriculum: CurriculumPlan
    make_pool: Callable[[Arrays], OpponentPool]
    rollouts: WorkerPlan | None  # if it steps the envs itself
    make_logs: Callable[[Place], Worker] | None  # if it has a dataset
    evaluation_steps: int | None
    launch: Mapping[str, str]  # how updates are launched on each type of device
    _: KW_ONLY
    # The rest are the settings of the same names.
    steps: int | None
    seconds: float | None
    episodes: int | None
    max_lag: int | None
    sync_interval: int
    device: str
    hang_seconds: float
    profile: bool
