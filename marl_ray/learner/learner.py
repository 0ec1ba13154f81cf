"""The learner: the algorithm, its buffer, and the last state that was known to be good."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from marl_ray.algorithms.limits import Multipliers
from marl_ray.algorithms.novelty import Novelty
from marl_ray.algorithms.teaching import Teaching
from marl_ray.data.checkpoint import Snapshot
from marl_ray.data.episodes import Episodes, join_episodes
from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.data.stage import Stage
from marl_ray.data.trajectory import map_arrays
from marl_ray.learner.curriculum import Curriculum
from marl_ray.learner.devices import flushing_denormals
from marl_ray.learner.peers import Peers
from marl_ray.learner.plan import LearnerPlan
from marl_ray.maths import across
from marl_ray.models.packing import PackedState
from marl_ray.models.policy import IMITATION
from marl_ray.models.state import POLICY_PREFIX, distinct_state, misfits, policy_share
from marl_ray.optim.acceleration import accelerate
from marl_ray.optim.background import Background
from marl_ray.optim.optimiser import Optimiser
from marl_ray.rollout.messages import Fragment
from marl_ray.rollout.seating import LEAGUE
from marl_ray.rollout.worker import Worker
from marl_ray.support.errors import InputError, RunError
from marl_ray.support.turns import to_the_end

MAX_REJECTED_IN_A_ROW = 10
EASING_SHARE = 0.2  # of what is left of a larger budget, in which schedules move from the old one's to its own
FIRST_LOGGED_STEPS, LOGGED_STEPS, LOGGED_ENVS = 200, 2, 16  # from logs: before the first update, and after each
RANDOM_STATE = "random_state"


class Update(NamedTuple):
    version: int
    env_steps: int  # since the run's start
    metrics: dict[str, float] | None  # None if the update was rejected
    lags: list[int]  # of each fragment
    episodes: Episodes
    learned: bool  # whether a gradient step was taken and kept
    progress: float  # where its schedules stood, from 0 to 1
    played_stage: int  # the earliest in which one of its fragments was played
    stage: Stage  # from now on


class Committed(NamedTuple):
    vector: Tensor  # the algorithm's state, packed
    random_state: Tensor
    version: int
    env_steps: int
    stage: Stage
    league: dict[str, np.ndarray]


class Learner:
    """`snapshot` may be called from another thread while `update` runs."""

    def __init__(
        self,
        plan: LearnerPlan,
        device: torch.device,
        start: Snapshot | None,
        progress: float = 0.0,
        peers: Peers | None = None,
    ) -> None:
        """`progress` is where the schedules of `start` stood."""
        self._plan, self._peers = plan, peers or Peers()
        initial, shuffling = draw_seeds(plan.seed, Stream.LEARNER, count=2)
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(initial)
            self.algorithm = plan.algorithm.make().to(device)
        if self._peers.size > 1:
            for own, part in zip(plan.algorithm.each, self.algorithm.each, strict=True):
                _check_shared(part, own.name)
        launch = plan.launch[device.type]
        self.background = Background(self.algorithm.each if launch == "background" else ())
        for part in self.algorithm.each if launch in ("graphs", "torch") else ():
            accelerate(part, device, compiling=launch == "torch")
        self._generator = torch.Generator().manual_seed(shuffling)
        self.version, self.env_steps = (start.version, start.env_steps) if start else (0, 0)
        self.buffer = plan.buffer.open(device, self.version, start.replay if start else {}, self._peers.rank)
        for_workers = self.buffer.for_workers({name: name for name in distinct_state(self.algorithm)})
        self._state = PackedState(self.algorithm, first=set(for_workers.values()))
        if start:
            arrays = {name: array for name, array in start.learner.items() if not name.startswith(LEAGUE)}
            arrays |= {POLICY_PREFIX + name: array for name, array in start.policy.items()}
            self._generator.set_state(torch.tensor(arrays.pop(RANDOM_STATE)))
            if found := misfits(self._state.live(), arrays):
                raise InputError(f"cannot resume, because the networks have changed since the checkpoint: {found}.")
            self._load(arrays)
        self.curriculum = Curriculum(plan.curriculum, start.stage if start else None)
        self.pool = plan.make_pool(start.learner if start else {})
        self.logs: Worker | None = None
        self._rejected, self._earlier_progress, self._easing_from, self._has_learned = 0, progress, 0.0, False
        self._commit()

    def inherit(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Start from another run's policy, and from each of its other networks that fits whole."""
        for child, module in self.algorithm.named_children():
            ours = {name: tensor for name, tensor in self._state.live().items() if name.startswith(f"{child}.")}
            theirs = {name: array for name, array in arrays.items() if name.startswith(f"{child}.")}
            optimises = any(isinstance(it, Optimiser) for it in module.modules())
            afresh = optimises or isinstance(module, Novelty | Teaching | Multipliers)
            if module is self.algorithm.policy or not (afresh or misfits(ours, theirs)):
                self._load(theirs)
        self.algorithm.move_targets(1.0)
        self.pool = self._plan.make_pool({})  # its first snapshot is of the inherited weights
        self._commit()

    def update(self, own: Sequence[Fragment], other_progress: float) -> Update:
        """Learn from what the buffer gave. Schedules follow whichever budget is furthest along: steps, or another."""
        fragments = [
            fragment for theirs in self._peers.gather([it._replace(payload=None) for it in own]) for fragment in theirs
        ]
        steps, env_steps = self._plan.steps, self.env_steps + sum(fragment.env_steps for fragment in fragments)
        progress = self._eased(min(1.0, max(other_progress, self.env_steps / steps if steps else 0.0)))
        episodes = join_episodes(self._plan.algorithm.spec, [fragment.episodes for fragment in fragments])
        self.algorithm.reach(progress)
        prices = self.algorithm.multipliers.see(episodes, progress) if self.algorithm.multipliers else {}
        with flushing_denormals():
            logged, counted, stepped = self.buffer.learn(self.algorithm, own, env_steps, progress, self._generator)
        if (teaching := self.algorithm.teaching) and self.is_taught:
            if self.logs:
                logged[IMITATION] = self._follow_logs(LOGGED_STEPS)
            elif IMITATION in logged:
                teaching.see(logged[IMITATION])
        metrics, vector = self._accept(logged | prices | self.algorithm.noted)
        lags = [self.version - fragment.version for fragment in fragments]
        self.version, self.env_steps = self.version + 1, env_steps
        self.curriculum.see(fragments, env_steps)
        self.pool.see(fragments)
        self._commit(vector)
        learned = stepped and metrics is not None
        self._has_learned |= learned
        metrics = None if metrics is None else metrics | counted
        stages = min(fragment.stage for fragment in fragments), self.curriculum.stage
        return Update(self.version, self.env_steps, metrics, lags, episodes, learned, progress, *stages)

    @property
    def is_taught(self) -> bool:
        return self.algorithm.teaching is not None and bool(self.algorithm.teaching.weight > 0)

    def start_from(self, logs: Worker) -> None:
        """An algorithm that learns in the env first learns to act as the logs do, and keeps to them for a while."""
        self.logs = logs
        if not self.version:
            self._follow_logs(FIRST_LOGGED_STEPS, observe=True)
            self.algorithm.move_targets(1.0)
            self._commit()

    def _follow_logs(self, steps: int, observe: bool = False) -> Tensor:
        policy, teaching = self.algorithm.policy, self.algorithm.teaching
        assert self.logs and teaching
        for _ in range(steps):
            if any(it.memory_size for it in self._plan.buffer.shape.layouts):
                self.logs.load(self.version, {name: it.cpu().numpy() for name, it in distinct_state(policy).items()})
            arrays = to_the_end(self.logs.rolling_out(self.logs.prepare(LOGGED_ENVS)))
            batch = map_arrays(lambda it: torch.from_numpy(it).to(teaching.weight.device), arrays)
            if observe:
                policy.observe(batch.steps)
            teaching.see(loss := teaching.follow(policy, batch))
        return loss

    def weights(self) -> dict[str, np.ndarray]:
        """What workers hold."""
        return self.buffer.for_workers(self._state.arrays(self.committed.vector, only_first=True))

    def snapshot(self, committed: Committed | None = None) -> Snapshot:
        """Of the latest state that was committed, or of an earlier one."""
        vector, random_state, version, env_steps, stage, league = committed or self.committed
        arrays = self._state.arrays(vector)
        rest = {name: array for name, array in arrays.items() if not name.startswith(POLICY_PREFIX)}
        rest |= league | {RANDOM_STATE: random_state.numpy()}
        return Snapshot(policy_share(arrays), rest, version, env_steps, stage=stage)

    def _eased(self, progress: float) -> float:
        """A larger budget would put a learning rate that had fallen to zero back near its first value at a stroke."""
        goal = max(progress, min(self._earlier_progress, 1 - self.algorithm.regained_lr))
        if goal >= self._earlier_progress:
            return goal
        if not self._has_learned:
            self._easing_from = progress
        eased = min(1.0, (progress - self._easing_from) / (EASING_SHARE * (1 - self._easing_from)))
        return self._earlier_progress + eased * (goal - self._earlier_progress)

    def _load(self, arrays: Mapping[str, np.ndarray]) -> None:
        live = self._state.live()
        for name, array in arrays.items():
            live[name].detach().copy_(torch.tensor(array))
        self.algorithm.restored()

    def _accept(self, logged: dict[str, Tensor]) -> tuple[dict[str, float] | None, Tensor]:
        """The update's metrics, and the new state. If either is not finite, the update is undone instead."""
        vector = self._state.pack()
        scalars = torch.stack([*logged.values(), *self._state.largest(vector)])
        values = across.mean(scalars).tolist()  # the one wait for a GPU
        if all(map(math.isfinite, values)):
            self._rejected = 0
            if self._peers.agree(vector):
                self._state.unpack(vector)
            return dict(zip(logged, values, strict=False)), vector
        self._state.unpack(self.committed.vector)
        self.algorithm.restored()
        self._rejected += 1
        if self._rejected >= MAX_REJECTED_IN_A_ROW:
            raise RunError(
                f"{self._rejected} updates in a row gave NaN or an infinity, and none was applied. "
                "Lower the learning rates, or scale down the env's rewards and observations."
            )
        return None, self.committed.vector

    def _commit(self, vector: Tensor | None = None) -> None:
        """By default, the state as it stands."""
        vector = self._state.pack() if vector is None else vector
        self.pool.advance(self.version, lambda: policy_share(self._state.arrays(vector, only_first=True)))
        random_state, league = self._generator.get_state(), self.pool.arrays()
        self.committed = Committed(vector, random_state, self.version, self.env_steps, self.curriculum.stage, league)


def _check_shared(algorithm: nn.Module, name: str) -> None:
    """Only `Optimiser` averages gradients. With another, each learner would go its own way."""
    if not any(isinstance(it, Optimiser) for it in algorithm.modules()):
        raise InputError(f"{name} can have several learners only if it takes its steps with marl_ray.Optimiser.")
