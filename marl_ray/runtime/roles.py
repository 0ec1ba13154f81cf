"""The engine's classes as a runtime hosts them: timed, and joined by the wire."""

import ctypes
import os
import platform
import random
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import psutil
import torch

from marl_ray import stopwatch
from marl_ray.analysis.evaluation import EndlessEpisodeError, Evaluation
from marl_ray.config.plan import Plan, env_recipe
from marl_ray.data.episodes import Episodes
from marl_ray.data.seeds import Stream
from marl_ray.engine.feed import Delivery, Receipt
from marl_ray.engine.learner import Learner, Update
from marl_ray.engine.leave import Leave
from marl_ray.engine.worker import Worker
from marl_ray.errors import InputError, RunError
from marl_ray.nets import pairing
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.runtime.base import Failure, Wire
from marl_ray.user_code import blaming

YIELDING_NICENESS = 10


class Weights(NamedTuple):
    version: int
    ticket: Any
    learner: Any = None  # the handle of the learner that published them, filled in by the supervisor
    life: int = 0  # how many learners came before that one: a restored learner uses versions again


class Started(NamedTuple):
    snapshot: Snapshot
    weights: Weights
    device: str
    replay_rows: int | None  # None if there is no replay


class Updated(NamedTuple):
    update: Update
    weights: Weights | None
    seconds: float
    sections: dict[str, float]  # seconds within it


class Collected(NamedTuple):
    env_steps: int
    episodes: int
    receipt: Receipt
    collect_seconds: float
    transfer_seconds: float
    sections: dict[str, float]


def _reuse_freed_memory() -> None:
    """By default glibc gives each large tensor's pages back to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)


class Role:
    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def close(self) -> None:
        pass


class LearnerRole(Role):
    def start(
        self, plan: Plan, threads: int, helper: bool, snapshot: Snapshot | None, inherited: Mapping[str, np.ndarray]
    ) -> Started:
        self._config, self._threads = plan.config, threads
        cuda = plan.config.device != "cpu" and torch.cuda.is_available()
        if plan.config.device == "cuda" and not cuda:
            raise InputError("--device cuda was given, but torch finds no GPU on the learner's node. Use --device cpu.")
        if plan.replay:
            plan.replay.check_fits(psutil.virtual_memory().available, "the learner's machine")
        _reuse_freed_memory()
        torch.set_num_threads(1)  # so that the first weights do not depend on the machine
        pairing.use_helper(helper and not cuda)
        stopwatch.settle[:] = [torch.cuda.synchronize] * (cuda and plan.config.profile)
        with blaming(f"could not make the algorithm {plan.config.algo}") if ":" in plan.config.algo else nullcontext():
            self._learner = Learner(plan, torch.device("cuda" if cuda else "cpu"), snapshot)
        if inherited and snapshot is None:
            self._learner.inherit(inherited)
        busy = threads + helper
        device = torch.cuda.get_device_name() if cuda else f"CPU, {busy} thread{'s' * (busy > 1)}"
        rows = self._learner.rehearsal.replay.rows if self._learner.rehearsal else None
        return Started(self._learner.snapshot(), self._share_weights(), device, rows)

    def receive(self, delivery: Delivery) -> Receipt:
        return self._learner.receive(delivery)

    def update(self, other_progress: float) -> Updated | None:
        """None once the step budget is spent: a batch may have been waiting behind the last one."""
        if self._config.steps is not None and self._learner.env_steps >= self._config.steps:
            return None
        began = time.perf_counter()
        torch.set_num_threads(self._threads)
        update = self._learner.update(other_progress)
        with stopwatch.timed("transfer"):
            weights = self._share_weights() if update.version % self._config.sync_interval == 0 else None
        return Updated(update, weights, time.perf_counter() - began, stopwatch.take())

    def snapshot(self) -> Snapshot:
        return self._learner.snapshot()

    def _share_weights(self) -> Weights:
        return Weights(self._learner.version, self._wire.share(self._learner.weights()))


class WorkerRole(Role):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self._worker: Worker | None = None
        self._loaded: tuple[int, int] | None = None

    def start(self, plan: Plan, place: tuple[int, ...], envs: int, yielding: bool) -> None:
        """If `yielding`, the learner's two threads go first: a rollout has a whole update's time in which to finish."""
        _reuse_freed_memory()
        torch.set_num_threads(1)
        self._worker = Worker(plan, place)
        self._worker.prepare(envs)
        if yielding:
            os.nice(YIELDING_NICENESS)

    def collect(self, leave: Leave, weights: Weights) -> Collected:
        assert self._worker is not None
        began = time.perf_counter()
        if self._loaded != (weights.life, weights.version):
            self._worker.load(weights.version, self._wire.fetch(weights.ticket))
            self._loaded = (weights.life, weights.version)
        loaded = time.perf_counter()
        delivery = self._worker.collect(leave)
        collecting = time.perf_counter() - loaded
        receipt = self._wire.send(weights.learner, "receive", delivery)
        if isinstance(receipt, Failure):
            raise RunError(f"the learner could not take a delivery: {receipt.summary}\n{receipt.details}".strip())
        transferring = time.perf_counter() - began - collecting
        episodes = len(delivery.episodes.lengths)
        return Collected(delivery.env_steps, episodes, receipt, collecting, transferring, stopwatch.take())

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()


class EvaluatorRole(Role):
    def __init__(self, wire: Wire) -> None:
        super().__init__(wire)
        self._evaluation: Evaluation | None = None

    def start(self, plan: Plan) -> None:
        torch.set_num_threads(1)
        config = plan.config
        assert config.evaluation.episodes
        with _leaving_global_randomness():
            self._policy = plan.make_policy()
            self._evaluation = Evaluation(
                env_recipe(config), plan.spec, config.evaluation.episodes, config.seed, Stream.EVALUATOR
            )

    def evaluate(self, weights: Mapping[str, np.ndarray] | None, seconds: float) -> Episodes | str | None:
        """Play for about `seconds`: afresh with `weights`, or else on from the last call.

        Returns the episodes, or why there can be none, or None if there is more to play.
        """
        assert self._evaluation is not None
        if weights is not None:
            self._policy.load_weights(weights)
            self._rows = self._evaluation.play(self._policy.actors)
        deadline = time.monotonic() + seconds
        with _leaving_global_randomness():
            try:
                while (episodes := next(self._rows)) is None and time.monotonic() < deadline:
                    pass
            except EndlessEpisodeError as error:
                return str(error)
        return episodes

    def close(self) -> None:
        if self._evaluation is not None:
            self._evaluation.close()


@contextmanager
def _leaving_global_randomness() -> Iterator[None]:
    """In one process, evaluation falls between rollouts by the clock. It must not move the workers' streams."""
    python, numpy = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


ROLES = {"learner": LearnerRole, "worker": WorkerRole, "evaluator": EvaluatorRole}
