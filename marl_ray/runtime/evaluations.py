"""Which weights are evaluated, and by whom. Evaluators play off the training path, and are replaced if they fail."""

import time
from collections import deque
from dataclasses import dataclass, field, replace
from functools import partial

from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.episodes import Episodes
from marl_ray.envs.numbering import MOST_EVALUATORS
from marl_ray.launch.plan import Plan
from marl_ray.rollout.evaluation import Played
from marl_ray.runtime.allowance import Allowance
from marl_ray.runtime.base import Failure, Runtime
from marl_ray.runtime.manager import Actor, ActorManager, RestartBudget
from marl_ray.runtime.record import Record
from marl_ray.runtime.roles.evaluator import Evaluated, Request

REST_FACTOR = 9  # between evaluations by the clock, seconds of rest for each second played
BACKLOG_SECONDS = 5.0  # once an evaluation has waited this long, idle CPUs get evaluators of their own
MOST_WAITING = 100


@dataclass(eq=False)
class _Job:
    checkpoint: Checkpoint
    scheduled: int | None  # the step that it stands for, or None if the clock called for it
    final: bool = False
    steps: float = 0.0  # that it may take, once that is settled
    since: float = field(default_factory=time.monotonic)


@dataclass(eq=False)
class _Evaluator:
    name: str
    actor: Actor
    started: bool = False
    job: _Job | None = None
    played: Played = field(default_factory=lambda: Played(0, 0))


class Evaluations:
    def __init__(self, plan: Plan, runtime: Runtime, manager: ActorManager, record: Record) -> None:
        self._plan, self._runtime, self._manager, self._record = plan, runtime, manager, record
        self._restarts = RestartBudget("the evaluator")
        self._allowance = Allowance(plan, record.meter.env_steps)
        self._waiting: deque[_Job] = deque()
        self._evaluators: dict[str, _Evaluator] = {}
        self._final: tuple[_Job, Episodes] | None = None  # it is recorded last, so that evaluations end with it
        self._due = plan.config.evaluation_seconds  # by the clock of this invocation
        self._grown = 0.0
        self._interim = self._on = bool(plan.config.evaluation.episodes)
        self._skipped = False
        if self._on:
            self._spawn("evaluator")

    @property
    def left(self) -> int:
        return len(self._waiting) + sum(it.job is not None for it in self._evaluators.values())

    def wants_checkpoint(self) -> bool:
        """Whether the clock calls for an evaluation."""
        due = self._interim and self._due is not None and self._record.clock.elapsed >= self._due
        return due and not self.left and self._evaluators["evaluator"].started

    def add(self, checkpoint: Checkpoint, scheduled: int | None = None) -> None:
        if not self._interim:
            return
        if len(self._waiting) >= MOST_WAITING:
            if not self._skipped:
                self._record.say("evaluation has fallen far behind, so some are skipped. Raise evaluation.steps.")
            self._skipped = True
            self._waiting.pop()
        self._waiting.append(_Job(checkpoint, scheduled))

    def add_final(self, checkpoint: Checkpoint, scheduled: int | None) -> None:
        """It goes first. Those that the clock called for, and others of the same weights, are given up."""
        self.forget(checkpoint.snapshot.version - 1, timed=True)
        if self._on:
            self._waiting.appendleft(_Job(checkpoint, scheduled, True, self._allowance.for_final(checkpoint)))

    def forget(self, after_version: int, timed: bool = False) -> None:
        """Give up the evaluations of later weights and, with `timed`, those that the clock called for."""

        def stays(job: _Job) -> bool:
            if job.final:
                return True
            return job.checkpoint.snapshot.version <= after_version and not (timed and job.scheduled is None)

        self._waiting = deque(filter(stays, self._waiting))
        for evaluator in self._evaluators.values():
            if evaluator.job and not stays(evaluator.job):
                evaluator.job = None

    def tend(self, may_grow: bool) -> None:
        """Hand out what waits. With `may_grow`, no worker needs the CPUs that are free."""
        now = time.monotonic()
        for evaluator in self._evaluators.values():
            if evaluator.started and evaluator.job is None and (job := self._next_job()):
                evaluator.job, evaluator.played = job, Played(0, 0)
                self._play(evaluator, job, now, self._request(job))
        behind = self._waiting and now - max(self._waiting[-1].since, self._grown) > BACKLOG_SECONDS
        crowded = len(self._waiting) > 2 and now - max(self._waiting[0].since, self._grown) > BACKLOG_SECONDS
        if may_grow and (behind or crowded) and all(it.started for it in self._evaluators.values()):
            self._grown = now
            for _ in range(min(self._runtime.room(), len(self._waiting), MOST_EVALUATORS - len(self._evaluators))):
                self._spawn(f"evaluator-{len(self._evaluators)}")

    def progress(self) -> str:
        final = next((it for it in self._evaluators.values() if it.job and it.job.final), None)
        earlier = self.left - (self._final is None)
        if self._final:
            return f"evaluating earlier weights: {earlier} to go"
        played = final.played if final else Played(0, 0)
        settings = self._plan.config.evaluation
        most = f"{'up to ' * bool(settings.share)}{settings.episodes}"
        episodes = f"{played.episodes} of {most} episodes, {played.steps:,} steps"
        return f"evaluating the final weights: {episodes}" + (f"; then {earlier} earlier ones" if earlier > 0 else "")

    def close(self) -> None:
        for evaluator in self._evaluators.values():
            self._manager.stop(evaluator.actor)
        if final := self._final:
            self._final = None
            self._record.evaluated(final[0].checkpoint, final[1], final[0].scheduled)

    @property
    def owes_final(self) -> bool:
        jobs = [*self._waiting, *(it.job for it in self._evaluators.values())]
        return any(job.final for job in jobs if job)

    def _next_job(self) -> _Job | None:
        """Those that the allowance cannot pay for are dropped."""
        while self._waiting:
            job = self._waiting.popleft()
            if not (job.final or job.steps):
                job.steps = self._allowance.for_earlier(job.checkpoint)
            if job.final or job.steps:
                return job
            self._rest(0.0)
        return None

    def _rest(self, played_seconds: float) -> None:
        if (seconds := self._plan.config.evaluation_seconds) is not None:
            clock, spacing = self._record.clock, self._plan.scoring.spacing * bool(self._plan.config.evaluation.share)
            self._due = clock.elapsed + max(seconds, REST_FACTOR * played_seconds, spacing * clock.total)

    def _spawn(self, name: str) -> None:
        """The first reserves nothing. The others reserve what a worker does."""
        actor = self._manager.spawn("evaluator", name, partial(self._failed, name), reserve=name != "evaluator")
        self._evaluators[name] = evaluator = _Evaluator(name, actor)
        index = list(self._evaluators).index(name)
        self._manager.call(
            actor, "start", self._plan.evaluator, index, then=lambda _: setattr(evaluator, "started", True)
        )

    def _request(self, job: _Job) -> Request:
        lean = replace(job.checkpoint.snapshot, learner={}, replay={})
        return Request(replace(job.checkpoint, snapshot=lean, ladder=self._record.ladder), job.final, job.steps)

    def _play(self, evaluator: _Evaluator, job: _Job, began: float, request: Request | None = None) -> None:
        self._manager.call(evaluator.actor, "evaluate", request, then=partial(self._played, evaluator, job, began))

    def _played(self, evaluator: _Evaluator, job: _Job, began: float, reply: Evaluated | Played | str) -> None:
        if job is not evaluator.job:
            return
        if isinstance(reply, Played):
            evaluator.played = reply
            self._play(evaluator, job, began)
            return
        evaluator.job = None
        if isinstance(reply, str):
            self._endless(job, reply)
            return
        self._restarts.proved()
        self._rest(time.monotonic() - began)
        if job.final:
            self._final = (job, reply.episodes)
        else:
            self._allowance.settle(job.steps, reply.steps, float(reply.episodes.lengths.mean()))
            self._record.evaluated(job.checkpoint, reply.episodes, job.scheduled)

    def _endless(self, job: _Job, why: str) -> None:
        """Later weights may end their episodes, if those of training do."""
        self._interim, self._on = False, self._record.meter.counters["episodes"] > 0
        self.forget(-1)
        what = "the final weights have no score" if job.final else "evaluation during training is off"
        self._record.say(f"{what}: {why}")

    def _failed(self, name: str, failure: Failure) -> None:
        if job := self._evaluators[name].job:
            self._waiting.appendleft(job)
        self._evaluators[name].job = None
        self._restarts.lost(failure)
        self._record.failure(f"the {name}", failure)
        self._spawn(name)
