"""A replay: a ring of preallocated slots, each with one env's rows from one batch."""

import threading
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from marl_ray.config.plan import Plan
from marl_ray.data.status import Status, alive
from marl_ray.data.trajectory import Trajectory, Tree, leaves, map_arrays
from marl_ray.engine.feeds.priorities import SumTree

MIN_PRIORITY = 1e-3  # of TD errors that are about 1 in size at first


class Drawn(NamedTuple):
    batch: Trajectory
    burn_in: int
    weights: np.ndarray
    sequences: np.ndarray  # for `prioritise`


class Replay:
    """`arrays` may be called from another thread."""

    def __init__(self, plan: Plan) -> None:
        assert plan.replay is not None
        self._plan, self._length = plan.replay, plan.batch_length
        slots = plan.replay.slots
        self._per_slot = plan.batch_length // plan.replay.sample_length
        # Slot-major, so that a sequence is one block of memory. Filling it claims the memory now, not overnight.
        self._store = map_arrays(lambda it: np.repeat(it.swapaxes(0, 1), slots, 0), plan.blank_trajectory(1))
        self._inserted = 0  # slots ever filled. The n-th is at n % slots.
        self._previous = np.full(slots, -1)  # the n of the slot whose episodes each slot continues
        self._latest: dict[tuple[int, ...], tuple[int, int]] = {}  # by worker: its last serial, and that part's first n
        self._tree = SumTree(slots * self._per_slot) if self._plan.priority_exponent else None
        self._top_priority = 1.0
        self._owed = 0.0  # samples
        self._lock = threading.Lock()

    @property
    def rows(self) -> int:
        return min(self._inserted, self._plan.slots) * self._length

    def insert(self, part: Trajectory, origin: tuple[int, ...]) -> None:
        """`origin` names the worker, and ends in a serial that rises by 1 where a part continues the one before."""
        numbers = self._inserted + np.arange(part.version.shape[1])
        slots, worker, serial = numbers % self._plan.slots, origin[:-1], origin[-1]
        last_serial, last_start = self._latest.get(worker, (None, 0))
        self._latest[worker] = (serial, self._inserted)
        with self._lock:
            for stored, array in zip(leaves(self._store), leaves(part), strict=True):
                stored[slots] = array.swapaxes(0, 1)
            earlier, linking = last_start + np.arange(len(slots)), self._plan.burn_in > 0 and last_serial == serial - 1
            self._previous[slots] = np.where(linking & self._mid_episode(earlier), earlier, -1)
            self._inserted += len(slots)
            if self._tree:
                self._tree.set(
                    (slots[:, None] * self._per_slot + np.arange(self._per_slot)).ravel(), self._top_priority
                )

    def samples_earned(self, slots: int) -> int:
        """How many samples to draw, now that `slots` more are filled."""
        if self.rows < self._plan.warmup:
            return 0
        earned = self._plan.replay_ratio * slots * self._per_slot / self._plan.sample_size
        samples, self._owed = divmod(self._owed + earned, 1)
        return int(samples)

    def draw(self, uniform: np.ndarray, progress: float) -> Drawn:
        """A sequence for each number in [0, 1)."""
        weights = np.ones(len(uniform), np.float32)
        if self._tree:
            sequences = self._tree.draw(uniform)
            priorities, beta = self._tree.priorities[sequences], self._plan.importance_exponent
            weights[:] = (priorities.min() / priorities) ** (beta + (1 - beta) * progress)
        else:
            sequences = (uniform * (self.rows // self._plan.sample_length)).astype(np.int64)
        slots, place = np.divmod(sequences, self._per_slot)
        span = min(self._length, self._plan.sample_length + (self._plan.n_step or 1) - 1)
        batch = self._gather(slots, place * self._plan.sample_length, span)
        previous = self._previous[slots]
        linked = (previous >= 0) & (previous >= self._inserted - self._plan.slots)
        if not linked.any():
            return Drawn(batch, 0, weights, sequences)
        return Drawn(
            self._with_burn_in(batch, previous % self._plan.slots, linked), self._plan.burn_in, weights, sequences
        )

    def prioritise(self, sequences: np.ndarray, errors: np.ndarray) -> None:
        if self._tree and np.isfinite(errors).all():
            priorities = (errors.astype(float) + MIN_PRIORITY) ** self._plan.priority_exponent
            with self._lock:
                self._top_priority = max(self._top_priority, priorities.max())
                self._tree.set(sequences, priorities)

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of what it holds, oldest first."""
        with self._lock:
            numbers = np.arange(max(0, self._inserted - self._plan.slots), self._inserted)
            slots = numbers % self._plan.slots
            saved = {str(index): array[slots] for index, array in enumerate(leaves(self._store))}
            saved["previous"] = self._previous[slots] - (self._inserted - len(slots))
            if self._tree:
                saved["priorities"] = self._tree.priorities.reshape(-1, self._per_slot)[slots]
        layout, running = [self._length, self._plan.burn_in], [self._owed, self._top_priority]
        return saved | {"layout": np.array(layout), "running": np.array(running)}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Take back the newest of `arrays` that fit. It stays empty if batch.length or the burn-in has changed."""
        if saved["layout"].tolist() != [self._length, self._plan.burn_in]:
            return
        kept = self._inserted = min(len(saved["previous"]), self._plan.slots)
        dropped = len(saved["previous"]) - kept
        for index, array in enumerate(leaves(self._store)):
            array[:kept] = saved[str(index)][dropped:]
        self._previous[:kept] = saved["previous"][dropped:] - dropped
        self._owed, self._top_priority = saved["running"].tolist()
        if self._tree and kept:
            priorities = saved.get("priorities", np.ones((0, 0)))[dropped:].ravel()
            fitting = priorities if len(priorities) == kept * self._per_slot else np.ones(kept * self._per_slot)
            self._tree.set(np.arange(len(fitting)), fitting)

    def _mid_episode(self, numbers: np.ndarray) -> np.ndarray:
        return alive(self._store.steps.status[numbers % self._plan.slots, -2])

    def _gather(self, slots: np.ndarray, starts: np.ndarray | int, span: int, memory: int = 0) -> Trajectory:
        """`span` rows and the one after, time-major. Rows beyond a slot's end repeat its last, as a time limit."""
        rows = starts + np.arange(span + 1)[:, None] + np.zeros_like(slots)
        steps = _take(self._store.steps, slots, rows.clip(max=self._length))
        if (rows[:-1] >= self._length).any():
            for status in (steps.status, *(group.status for group in steps.groups)):
                beyond = (rows >= self._length).reshape(*rows.shape, *[1] * (status.ndim - 2))
                status[beyond & alive(status)] = Status.TRUNCATED
        acted = rows[:-1].clip(max=self._length - 1)
        decisions = tuple(
            decisions._replace(
                actions=_take(decisions.actions, slots, acted),
                log_probs=_take(decisions.log_probs, slots, acted),
                memory=decisions.memory[slots, memory][None],
            )
            for decisions in self._store.decisions
        )
        return Trajectory(steps, decisions, self._store.version[slots].T)

    def _with_burn_in(self, batch: Trajectory, previous: np.ndarray, linked: np.ndarray) -> Trajectory:
        """`batch` after the last rows of the slots that it continues (Kapturowski et al. 2019)."""
        rows = self._plan.burn_in
        before = self._gather(previous, self._length - rows, rows, memory=1)
        decisions = []
        for step, early, late in zip(before.steps.groups, before.decisions, batch.decisions, strict=True):
            # With no rows before it, a sequence keeps its own stored memory: by waiting, unless that is blank anyway.
            remembers = late.memory[0].any(-1)[~linked]
            step.status[:, ~linked] = np.where(remembers, Status.WAITING, Status.ABSENT)
            memory = np.where(linked[:, None, None], early.memory, late.memory)
            decisions.append(map_arrays(lambda a, b: np.concatenate([a, b]), early, late)._replace(memory=memory))
        steps = map_arrays(lambda early, late: np.concatenate([early[:-1], late]), before.steps, batch.steps)
        return Trajectory(steps, tuple(decisions), batch.version)


def _take(stored: Tree, slots: np.ndarray, rows: np.ndarray) -> Tree:
    """`array[slots, rows]` of each array, by one flat index, which is several times quicker."""
    count, length = leaves(stored)[0].shape[:2]
    flat = slots * length + rows
    return map_arrays(lambda array: array.reshape(count * length, *array.shape[2:]).take(flat, 0), stored)
