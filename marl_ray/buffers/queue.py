"""The on-policy buffer: a bounded queue of batches.

Batch k is the one that the learner trains on after k updates. It is cut into equal fragments. A permit for one is
given only while the published weights are at most `max_lag` updates behind k, which bounds both lag and memory.
"""

from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import count

import numpy as np
import torch

from marl_ray.algorithms.plan import AlgorithmPlan
from marl_ray.buffers.base import Buffer, BufferPlan, Learned, Learning, Turn
from marl_ray.buffers.images import restore
from marl_ray.buffers.sender import TrajectorySender
from marl_ray.buffers.staging import Stager
from marl_ray.data.trajectory import Arrays
from marl_ray.models.state import Value, policy_share
from marl_ray.rollout.messages import Fragment, Payload, Permit
from marl_ray.rollout.plan import Sender

MIN_EXPIRY = 2.0  # seconds
EXPIRY_FACTOR = 3.0  # times the slowest recent delivery


@dataclass
class _Batch:
    envs: int  # in each fragment
    free: list[int]  # fragments that have no permit
    out: dict[int, float] = field(default_factory=dict)  # when each fragment's permit was last given
    fragments: dict[int, Fragment] = field(default_factory=dict)

    @property
    def whole(self) -> bool:
        return not self.free and not self.out


@dataclass(frozen=True)
class QueuePlan(BufferPlan):
    lag: int

    def open(self, device: torch.device, version: int, saved: Arrays, rank: int = 0) -> Buffer:
        return QueueBuffer(self, device, version)

    def sender(self, algorithm: AlgorithmPlan) -> Callable[[], Sender]:
        return partial(TrajectorySender, self.shape.spec, algorithm.model)

    def max_lag(self, workers: int) -> int:
        return self.lag

    def fragment_envs(self, workers: int) -> int:
        return _widest_equal(self.envs, workers)


def _widest_equal(envs: int, workers: int) -> int:
    return next(width for width in range(max(1, envs // workers), 0, -1) if envs % width == 0)


def divisible(envs: int, workers: int, learners: int) -> int:
    """A batch's envs, or a few more if equal fragments would leave a worker with under half of its share."""
    own, workers = -(-envs // learners), -(-workers // learners)
    enough = next(it for it in count(own) if 2 * _widest_equal(it, workers) >= it // workers)
    return envs if enough == own else enough * learners


class QueueBuffer:
    counters: tuple[str, ...] = ()
    notice = ""

    def __init__(self, plan: QueuePlan, device: torch.device, version: int) -> None:
        self._plan, self._max_lag, self._stager = plan, plan.lag, Stager(device)
        self._next = version  # the first batch that has not been taken
        self._batches: dict[int, _Batch] = {}
        self._durations: deque[float] = deque(maxlen=256)

    def grant(self, published: int, workers: int, now: float, only: Turn | None = None) -> Permit | None:
        """For the oldest fragment that needs collecting."""
        for index in range(self._next, published + self._max_lag + 1):
            batch = self._batches.get(index) or self._open(index, self._plan.fragment_envs(workers))
            for fragment in batch.free or self._expired(batch, now):
                if only is None or fragment % only.among == only.rank:
                    if fragment in batch.free:
                        batch.free.remove(fragment)
                    batch.out[fragment] = now
                    return Permit(index, fragment, batch.envs)
        return None

    def revoke(self, permit: Permit) -> None:
        if (batch := self._batches.get(permit.batch)) and batch.out.pop(permit.fragment, None) is not None:
            batch.free.insert(0, permit.fragment)

    def put(self, fragment: Fragment, seconds: float) -> str | None:
        index, number, envs = fragment.permit
        self._durations.append(seconds)
        if index < self._next or number in (batch := self._batches.get(index) or self._open(index, envs)).fragments:
            return "late"  # its permit had expired, and another worker was quicker
        if not 0 <= index - fragment.version <= self._max_lag:
            raise ValueError(f"batch {index} was collected with weights {fragment.version}, beyond the lag bound")
        batch.fragments[number] = fragment
        if batch.out.pop(number, None) is None:
            batch.free.remove(number)
        return None

    @property
    def depth(self) -> int:
        index = self._next
        while index in self._batches and self._batches[index].whole:
            index += 1
        return index - self._next

    def take(self) -> list[Fragment]:
        if not self.depth:
            raise ValueError(f"batch {self._next} is not whole")
        fragments = self._batches.pop(self._next).fragments
        self._next += 1
        return [fragments[number] for number in sorted(fragments)]

    def stage(self, fragment: Fragment) -> Fragment:
        return self._with_payload(fragment, self._stager.receive(fragment.payload))

    def learn(
        self,
        algorithm: Learning,
        fragments: Sequence[Fragment],
        env_steps: int,
        progress: float,
        generator: torch.Generator,
    ) -> Learned:
        batch = self._stager.join([fragment.payload for fragment in fragments])
        return Learned(algorithm.update(algorithm.with_bonus(batch), progress, generator), {})

    def for_workers(self, state: Mapping[str, Value]) -> dict[str, Value]:
        return policy_share(state)

    def saved(self) -> dict[str, np.ndarray]:
        return {}

    def _with_payload(self, fragment: Fragment, payload: Payload) -> Fragment:
        return fragment._replace(payload=restore(payload) if self._plan.shape.spec.has_images else payload)

    def _open(self, index: int, envs: int) -> _Batch:
        self._batches[index] = _Batch(envs, list(range(self._plan.envs // envs)))
        return self._batches[index]

    def _expired(self, batch: _Batch, now: float) -> list[int]:
        # A synchronous run must not depend on timing, so there a permit ends only with its worker.
        if self._max_lag == 0 or not self._durations:
            return []
        deadline = now - max(MIN_EXPIRY, EXPIRY_FACTOR * max(self._durations))
        return [fragment for fragment, given in batch.out.items() if given < deadline]
