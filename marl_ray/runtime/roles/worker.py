"""A rollout worker's loop: collect a part, push it to the learner, and take the next permit from the reply."""

import os
import sys
import time
from collections.abc import Iterator
from typing import Any

from marl_ray import stopwatch
from marl_ray.config.plan import Plan
from marl_ray.engine.parts import Place
from marl_ray.engine.worker import Worker
from marl_ray.errors import RunError
from marl_ray.runtime.base import Failure, Role
from marl_ray.runtime.roles.messages import Push
from marl_ray.runtime.roles.process import reuse_freed_memory

YIELDING_NICENESS = 10


class WorkerRole(Role):
    _worker: Worker | None = None

    def start(self, plan: Plan, place: Place, envs: int, yielding: bool) -> None:
        """If `yielding`, the learner's two threads go first: a rollout has a whole update's time in which to finish."""
        reuse_freed_memory()
        self._worker, self._place = Worker(plan, place), place
        self._worker.prepare(envs)
        if yielding:
            os.nice(YIELDING_NICENESS)

    def collect(self, learner: Any) -> Iterator[None]:
        """Goes on until the learner is lost."""
        assert self._worker is not None
        worker, version = self._worker, -1  # a restored learner uses versions again
        push = Push(self._place, version)
        while True:
            began = time.perf_counter()
            reply = self._wire.push(learner, push)
            if isinstance(reply, Failure):
                raise RunError(f"the learner could not take a part: {reply.summary}\n{reply.details}".strip())
            grant = reply.grant
            if grant and grant.weights:
                version = grant.weights.version
                worker.load(version, self._wire.fetch(grant.weights.ticket))
            transfer_seconds, push = time.perf_counter() - began - reply.waited, Push(self._place, version)
            yield
            if grant:
                began = time.perf_counter()
                if torch := sys.modules.get("torch"):
                    torch.set_num_threads(1)  # in one process, the learner has had its own number
                part = worker.collect(grant.permit)
                push = Push(self._place, version, part, time.perf_counter() - began, transfer_seconds, stopwatch.take())

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
