"""The gradient feed: what a worker makes of its rollout, and the queue that applies gradients as they come."""

from collections import deque
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch

from marl_ray.algorithms.base import GradientPush
from marl_ray.config.plan import Plan
from marl_ray.data.trajectory import Trajectory, map_arrays
from marl_ray.engine.feeds.base import Learned, Sender, Turn
from marl_ray.engine.parts import Part, Permit
from marl_ray.nets.normaliser import Statistic
from marl_ray.nets.state import distinct_state, load_arrays, policy_share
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


class GradientSender(Sender):
    """Its normalisers stay as the learner sent them, so the loss sees what the acting policy saw."""

    def __init__(self, plan: Plan) -> None:
        with torch.random.fork_rng(devices=[]):
            algorithm = plan.make_algorithm()
        assert isinstance(algorithm, GradientPush)
        algorithm.policy.eval()
        self._algorithm, self._state = algorithm, distinct_state(algorithm)
        self._normalisers = {name: it for name, it in algorithm.named_modules() if isinstance(it, Statistic)}

    def load(self, weights: Mapping[str, np.ndarray]) -> Mapping[str, np.ndarray]:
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


class GradientFeed:
    """First come, first applied, so a slow worker holds up nobody, and a gradient's age is known when it arrives."""

    counters: tuple[str, ...] = ("stale_gradients", "non_finite_gradients", "repeated_gradients")
    notice = ""

    def __init__(
        self, plan: Plan, device: torch.device, version: int, saved: Mapping[str, np.ndarray], rank: int = 0
    ) -> None:
        self._plan, self._device, self._average = plan, device, plan.average
        self._next = version  # the update that the first waiting gradient joins
        self._waiting: deque[Part] = deque()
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
        return Permit(last, self._granted - 1, self._plan.batch_envs)

    def revoke(self, permit: Permit) -> None:
        self._out.discard(permit.part)

    def put(self, part: Part, seconds: float) -> str | None:
        self._out.discard(part.permit.part)
        worker, serial = part.origin[:-1], part.origin[-1]
        if serial <= self._serials.get(worker, -1):
            return "repeated_gradients"
        self._serials[worker] = serial
        self._non_finite = 0 if part.payload.finite else self._non_finite + 1
        if self._non_finite >= MAX_NON_FINITE_IN_A_ROW:
            raise RunError(f"{self._non_finite} gradients in a row had NaN or an infinity, and none was applied.")
        if self._non_finite:
            return "non_finite_gradients"
        if self._next + self.depth > part.permit.batch:
            return "stale_gradients"
        self._waiting.append(part)
        return None

    @property
    def depth(self) -> int:
        return len(self._waiting) // self._average

    def take(self) -> list[Part]:
        self._next += 1
        return sorted((self._waiting.popleft() for _ in range(self._average)), key=lambda it: it.permit.part)

    def stage(self, part: Part) -> Part:
        return part  # only their mean goes to the device

    def learn(
        self, algorithm: Any, parts: Sequence[Part], env_steps: int, progress: float, generator: torch.Generator
    ) -> Learned:
        """One step with their mean. The feed's own metrics are the workers'."""
        reported = dict[str, float]()
        for part in parts:
            for name, updates in part.payload.moments.items():
                for moments in torch.from_numpy(updates).to(self._device):
                    algorithm.get_submodule(name).merge(moments)
            losses = {name: value for name, value in part.payload.metrics.items() if name.endswith("loss")}
            returns = {"return": float(part.episodes.returns.sum(1).mean())} if len(part.episodes.lengths) else {}
            reported |= {f"worker_{name}/{part.worker}": value for name, value in (losses | returns).items()}
        mean = torch.from_numpy(np.mean([part.payload.vector for part in parts], 0)).to(self._device)
        reported |= {name: fmean(part.payload.metrics[name] for part in parts) for name in parts[0].payload.metrics}
        return Learned(algorithm.descend(mean, progress), reported)

    def for_workers(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return {name: tensor for name, tensor in state.items() if not name.startswith("optimiser.")}

    def saved(self, beside: bool = False) -> dict[str, np.ndarray]:
        return {}
