"""A rollout worker's loop: collect a fragment, push it to the learner, and take the next permit from the reply."""

import sys
import time
from collections import Counter
from collections.abc import Generator, Iterator
from contextlib import closing

from marl_ray.rollout.messages import Place
from marl_ray.rollout.plan import WorkerPlan
from marl_ray.rollout.worker import Worker
from marl_ray.runtime.base import Failure, Role
from marl_ray.runtime.roles.messages import Push, Reply, Underway
from marl_ray.runtime.roles.process import reuse_freed_memory
from marl_ray.support import stopwatch
from marl_ray.support.errors import RunError

TURN_SECONDS, WORKERS_PER_TURN = 1.0, 8  # the learner hears this many reports of progress a second at most


class WorkerRole(Role):
    _worker: Worker | None = None
    _has_score = False

    def start(self, plan: WorkerPlan, place: Place, envs: int, workers: int) -> None:
        reuse_freed_memory()
        self._worker, self._place = Worker(plan, place), place
        self._turn_seconds = TURN_SECONDS * max(1, workers / WORKERS_PER_TURN)
        self._worker.prepare(envs)

    def collect(self, learner: object) -> Iterator[None]:
        """Goes on until training is over or the learner is lost."""
        assert self._worker is not None
        worker, version = self._worker, -1  # a restored learner uses versions again
        push = Push(self._place, version)
        worker.seating.forget()
        while True:
            began = time.perf_counter()
            reply = self._push(learner, push)
            if reply.over:
                return
            grant = reply.grant
            if grant and grant.weights:
                version = grant.weights.version
                worker.load(version, self._wire.fetch(grant.weights.ticket))
                worker.enter(grant.weights.stage)
                worker.teacher = worker.teacher if grant.weights.taught else None
                worker.seating.meet(grant.weights.opponents, self._wire.fetch)
            transfer_seconds, push = time.perf_counter() - began - reply.waited, Push(self._place, version)
            yield
            if grant:
                with closing(worker.collecting(grant.permit)) as rows:
                    push = yield from self._collect_fragment(learner, rows)
                push = push._replace(version=version, transfer_seconds=transfer_seconds)

    def _collect_fragment(self, learner: object, rows: Iterator[int]) -> Generator[None, None, Push]:
        """In turns of a second or so, between which the learner hears how far it has come."""
        assert self._worker is not None
        seconds, sections = 0.0, Counter[str]()
        while True:
            if torch := sys.modules.get("torch"):
                torch.set_num_threads(1)  # in one process, the learner has had its own number
            began, fragment = time.perf_counter(), None
            try:
                steps = next(rows)
                while time.perf_counter() - began < self._turn_seconds:
                    steps = next(rows)
            except StopIteration as end:
                fragment = end.value
            seconds += time.perf_counter() - began
            sections.update(stopwatch.take())
            self._has_score |= fragment is not None and len(fragment.episodes.lengths) > 0
            running = None if self._has_score else self._worker.running_score()
            if fragment is not None:
                return Push(
                    self._place, -1, fragment, seconds, 0.0, dict(sections), running, self._worker.notices.take()
                )
            if self._push(learner, Underway(self._place, steps, running)).over:
                return Push(self._place, -1)
            yield

    def _push(self, learner: object, message: Push | Underway) -> Reply:
        reply = self._wire.push(learner, message)
        if isinstance(reply, Failure):
            raise RunError(f"the learner could not take a fragment: {reply.summary}\n{reply.details}".strip())
        return reply

    def close(self) -> None:
        if self._worker is not None:
            self._worker.close()
