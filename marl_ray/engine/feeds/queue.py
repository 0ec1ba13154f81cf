"""The on-policy feed: a bounded queue of batches.

Batch k is the one that the learner trains on after k updates. It is cut into equal parts, and a permit for one is given
only while the published weights are at most `max_lag` updates behind k. That bounds both lag and memory.
"""

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from marl_ray.config.plan import Plan
from marl_ray.engine.feeds.base import Learned, Turn
from marl_ray.engine.feeds.images import restore
from marl_ray.engine.feeds.staging import Stager
from marl_ray.engine.parts import Part, Permit
from marl_ray.nets.state import policy_share

MIN_EXPIRY = 2.0  # seconds
EXPIRY_FACTOR = 3.0  # times the slowest recent delivery


@dataclass
class _Batch:
    envs: int  # in each part
    free: list[int]  # parts that have no permit
    out: dict[int, float] = field(default_factory=dict)  # when each part's permit was last given
    parts: dict[int, Part] = field(default_factory=dict)

    @property
    def whole(self) -> bool:
        return not self.free and not self.out


class QueueFeed:
    counters: tuple[str, ...] = ()
    notice = ""

    def __init__(
        self, plan: Plan, device: torch.device, version: int, saved: Mapping[str, np.ndarray], rank: int = 0
    ) -> None:
        self._plan, self._max_lag, self._stager = plan, plan.max_lag(1), Stager(device)
        self._next = version  # the first batch that has not been taken
        self._batches: dict[int, _Batch] = {}
        self._durations: deque[float] = deque(maxlen=256)

    def grant(self, published: int, workers: int, now: float, only: Turn | None = None) -> Permit | None:
        """For the oldest part that needs collecting."""
        for index in range(self._next, published + self._max_lag + 1):
            batch = self._batches.get(index) or self._open(index, self._plan.part_envs(workers))
            for part in batch.free or self._expired(batch, now):
                if only is None or part % only.among == only.rank:
                    if part in batch.free:
                        batch.free.remove(part)
                    batch.out[part] = now
                    return Permit(index, part, batch.envs)
        return None

    def revoke(self, permit: Permit) -> None:
        if (batch := self._batches.get(permit.batch)) and batch.out.pop(permit.part, None) is not None:
            batch.free.insert(0, permit.part)

    def put(self, part: Part, seconds: float) -> str | None:
        index, number, envs = part.permit
        self._durations.append(seconds)
        if index < self._next or number in (batch := self._batches.get(index) or self._open(index, envs)).parts:
            return "late"  # its permit had expired, and another worker was quicker
        if not 0 <= index - part.version <= self._max_lag:
            raise ValueError(f"batch {index} was collected with weights {part.version}, beyond the lag bound")
        batch.parts[number] = part
        if batch.out.pop(number, None) is None:
            batch.free.remove(number)
        return None

    @property
    def depth(self) -> int:
        index = self._next
        while index in self._batches and self._batches[index].whole:
            index += 1
        return index - self._next

    def take(self) -> list[Part]:
        if not self.depth:
            raise ValueError(f"batch {self._next} is not whole")
        parts = self._batches.pop(self._next).parts
        self._next += 1
        return [parts[number] for number in sorted(parts)]

    def stage(self, part: Part) -> Part:
        return self._with_payload(part, self._stager.receive(part.payload))

    def learn(
        self, algorithm: Any, parts: Sequence[Part], env_steps: int, progress: float, generator: torch.Generator
    ) -> Learned:
        batch = self._stager.join([part.payload for part in parts])
        return Learned(algorithm.update(algorithm.with_bonus(batch), progress, generator), {})

    def for_workers(self, state: Mapping[str, Any]) -> dict[str, Any]:
        return policy_share(state)

    def saved(self, beside: bool = False) -> dict[str, np.ndarray]:
        return {}

    def _with_payload(self, part: Part, payload: Any) -> Part:
        return part._replace(payload=restore(payload) if self._plan.spec.has_images else payload)

    def _open(self, index: int, envs: int) -> _Batch:
        self._batches[index] = _Batch(envs, list(range(self._plan.learner_envs // envs)))
        return self._batches[index]

    def _expired(self, batch: _Batch, now: float) -> list[int]:
        # A synchronous run must not depend on timing, so there a permit ends only with its worker.
        if self._max_lag == 0 or not self._durations:
            return []
        deadline = now - max(MIN_EXPIRY, EXPIRY_FACTOR * max(self._durations))
        return [part for part, given in batch.out.items() if given < deadline]
