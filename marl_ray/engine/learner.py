"""The learner: the algorithm, its feed, and the last state that was known to be good."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_ray.config.plan import Plan
from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.data.stage import Stage
from marl_ray.engine.curriculum import Curriculum
from marl_ray.engine.feeds.registry import make_feed
from marl_ray.engine.parts import Part
from marl_ray.nets.optimiser import Optimiser
from marl_ray.nets.state import POLICY_PREFIX, distinct_state, misfits, policy_share
from marl_ray.runs.checkpoints import Snapshot
from marl_ray.support.errors import InputError, RunError

MAX_REJECTED_IN_A_ROW = 10
EASING_SHARE = 0.2  # of what is left of a larger budget, in which schedules move from the old one's to its own
RANDOM_STATE = "random_state"


class Update(NamedTuple):
    version: int
    env_steps: int  # since the run's start
    metrics: dict[str, float] | None  # None if the update was rejected
    lags: list[int]  # of each part
    episodes: Episodes
    learned: bool  # whether a gradient step was taken and kept
    progress: float  # where its schedules stood, from 0 to 1
    played_stage: int  # the earliest in which one of its parts was played
    stage: Stage  # from now on


class Committed(NamedTuple):
    tensors: dict[str, Tensor]
    random_state: Tensor
    version: int
    env_steps: int
    stage: Stage


class Learner:
    """`snapshot` may be called from another thread while `update` runs."""

    def __init__(self, plan: Plan, device: torch.device, start: Snapshot | None, progress: float = 0.0) -> None:
        """`progress` is where the schedules of `start` stood."""
        config = plan.config
        self._plan = plan
        initial, shuffling = draw_seeds(config.seed, Stream.LEARNER, count=2)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(initial)
            self.algorithm = plan.make_algorithm().to(device)
        self._generator = torch.Generator().manual_seed(shuffling)
        self._live = distinct_state(self.algorithm)
        self.version, self.env_steps = (start.version, start.env_steps) if start else (0, 0)
        if start:
            arrays = start.learner | {POLICY_PREFIX + name: array for name, array in start.policy.items()}
            self._generator.set_state(torch.tensor(arrays.pop(RANDOM_STATE)))
            if found := misfits(self._live, arrays):
                raise InputError(f"cannot resume, because the networks have changed since the checkpoint: {found}.")
            self._load({name: torch.tensor(array) for name, array in arrays.items()})
        self.curriculum = Curriculum(plan, start.stage if start else None)
        self.feed = make_feed(plan, device, self.version, start.replay if start else {})
        self._rejected, self._earlier_progress, self._easing_from, self._has_learned = 0, progress, 0.0, False
        self._commit()

    def inherit(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Start from another run's policy, and from each of its other networks that fits whole."""
        for part, module in self.algorithm.named_children():
            ours = {name: tensor for name, tensor in self._live.items() if name.startswith(f"{part}.")}
            theirs = {name: array for name, array in arrays.items() if name.startswith(f"{part}.")}
            if module is self.algorithm.policy or not (isinstance(module, Optimiser) or misfits(ours, theirs)):
                for name, array in theirs.items():
                    ours[name].copy_(torch.tensor(array))
        self.algorithm.move_targets(1.0)
        self._commit()

    def update(self, parts: Sequence[Part], other_progress: float) -> Update:
        """Learn from what the feed yielded. Schedules follow whichever budget is furthest along: steps, or another."""
        steps, env_steps = self._plan.config.steps, self.env_steps + sum(part.env_steps for part in parts)
        progress = self._eased(min(1.0, max(other_progress, self.env_steps / steps if steps else 0.0)))
        logged, counted, stepped = self.feed.learn(self.algorithm, parts, env_steps, progress, self._generator)
        metrics = self._accept(logged)
        lags = [self.version - part.version for part in parts]
        self.version, self.env_steps = self.version + 1, env_steps
        self.curriculum.see(parts, env_steps)
        self._commit()
        episodes = join_episodes(self._plan.spec, [part.episodes for part in parts])
        learned = stepped and metrics is not None
        self._has_learned |= learned
        metrics = None if metrics is None else metrics | counted
        stages = min(part.stage for part in parts), self.curriculum.stage
        return Update(self.version, self.env_steps, metrics, lags, episodes, learned, progress, *stages)

    def weights(self) -> dict[str, np.ndarray]:
        """What workers hold."""
        return _on_host(self.feed.for_workers(self.committed.tensors))

    def snapshot(self, committed: Committed | None = None, with_feed: bool = True) -> Snapshot:
        """Of the latest state that was committed, or of an earlier one."""
        tensors, random_state, version, env_steps, stage = committed or self.committed
        rest = {name: tensor for name, tensor in tensors.items() if not name.startswith(POLICY_PREFIX)}
        rest[RANDOM_STATE] = random_state
        saved = self.feed.saved() if with_feed else {}
        return Snapshot(_on_host(policy_share(tensors)), _on_host(rest), version, env_steps, saved, stage)

    def _eased(self, progress: float) -> float:
        """A larger budget would put a learning rate that had fallen to zero back near its first value at a stroke."""
        goal = max(progress, min(self._earlier_progress, 1 - self.algorithm.regained_lr))
        if goal >= self._earlier_progress:
            return goal
        if not self._has_learned:
            self._easing_from = progress
        eased = min(1.0, (progress - self._easing_from) / (EASING_SHARE * (1 - self._easing_from)))
        return self._earlier_progress + eased * (goal - self._earlier_progress)

    def _load(self, tensors: dict[str, Tensor]) -> None:
        for name, tensor in self._live.items():
            tensor.copy_(tensors[name])
        self.algorithm.restored()

    def _accept(self, logged: dict[str, Tensor]) -> dict[str, float] | None:
        """The update's metrics. If they or the new state are not finite, the update is undone instead."""
        state = torch.cat([tensor.flatten().float() for tensor in self._live.values()])
        largest, *values = torch.stack([state.abs().max(), *logged.values()]).tolist()  # the one wait for a GPU
        if all(map(math.isfinite, [largest, *values])):
            self._rejected = 0
            return dict(zip(logged, values, strict=True))
        self._load(self.committed.tensors)
        self._rejected += 1
        if self._rejected >= MAX_REJECTED_IN_A_ROW:
            raise RunError(
                f"{self._rejected} updates in a row gave NaN or an infinity, and none was applied. "
                "Lower the learning rates, or scale down the env's rewards and observations."
            )
        return None

    def _commit(self) -> None:
        tensors = {name: tensor.clone() for name, tensor in self._live.items()}
        self.committed = Committed(
            tensors, self._generator.get_state(), self.version, self.env_steps, self.curriculum.stage
        )


def _on_host(tensors: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
    return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
