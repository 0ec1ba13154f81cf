"""The gradient buffer: what a worker makes of its rollout, and the queue that applies gradients as they come."""

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from marl_ray.algorithms.base import GradientPush
from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.buffers.base import Buffer, BufferPlan, Learned, Learning, Turn
from marl_ray.data.trajectory import Arrays, Trajectory, map_arrays
from marl_ray.models.normaliser import Statistic
from marl_ray.models.state import Value, distinct_state, load_arrays, policy_share
from marl_ray.rollout.messages import Fragment, Permit
from marl_ray.rollout.plan import Sender
from marl_ray.support.errors import RunError
from marl_ray.support.stopwatch import timed

MAX_NON_FINITE_IN_A_ROW = 50


class Gradient(NamedTuple):
    vector: np.ndarray
    moments: dict[str, np.ndarray]  # [updates, ...] for each statistic that the loss would have moved
    metrics: dict[str, float]

    @property
    def finite(self) -> bool:
        arrays = [self.vector, *self.moments.values(), np.array(list(self.metrics.values()))]
        return all(np.isfinite(array).all() for array in arrays)


class GradientSender:
    """Its normalisers stay as the learner sent them, so the loss sees what the acting policy saw."""

    def __init__(self, plan: AlgorithmPlan) -> None:
        self.notices: list[str] = []
        with torch.random.fork_rng(devices=[]):
            algorithm = plan.make()
        assert isinstance(algorithm, GradientPush)
        algorithm.policy.eval()
        self._algorithm, self._state = algorithm, distinct_state(algorithm)
        self._normalisers = {name: it for name, it in algorithm.named_modules() if isinstance(it, Statistic)}

    def load(self, weights: Arrays) -> Arrays:
        load_arrays(self._state, weights)
        return policy_share(weights)

    def payload(self, trajectory: Trajectory) -> Gradient:
        for normaliser in self._normalisers.values():
            normaliser.deferred = []
        with timed("forward"):
            loss, logged = self._algorithm.loss(self._algorithm.with_bonus(map_arrays(torch.from_numpy, trajectory)))
        moments = {name: torch.stack(it.deferred).numpy() for name, it in self._normalisers.items() if it.deferred}
        metrics = {name: value.item() for name, value in logged.items()}
        return Gradient(self._algorithm.optimiser.gradient(loss).numpy(), moments, metrics)


class GradientBuffer:
    """First come, first applied, so a slow worker holds up nobody, and a gradient's age is known when it arrives."""

    counters: tuple[str, ...] = ("stale_gradients", "non_finite_gradients", "repeated_gradients")
    notice = ""

    def __init__(self, plan: "GradientPlan", device: torch.device, version: int) -> None:
        self._plan, self._device, self._average = plan, device, plan.average
        self._next = version  # the update that the first waiting gradient joins
        self._waiting: deque[Fragment] = deque()
        self._out: set[int] = set()  # permits, by their serial number
        self._granted = self._non_finite = 0
        self._serials: dict[tuple[int, ...], int] = {}  # the latest of each worker

    def grant(self, published: int, workers: int, now: float, only: Turn | None = None) -> Permit | None:
        """If the gradient will be fresh enough, unless it is overtaken."""
        last = published + self._plan.max_lag(workers)
        if self._next + (len(self._waiting) + len(self._out)) // self._average > last:
            return None
        if only is not None and self._granted % only.among != only.rank:
            return None
        self._out.add(self._granted)
        self._granted += 1
        return Permit(last, self._granted - 1, self._plan.envs)

    def revoke(self, permit: Permit) -> None:
        self._out.discard(permit.fragment)

    def put(self, fragment: Fragment, seconds: float) -> str | None:
        self._out.discard(fragment.permit.fragment)
        worker, serial = fragment.origin[:-1], fragment.origin[-1]
        if serial <= self._serials.get(worker, -1):
            return "repeated_gradients"
        self._serials[worker] = serial
        self._non_finite = 0 if fragment.payload.finite else self._non_finite + 1
        if self._non_finite >= MAX_NON_FINITE_IN_A_ROW:
            raise RunError(f"{self._non_finite} gradients in a row had NaN or an infinity, and none was applied.")
        if self._non_finite:
            return "non_finite_gradients"
        if self._next + self.depth > fragment.permit.batch:
            return "stale_gradients"
        self._waiting.append(fragment)
        return None

    @property
    def depth(self) -> int:
        return len(self._waiting) // self._average

    def take(self) -> list[Fragment]:
        self._next += 1
        return sorted((self._waiting.popleft() for _ in range(self._average)), key=lambda it: it.permit.fragment)

    def stage(self, fragment: Fragment) -> Fragment:
        return fragment  # only their mean goes to the device

    def learn(
        self,
        algorithm: Learning,
        fragments: Sequence[Fragment],
        env_steps: int,
        progress: float,
        generator: torch.Generator,
    ) -> Learned:
        """One step with their mean. The buffer's own metrics are the workers'."""
        reported = dict[str, float]()
        for fragment in fragments:
            for name, updates in fragment.payload.moments.items():
                for moments in torch.from_numpy(updates).to(self._device):
                    algorithm.get_submodule(name).merge(moments)
            losses = {name: value for name, value in fragment.payload.metrics.items() if name.endswith("loss")}
            returns = (
                {"return": float(fragment.episodes.returns.sum(1).mean())} if len(fragment.episodes.lengths) else {}
            )
            reported |= {f"worker_{name}/{fragment.worker}": value for name, value in (losses | returns).items()}
        mean = torch.from_numpy(np.mean([fragment.payload.vector for fragment in fragments], 0)).to(self._device)
        reported |= {
            name: fmean(fragment.payload.metrics[name] for fragment in fragments)
            for name in fragments[0].payload.metrics
        }
        return Learned(algorithm.descend(mean, progress), reported)

    def for_workers(self, state: Mapping[str, Value]) -> dict[str, Value]:
        return {name: tensor for name, tensor in state.items() if not name.startswith("optimiser.")}

    def saved(self) -> dict[str, np.ndarray]:
        return {}


@dataclass(frozen=True)
class GradientPlan(BufferPlan):
    average: int  # gradients in one update
    lag: int | None
    sync_interval: int

    def open(self, device: torch.device, version: int, saved: Arrays, rank: int = 0) -> Buffer:
        return GradientBuffer(self, device, version)

    def sender(self, algorithm: AlgorithmPlan) -> Callable[[], Sender]:
        return partial(GradientSender, algorithm)

    def max_lag(self, workers: int) -> int:
        return max(math.ceil(2 * workers / self.average), self.sync_interval - 1) if self.lag is None else self.lag

    def fragment_envs(self, workers: int) -> int:
        return self.envs

    def describe(self, lag: str) -> list[tuple[str, str]]:
        return super().describe(f" for each gradient{lag}")
