"""An off-policy update: a batch enters the replay, and the algorithm takes the gradient steps that it earns."""

from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor

from marl_ray.algorithms.base import Algorithm, averaged
from marl_ray.algorithms.off_policy import OffPolicy, Sample
from marl_ray.config.plan import Plan
from marl_ray.data.status import alive
from marl_ray.data.trajectory import map_arrays
from marl_ray.engine.feed import Delivery
from marl_ray.engine.replay import Replay
from marl_ray.engine.staging import Stager
from marl_ray.stopwatch import timed


class Rehearsal:
    def __init__(self, plan: Plan, stager: Stager, saved: Mapping[str, np.ndarray]) -> None:
        assert plan.replay is not None
        self._settings, self._length, self._stager = plan.replay.settings, plan.replay.sample_length, stager
        self._warmup = plan.replay.warmup
        self.replay = Replay(plan)
        if saved:
            self.replay.restore(saved)
        self._collected = self._sampled = 0  # steps, since the replay was warm

    def run(
        self,
        algorithm: Algorithm,
        parts: Sequence[Delivery],
        env_steps: int,
        progress: float,
        generator: torch.Generator,
    ) -> tuple[dict[str, Tensor], dict[str, float]]:
        """Returns the algorithm's metrics, and the replay's own."""
        assert isinstance(algorithm, OffPolicy)
        fresh = map_arrays(lambda *arrays: np.concatenate(arrays, 1), *(part.payload for part in parts))
        observed = algorithm.observe(self._stager.stage(fresh, ours=True), env_steps, progress)
        for part in parts:
            self.replay.insert(part.payload, part.origin)
        logged = []
        for _ in range(self.replay.samples_earned(fresh.version.shape[1])):
            uniform = torch.rand(self._settings.sample_size, dtype=torch.float64, generator=generator)
            with timed("sampling"):
                batch, burn_in, weights, sequences = self.replay.draw(uniform.numpy(), progress)
            self._sampled += int(alive(batch.steps.status[burn_in : burn_in + self._length]).sum())
            on_host = tuple(torch.from_numpy(group.status) for group in batch.steps.groups)
            batch, weights = self._stager.stage((batch, weights), ours=True)
            sample = Sample(batch, burn_in, self._length, weights, on_host, generator if weights.is_cpu else None)
            metrics, errors = algorithm.learn(sample, progress)
            if self._settings.priority_exponent:
                self.replay.prioritise(sequences, errors.cpu().numpy())
            logged.append({name: value.detach() for name, value in metrics.items()})
        counted: dict[str, float] = {"replay_rows": self.replay.rows}
        if self.replay.rows >= self._warmup:
            self._collected += sum(part.env_steps for part in parts)
            counted["replay_ratio"] = self._sampled / max(self._collected, 1)
        return observed | averaged(logged), counted

    def saved(self) -> dict[str, np.ndarray]:
        return self.replay.arrays() if self._settings.save_replay else {}
