"""A replay on the CPU or on a GPU. Drawing from it and setting priorities read nothing on the host of a GPU."""

import math
import threading
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_ray.buffers.priorities import SumTree
from marl_ray.buffers.replay_store import ReplaySizes, Store
from marl_ray.buffers.shards import shards
from marl_ray.data.status import Status, alive, cut_short
from marl_ray.data.trajectory import Arrays, Trajectory, Tree, map_arrays

MIN_PRIORITY = 1e-3  # of TD errors that are about 1 in size at first
FEWEST_KEPT, FEWEST_BATCHES = 20_000, 4  # a smaller replay is learned by heart
CPU = torch.device("cpu")


class Drawn(NamedTuple):
    batch: Trajectory
    burn_in: int
    weights: Tensor
    sequences: Tensor  # for `prioritise`


class Replay:
    """`arrays` may be called from another thread."""

    def __init__(self, plan: ReplaySizes, device: torch.device = CPU) -> None:
        self._plan, self._length, self._batch_envs = plan, plan.shape.length, plan.batch_envs
        self.device, self._store, self._keeps_turns = device, Store(plan, device), plan.shape.keeps_turns
        sets = [
            it for it in (plan.shape.spec.state_sets, *(group.sets for group in plan.shape.spec.groups)) if it.shapes
        ]
        self._layout = [plan.shape.length, plan.shape.burn_in, *(it.most for it in sets)]
        self._per_slot = plan.shape.length // plan.sample_length
        # The number of the slot whose episodes each slot continues.
        self._previous = torch.full((plan.slots,), -1, device=device)
        self._latest: dict[
            tuple[int, ...], tuple[int, int]
        ] = {}  # by worker: its last serial, and that fragment's first n
        self._tree = SumTree(plan.slots * self._per_slot, device) if self._plan.settings.priority_exponent else None
        self._top_priority = torch.ones((), dtype=torch.float64, device=device)
        self._owed = 0.0  # samples
        self._lock = threading.Lock()

    @property
    def rows(self) -> int:
        return (self._store.inserted - self._store.oldest) * self._length

    @property
    def filled_rows(self) -> int:
        """With any that have gone for want of room for their frames. It is the same for every learner."""
        return min(self._store.inserted, self._plan.slots) * self._length

    def insert(self, fragment: Trajectory, origin: tuple[int, ...]) -> None:
        """`origin` names the worker, and ends in a serial that rises by 1 where a fragment continues the one before."""
        count, worker, serial = fragment.version.shape[1], origin[:-1], origin[-1]
        last_serial, last_start = self._latest.get(worker, (None, 0))
        self._latest[worker] = (serial, self._store.inserted)
        previous = torch.full((count,), -1, device=self.device)
        if self._plan.shape.burn_in and last_serial == serial - 1:
            earlier = torch.arange(last_start, last_start + count, device=self.device)
            mid_episode = alive(self._store.rows.steps.status[earlier % self._plan.slots, -2])
            previous = torch.where(mid_episode, earlier, previous)
        with self._lock:
            self._add(map_arrays(lambda it: it.transpose(0, 1), fragment), previous, self._top_priority)

    def keep_latest(self, rows: float) -> None:
        """Forget the rest, but for a few batches and what learning needs to start."""
        store, rows = self._store, max(rows, self._plan.warmup, FEWEST_KEPT)
        slots = max(rows / self._length, FEWEST_BATCHES * self._batch_envs)
        with self._lock:
            oldest = store.oldest
            store.oldest = max(oldest, store.inserted - math.ceil(slots))
            self._forget(oldest)

    def samples_earned(self, slots: int) -> int:
        """How many samples to draw, now that `slots` more are filled."""
        if self.filled_rows < self._plan.warmup:
            return 0
        earned = self._plan.settings.replay_ratio * slots * self._per_slot / self._plan.sample_size
        samples, self._owed = divmod(self._owed + earned, 1)
        return int(samples)

    def draw(self, uniform: Tensor, progress: float) -> Drawn:
        """A sequence for each float64 in [0, 1)."""
        plan, store = self._plan, self._store
        if self._tree:
            sequences, beta = self._tree.draw(uniform), plan.settings.importance_exponent
            priorities = self._tree.priorities[sequences]
            weights = ((priorities.min() / priorities) ** (beta + (1 - beta) * progress)).float()
        else:
            sequences = (uniform * (self.rows // plan.sample_length)).long() + store.oldest * self._per_slot
            sequences, weights = (
                sequences % (plan.slots * self._per_slot),
                torch.ones_like(uniform, dtype=torch.float32),
            )
        slots, starts = sequences // self._per_slot, sequences % self._per_slot * plan.sample_length
        span = min(self._length, plan.sample_length + (plan.settings.n_step or 1) - 1)
        batch = self._gather(slots, starts, span)
        if plan.shape.burn_in:
            previous = self._previous[slots]
            linked = previous >= store.oldest
            if not linked.is_cpu or linked.any():  # a GPU would rather burn in for nothing than be waited for
                batch = self._with_burn_in(batch, torch.where(linked, previous % plan.slots, slots), linked)
                return Drawn(batch, plan.shape.burn_in, weights, sequences)
        return Drawn(batch, 0, weights, sequences)

    def prioritise(self, sequences: Tensor, errors: Tensor) -> None:
        if self._tree:
            priorities = (errors.double() + MIN_PRIORITY) ** self._plan.settings.priority_exponent
            priorities = torch.where(priorities.isfinite(), priorities, self._tree.priorities[sequences])
            with self._lock:
                self._top_priority = torch.maximum(self._top_priority, priorities.max())
                self._tree.set(sequences, priorities)

    def arrays(self) -> dict[str, np.ndarray]:
        """A copy of what it holds, oldest first."""
        with self._lock:
            saved, store = self._store.arrays(), self._store
            places = store.places(store.oldest, store.inserted)
            saved["previous"] = (self._previous[places] - store.oldest).cpu().numpy()
            if self._tree:
                saved["priorities"] = self._tree.priorities.view(-1, self._per_slot)[places].cpu().numpy()
        running = [self._owed, self._top_priority.item()]
        return saved | {"layout": np.array(self._layout), "running": np.array(running)}

    def restore(self, saved: Arrays, rank: int = 0, learners: int = 1) -> None:
        """Take back this learner's share of what some learners' `arrays` gave, or the newest of it that fits.

        It stays empty if batch.length, the burn-in or the room in sets has changed.
        """
        found = shards(saved)
        if found[0]["layout"].tolist() != self._layout:
            return
        self._owed = found[0]["running"][0].item()
        self._top_priority.fill_(max(shard["running"][1] for shard in found))
        total = sum(len(shard["previous"]) for shard in found)
        stop = total - (learners - 1 - rank) * (total // learners)
        start = stop - min(total // learners, self._plan.slots)
        for shard in found:
            size = len(shard["previous"])
            self._restore_slots(shard, max(start, 0), min(stop, size))
            start, stop = start - size, stop - size

    def _restore_slots(self, shard: Arrays, start: int, stop: int) -> None:
        first, priorities = self._store.inserted, shard.get("priorities")
        for at in range(start, stop, self._batch_envs):
            some = slice(at, min(at + self._batch_envs, stop))
            previous = torch.tensor(shard["previous"][some], device=self.device)
            previous = torch.where(previous >= start, previous - start + first, -1)
            given = torch.ones_like(self._top_priority)
            if priorities is not None and priorities.shape[1] == self._per_slot:
                given = torch.tensor(priorities[some], device=self.device).flatten()
            self._add(self._store.read(shard, some), previous, given)

    def _add(self, slots: Trajectory, previous: Tensor, priorities: Tensor) -> None:
        store = self._store
        first, oldest = store.inserted, store.oldest
        store.add(slots)
        self._previous.index_copy_(0, store.places(first, store.inserted), previous)
        self._forget(oldest)
        if self._tree:
            self._tree.set(self._sequences(first, store.inserted), priorities)

    def _forget(self, oldest: int) -> None:
        """The priorities of the slots from this one to the oldest that is left."""
        if self._tree and self._store.oldest > oldest:
            self._tree.set(self._sequences(oldest, self._store.oldest), torch.zeros_like(self._top_priority))

    def _sequences(self, start: int, stop: int) -> Tensor:
        """Those in the slots of these numbers."""
        numbers = torch.arange(start * self._per_slot, stop * self._per_slot, device=self.device)
        return numbers % (self._plan.slots * self._per_slot)

    def _gather(self, slots: Tensor, starts: Tensor, span: int, memory: int = 0) -> Trajectory:
        """`span` rows and the one after, time-major. Rows beyond a slot's end repeat its last, as a time limit."""
        stored, length = self._store.rows, self._length
        rows = starts + torch.arange(span + 1, device=self.device)[:, None]
        steps = _take(stored.steps, slots * (length + 1) + rows.clamp(max=length))
        if span > self._plan.sample_length:
            overrun = (rows >= length) & (starts + span > length)
            for status in (steps.status, *(group.status for group in steps.groups)):
                beyond = overrun.view(*rows.shape, *[1] * (status.ndim - 2))
                status.copy_(cut_short(status, beyond, self._keeps_turns))
        acted = slots * length + rows[:-1].clamp(max=length - 1)
        decisions = tuple(
            _take(it._replace(memory=None), acted)._replace(memory=it.memory[:, memory].index_select(0, slots)[None])
            for it in stored.decisions
        )
        return self._store.decode(Trajectory(steps, decisions, stored.version.index_select(0, slots).T))

    def _with_burn_in(self, batch: Trajectory, previous: Tensor, linked: Tensor) -> Trajectory:
        """`batch` after the last rows of the slots that it continues (Kapturowski et al. 2019)."""
        rows = self._plan.shape.burn_in
        before = self._gather(previous, torch.full_like(previous, self._length - rows), rows, memory=1)
        decisions = []
        for step, early, late in zip(before.steps.groups, before.decisions, batch.decisions, strict=True):
            # With no rows before it, a sequence keeps its own stored memory: by waiting, unless that is blank anyway.
            unlinked = torch.where(late.memory[0].any(-1), Status.WAITING, Status.ABSENT)
            step.status.copy_(torch.where(linked[:, None], step.status, unlinked))
            memory = torch.where(linked[:, None, None], early.memory, late.memory)
            decisions.append(map_arrays(lambda a, b: torch.cat([a, b]), early, late)._replace(memory=memory))
        steps = map_arrays(lambda early, late: torch.cat([early[:-1], late]), before.steps, batch.steps)
        return Trajectory(steps, tuple(decisions), batch.version)


def _take(stored: Tree, places: Tensor) -> Tree:
    """Of each tensor [slots, rows, ...], the rows at `places`, which count through all slots."""
    flat = places.flatten()
    return map_arrays(lambda it: it.flatten(0, 1).index_select(0, flat).unflatten(0, places.shape), stored)
