"""A dataset as an env that ignores its actions, and as the worker that turns it into fragments."""

from collections.abc import Generator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.data.spec import TAUGHT
from marl_ray.data.status import Array
from marl_ray.data.trajectory import Step, Trajectory, leaves
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.loading import EnvRecipe
from marl_ray.logs.dataset import Dataset
from marl_ray.rollout.messages import Place
from marl_ray.rollout.plan import WorkerPlan
from marl_ray.rollout.runner import Runner
from marl_ray.rollout.worker import Worker


class Playback(BatchedEnv):
    """Each copy plays episodes that are drawn at random."""

    def __init__(self, dataset: Dataset, count: int) -> None:
        self.spec, self._dataset, self._count = dataset.spec, dataset, count

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._rng, self._times = np.random.default_rng(seeds), np.zeros(self._count, int)
        self._episodes: list[list[np.ndarray]] = [[]] * self._count
        self.step((), np.ones(self._count, bool), out)

    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        for copy in np.flatnonzero(restart):
            self._episodes[copy] = leaves(self._dataset.episode(self._rng.choice(self._dataset.episodes)))
        self._times = (self._times + 1) * ~restart
        times = self._times.tolist()
        for array, *copies in zip(leaves(out), *self._episodes, strict=True):
            array[:] = [rows[t] for rows, t in zip(copies, times, strict=True)]


@dataclass(frozen=True)
class _Played(EnvRecipe):
    dataset: Dataset | None = None

    def make(self, count: int) -> BatchedEnv:
        assert self.dataset is not None
        return Playback(self.dataset, count)


class LoggedWorker(Worker):
    """Its trajectories have the logged actions. Its policy only keeps the memory that goes with them."""

    def __init__(self, plan: WorkerPlan, place: Place, location: str, algorithm: AlgorithmPlan) -> None:
        self._dataset = Dataset(location, plan.shape.spec, algorithm.model)
        envs = _Played(location, final_limits=plan.envs.final_limits, isolated=True, dataset=self._dataset)
        super().__init__(replace(plan, envs=envs, score=None), place)
        self._unseen_labels, self._combines = set(), algorithm.kind.head == "value"

    def rolling_out(self, runner: Runner) -> Generator[int, None, Trajectory]:
        trajectory = yield from super().rolling_out(runner)
        for group, step, decisions in zip(
            self._spec.groups, trajectory.steps.groups, trajectory.decisions, strict=True
        ):
            taught = np.nan_to_num(step.labels[TAUGHT][:-1, ..., : len(group.choices) + group.reals])
            if group.discrete or self._combines:
                taught = np.ravel_multi_index(tuple(np.moveaxis(taught.astype(int), -1, 0)), group.choices)
            decisions.actions[:] = taught
        return trajectory
