"""The off-policy buffer: each batch from the queue enters a replay, and earns a fixed number of gradient steps.

Workers get permits for at most `max_lag` more batches than have entered. That is the samples-per-insert band: neither
side can run ahead, however many workers there are.
"""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch

from marl_ray.algorithms.base import averaged
from marl_ray.algorithms.off_policy import Sample
from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.buffers.base import Buffer, Learned, Learning
from marl_ray.buffers.queue import QueueBuffer, QueuePlan
from marl_ray.buffers.replay_store import ReplaySizes
from marl_ray.buffers.sampling import CPU, FEWEST_KEPT, Replay
from marl_ray.buffers.sender import TrajectorySender
from marl_ray.buffers.staging import Stager
from marl_ray.data.status import alive
from marl_ray.data.trajectory import Arrays
from marl_ray.maths import across
from marl_ray.rollout.messages import Fragment
from marl_ray.rollout.plan import Sender
from marl_ray.support.errors import InputError
from marl_ray.support.stopwatch import timed

GPU_SHARE = 0.5  # of its free memory, that a replay may take
REFILL_ROWS, REFILL_SHARE = 50_000, 0.25  # at most: rows, and of what is left of the budget


@dataclass(frozen=True)
class ReplayPlan(QueuePlan):
    replay: ReplaySizes
    steps: int | None  # the run's budgets
    seconds: float | None

    def open(self, device: torch.device, version: int, saved: Arrays, rank: int = 0) -> Buffer:
        return ReplayBuffer(self, device, version, saved, rank)

    def sender(self, algorithm: AlgorithmPlan) -> Callable[[], Sender]:
        return partial(TrajectorySender, self.shape.spec, algorithm.model, self.replay.codings)

    @property
    def is_saved(self) -> bool:
        return self.replay.settings.save_replay is not False

    def check_fits(self, available: float, where: str) -> None:
        if (replay := self.replay).bytes > available:
            most = available * replay.rows // replay.bytes * self.learners
            raise InputError(
                f"a replay of {replay.rows:,} steps needs {replay.bytes / 2**30:,.2f} GiB, but {where} has "
                f"{available / 2**30:,.2f} GiB. Lower algorithm.replay_size below {most:,.0f}."
            )

    def describe(self, lag: str) -> list[tuple[str, str]]:
        replay, settings = self.replay, self.replay.settings
        codings = [it for group in replay.codings for it in group.values()]
        phrases = [f"{replay.rows * self.learners:,} steps in {replay.bytes * self.learners / 2**20:,.0f} MiB"]
        if any(it.grid for it in codings):
            phrases.append("images as bytes")
        if any(it.depth > 1 for it in codings):
            phrases.append("each frame of a stack once")
        if settings.replay_share < 1:
            phrases.append(f"of which it keeps the latest {settings.replay_share:.0%} of the budget")
        phrases.append(f"each step sampled {settings.replay_ratio:g} times")
        return [*super().describe(lag), ("replay", ", ".join(phrases))]


class ReplayBuffer(QueueBuffer):
    _plan: ReplayPlan

    def __init__(self, plan: ReplayPlan, device: torch.device, version: int, saved: Arrays, rank: int) -> None:
        super().__init__(plan, device, version)
        learners = plan.learners
        crowded = device.type == "cuda" and plan.replay.bytes > GPU_SHARE * torch.cuda.mem_get_info(device)[0]
        self.replay = Replay(plan.replay, CPU if crowded else device)
        self._into_replay = Stager(CPU) if crowded else self._stager
        if saved:
            self.replay.restore(saved, rank, learners)
        # A trained critic forgets within a few steps what a thin replay does not show it.
        seen = version * plan.envs * plan.shape.length
        kept = max(FEWEST_KEPT, int(plan.replay.settings.replay_share * seen))
        enough = min(plan.replay.rows, seen, kept, REFILL_ROWS // learners)
        self._refill_rows = enough if self.replay.filled_rows < enough // 2 else 0
        self._refill_ends: tuple[float, float] | None = None  # in steps and by the clock
        if self._refill_rows:
            self.notice = (
                "the replay is not back whole (algorithm.save_replay), so the current policy fills it to "
                f"{learners * max(enough, plan.replay.warmup):,} steps, or for a quarter of the budget, before "
                "learning goes on."
            )
        elif self.replay.rows:
            self.notice = f"the replay is back, with {learners * self.replay.rows:,} steps."
        if crowded:
            self.notice += " " * bool(self.notice) + "the replay would crowd the GPU, so it is in the machine's memory."
        self._collected, self._sampled = 0, torch.zeros((), dtype=torch.int64, device=device)  # since it was warm

    def stage(self, fragment: Fragment) -> Fragment:
        return self._with_payload(fragment, self._into_replay.stage(fragment.payload))

    def learn(
        self,
        algorithm: Learning,
        fragments: Sequence[Fragment],
        env_steps: int,
        progress: float,
        generator: torch.Generator,
    ) -> Learned:
        sizes, settings, replay = self._plan.replay, self._plan.replay.settings, self.replay
        for fragment in fragments:
            replay.insert(fragment.payload, fragment.origin)
        if settings.replay_share < 1 and progress:
            budget = self._plan.steps or env_steps / progress
            replay.keep_latest(settings.replay_share * budget / self._plan.learners)
        fresh = self._stager.join([fragment.payload for fragment in fragments])
        observed = algorithm.observe(algorithm.with_bonus(fresh), env_steps, progress)
        logged, refilling = [], self._refilling(env_steps)
        samples = 0 if refilling else replay.samples_earned(fresh.version.shape[1])
        uniforms = torch.rand(samples, sizes.sample_size, dtype=torch.float64, generator=generator)
        for uniform in uniforms.to(replay.device, non_blocking=True):
            with timed("sampling"):
                batch, burn_in, weights, sequences = replay.draw(uniform, progress)
            if self._into_replay is not self._stager:
                batch, weights = self._stager.stage((batch, weights))
            self._sampled += alive(batch.steps.status[burn_in : burn_in + sizes.sample_length]).sum()
            batch = algorithm.with_bonus(batch, fresh=False)
            sample = Sample(batch, burn_in, sizes.sample_length, weights, generator if weights.is_cpu else None)
            metrics, errors = algorithm.learn(sample, progress)
            if settings.priority_exponent:
                replay.prioritise(sequences, errors.detach().to(replay.device))
            logged.append({name: value.detach() for name, value in metrics.items()})
        if replay.filled_rows >= sizes.warmup and not refilling:
            self._collected += sum(fragment.env_steps for fragment in fragments)
            observed = observed | {"replay_ratio": self._sampled / max(self._collected, 1)}
        counted: dict[str, float] = {"replay_rows": replay.rows * self._plan.learners}
        return Learned(observed | averaged(logged), counted, stepped=bool(logged))

    def saved(self) -> dict[str, np.ndarray]:
        return self.replay.arrays()

    def _refilling(self, env_steps: int) -> bool:
        plan, now = self._plan, time.monotonic()
        if self._refill_ends is None:
            steps = env_steps + REFILL_SHARE * (plan.steps - env_steps) if plan.steps else math.inf
            self._refill_ends = (steps, now + REFILL_SHARE * (plan.seconds or math.inf))
        if self.replay.filled_rows >= self._refill_rows or env_steps >= self._refill_ends[0]:
            return False
        return not across.largest(torch.tensor(float(now >= self._refill_ends[1])))  # their clocks differ
