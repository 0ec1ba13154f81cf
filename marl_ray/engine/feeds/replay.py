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
from marl_ray.data.trajectory import map_arrays
from marl_ray.engine.feeds.base import Learned
from marl_ray.engine.feeds.queue import QueueFeed
from marl_ray.engine.feeds.replay_buffer import Replay
from marl_ray.engine.parts import Part
from marl_ray.support.stopwatch import timed

SMALL_BYTES = 64 * 2**20
REFILL_ROWS, REFILL_SHARE = 50_000, 0.25  # at most: rows, and of what is left of the budget


class ReplayFeed(QueueFeed):
    def __init__(self, plan: Plan, device: torch.device, version: int, saved: Mapping[str, np.ndarray]) -> None:
        super().__init__(plan, device, version, saved)
        assert plan.replay is not None
        self._settings = plan.replay
        self.replay = Replay(plan)
        if saved:
            self.replay.restore(saved)
        # A trained critic forgets within a few steps what a thin replay does not show it.
        enough = min(plan.replay.rows, version * plan.batch_envs * plan.batch_length, REFILL_ROWS)
        self._refill_rows = enough if self.replay.rows < enough // 2 else 0
        self._refill_ends: tuple[float, float] | None = None  # in steps and by the clock
        if self._refill_rows:
            self.notice = (
                f"the replay is not back whole (algorithm.save_replay), so the current policy fills it to "
                f"{max(enough, plan.replay.warmup):,} rows, or for a quarter of the budget, before learning goes on."
            )
        elif self.replay.rows:
            self.notice = f"the replay is back, with {self.replay.rows:,} rows."
        self._collected = self._sampled = 0  # steps, since the replay was warm

    def stage(self, part: Part) -> Part:
        return part  # the replay is on the host

    def learn(
        self, algorithm: Any, parts: Sequence[Part], env_steps: int, progress: float, generator: torch.Generator
    ) -> Learned:
        settings = self._settings
        fresh = map_arrays(lambda *arrays: np.concatenate(arrays, 1), *(part.payload for part in parts))
        observed = algorithm.observe(self._stager.stage(fresh), env_steps, progress)
        for part in parts:
            self.replay.insert(part.payload, part.origin)
        logged, refilling = [], self._refilling(env_steps)
        for _ in range(0 if refilling else self.replay.samples_earned(fresh.version.shape[1])):
            uniform = torch.rand(settings.sample_size, dtype=torch.float64, generator=generator)
            with timed("sampling"):
                batch, burn_in, weights, sequences = self.replay.draw(uniform.numpy(), progress)
            self._sampled += int(alive(batch.steps.status[burn_in : burn_in + settings.sample_length]).sum())
            batch, weights = self._stager.stage((batch, weights))
            noise = generator if weights.is_cpu else None
            sample = Sample(batch, burn_in, settings.sample_length, weights, noise)
            metrics, errors = algorithm.learn(sample, progress)
            if settings.priority_exponent:
                self.replay.prioritise(sequences, errors.cpu().numpy())
            logged.append({name: value.detach() for name, value in metrics.items()})
        counted: dict[str, float] = {"replay_rows": self.replay.rows}
        if self.replay.rows >= settings.warmup and not refilling:
            self._collected += sum(part.env_steps for part in parts)
            counted["replay_ratio"] = self._sampled / max(self._collected, 1)
        return Learned(observed | averaged(logged), counted, stepped=bool(logged))

    def saved(self, beside: bool = False) -> dict[str, np.ndarray]:
        settings = self._settings
        small = settings.bytes * self.replay.rows / settings.rows <= SMALL_BYTES
        kept = (settings.save_replay is None and small) if beside else settings.save_replay
        return self.replay.arrays() if kept else {}

    def _refilling(self, env_steps: int) -> bool:
        config, now = self._plan.config, time.monotonic()
        if self._refill_ends is None:
            steps = env_steps + REFILL_SHARE * (config.steps - env_steps) if config.steps else math.inf
            self._refill_ends = (steps, now + REFILL_SHARE * (config.seconds or math.inf))
        return self.replay.rows < self._refill_rows and env_steps < self._refill_ends[0] and now < self._refill_ends[1]
