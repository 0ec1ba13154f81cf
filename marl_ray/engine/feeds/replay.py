"""The off-policy feed: each batch from the queue enters a replay, and earns a fixed number of gradient steps.

Workers get permits for at most `max_lag` more batches than have entered. That is the samples-per-insert band: neither
side can run ahead, however many workers there are.
"""

import math
import time
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from marl_ray.algorithms.base import averaged
from marl_ray.algorithms.off_policy import Sample
from marl_ray.config.plan import Plan
from marl_ray.data.status import alive
from marl_ray.engine.feeds.base import Learned
from marl_ray.engine.feeds.queue import QueueFeed
from marl_ray.engine.feeds.replay_buffer import CPU, FEWEST_KEPT, Replay
from marl_ray.engine.feeds.staging import Stager
from marl_ray.engine.parts import Part
from marl_ray.maths import across
from marl_ray.support.stopwatch import timed

GPU_SHARE = 0.5  # of its free memory, that a replay may take
REFILL_ROWS, REFILL_SHARE = 50_000, 0.25  # at most: rows, and of what is left of the budget


class ReplayFeed(QueueFeed):
    def __init__(
        self, plan: Plan, device: torch.device, version: int, saved: Mapping[str, np.ndarray], rank: int = 0
    ) -> None:
        super().__init__(plan, device, version, saved)
        assert plan.replay is not None
        self._settings, learners = plan.replay, plan.config.learners
        crowded = device.type == "cuda" and plan.replay.bytes > GPU_SHARE * torch.cuda.mem_get_info(device)[0]
        self.replay = Replay(plan, CPU if crowded else device)
        self._into_replay = Stager(CPU) if crowded else self._stager
        if saved:
            self.replay.restore(saved, rank, learners)
        # A trained critic forgets within a few steps what a thin replay does not show it.
        seen = version * plan.learner_envs * plan.batch_length
        kept = max(FEWEST_KEPT, int(plan.replay.replay_share * seen))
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

    def stage(self, part: Part) -> Part:
        return self._with_payload(part, self._into_replay.stage(part.payload))

    def learn(
        self, algorithm: Any, parts: Sequence[Part], env_steps: int, progress: float, generator: torch.Generator
    ) -> Learned:
        settings, replay = self._settings, self.replay
        for part in parts:
            replay.insert(part.payload, part.origin)
        if settings.replay_share < 1 and progress:
            budget = self._plan.config.steps or env_steps / progress
            replay.keep_latest(settings.replay_share * budget / self._plan.config.learners)
        fresh = self._stager.join([part.payload for part in parts])
        observed = algorithm.observe(algorithm.with_bonus(fresh), env_steps, progress)
        logged, refilling = [], self._refilling(env_steps)
        samples = 0 if refilling else replay.samples_earned(fresh.version.shape[1])
        uniforms = torch.rand(samples, settings.sample_size, dtype=torch.float64, generator=generator)
        for uniform in uniforms.to(replay.device, non_blocking=True):
            with timed("sampling"):
                batch, burn_in, weights, sequences = replay.draw(uniform, progress)
            if self._into_replay is not self._stager:
                batch, weights = self._stager.stage((batch, weights))
            self._sampled += alive(batch.steps.status[burn_in : burn_in + settings.sample_length]).sum()
            batch = algorithm.with_bonus(batch, fresh=False)
            sample = Sample(batch, burn_in, settings.sample_length, weights, generator if weights.is_cpu else None)
            metrics, errors = algorithm.learn(sample, progress)
            if settings.priority_exponent:
                replay.prioritise(sequences, errors.detach().to(replay.device))
            logged.append({name: value.detach() for name, value in metrics.items()})
        if replay.filled_rows >= settings.warmup and not refilling:
            self._collected += sum(part.env_steps for part in parts)
            observed = observed | {"replay_ratio": self._sampled / max(self._collected, 1)}
        counted: dict[str, float] = {"replay_rows": replay.rows * self._plan.config.learners}
        return Learned(observed | averaged(logged), counted, stepped=bool(logged))

    def saved(self, beside: bool = False) -> dict[str, np.ndarray]:
        kept = self._settings.save_replay is None if beside else self._settings.save_replay
        return self.replay.arrays() if kept else {}

    def _refilling(self, env_steps: int) -> bool:
        config, now = self._plan.config, time.monotonic()
        if self._refill_ends is None:
            steps = env_steps + REFILL_SHARE * (config.steps - env_steps) if config.steps else math.inf
            self._refill_ends = (steps, now + REFILL_SHARE * (config.seconds or math.inf))
        if self.replay.filled_rows >= self._refill_rows or env_steps >= self._refill_ends[0]:
            return False
        return not across.largest(torch.tensor(float(now >= self._refill_ends[1])))  # their clocks differ
