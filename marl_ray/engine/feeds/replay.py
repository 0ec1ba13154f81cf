"""The off-policy feed: each batch from the queue enters a replay, and earns a fixed number of gradient steps.

Workers get permits for at most `max_lag` more batches than have entered. That is the samples-per-insert band: neither
side can run ahead, however many workers there are.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_ray.algorithms.base import averaged
from marl_ray.algorithms.off_policy import Sample
from marl_ray.config.plan import Plan
from marl_ray.data.status import alive
from marl_ray.data.trajectory import map_arrays
from marl_ray.engine.feeds.queue import QueueFeed
from marl_ray.engine.feeds.replay_buffer import Replay
from marl_ray.engine.parts import Part
from marl_ray.stopwatch import timed


class ReplayFeed(QueueFeed):
    def __init__(self, plan: Plan, device: torch.device, version: int, saved: Mapping[str, np.ndarray]) -> None:
        super().__init__(plan, device, version, saved)
        assert plan.replay is not None
        self._settings = plan.replay
        self.replay = Replay(plan)
        if saved:
            self.replay.restore(saved)
        if self.replay.rows:
            self.notice = f"the replay is back, with {self.replay.rows:,} rows."
        elif version:
            self.notice = (
                "the checkpoint holds no replay that fits (algorithm.save_replay), so the current policy "
                f"collects {plan.replay.warmup:,} rows before learning goes on."
            )
        self._collected = self._sampled = 0  # steps, since the replay was warm

    def stage(self, part: Part) -> Part:
        return part  # the replay is on the host

    def learn(
        self, algorithm: Any, parts: Sequence[Part], env_steps: int, progress: float, generator: torch.Generator
    ) -> tuple[dict[str, Tensor], dict[str, float]]:
        settings = self._settings
        fresh = map_arrays(lambda *arrays: np.concatenate(arrays, 1), *(part.payload for part in parts))
        observed = algorithm.observe(self._stager.stage(fresh), env_steps, progress)
        for part in parts:
            self.replay.insert(part.payload, part.origin)
        logged = []
        for _ in range(self.replay.samples_earned(fresh.version.shape[1])):
            uniform = torch.rand(settings.sample_size, dtype=torch.float64, generator=generator)
            with timed("sampling"):
                batch, burn_in, weights, sequences = self.replay.draw(uniform.numpy(), progress)
            self._sampled += int(alive(batch.steps.status[burn_in : burn_in + settings.sample_length]).sum())
            on_host = tuple(torch.from_numpy(group.status) for group in batch.steps.groups)
            batch, weights = self._stager.stage((batch, weights))
            noise = generator if weights.is_cpu else None
            sample = Sample(batch, burn_in, settings.sample_length, weights, on_host, noise)
            metrics, errors = algorithm.learn(sample, progress)
            if settings.priority_exponent:
                self.replay.prioritise(sequences, errors.cpu().numpy())
            logged.append({name: value.detach() for name, value in metrics.items()})
        counted: dict[str, float] = {"replay_rows": self.replay.rows}
        if self.replay.rows >= settings.warmup:
            self._collected += sum(part.env_steps for part in parts)
            counted["replay_ratio"] = self._sampled / max(self._collected, 1)
        return observed | averaged(logged), counted

    def saved(self) -> dict[str, np.ndarray]:
        return self.replay.arrays() if self._settings.save_replay else {}
