"""The recipe: how the batch, its reuse and the learning rates follow the workers that run.

A learner keeps up with some number of workers, which depends on the cost of a step and on its own hardware. Each
doubling beyond that doubles the batch and halves its reuse, and the learning rates rise with the square root of what a
gradient step sees. Workers are declined once the batch is the widest, or the widest that the budget has room for.

Which side is slower is judged from the fixed figures below and never from this machine, so a recipe repeats anywhere.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.defaults import BATCH_STEPS, FEWEST_ENVS
from marl_ray.buffers.queue import divisible
from marl_ray.config.layers import merge
from marl_ray.config.schema import Config, StepCost
from marl_ray.data.spec import Spec
from marl_ray.data.traits import Task
from marl_ray.data.trajectory import row_bytes
from marl_ray.support.settings import Settings
from marl_ray.support.values import Section, Values

FEW_WORKERS = 4  # the algorithms' defaults suit this many, whatever a step costs


class Hardware(NamedTuple):
    workers: int  # that have room, or will have once the cluster has grown
    gpu: bool = False  # whether each learner gets one


@dataclass(frozen=True)
class Scale:
    """What the recipe made of the requested workers."""

    said: str  # the recipe, in a line
    most_workers: int | None  # more would have nothing to do, or only wait for the learner
    why_no_more: str
    learner_limits: bool  # whether the learner is expected to be the slower side
    relief: str  # what would help if it is
    relief_on_gpu: str


class CostClass(NamedTuple):
    below: float  # seconds for one env's step
    typical: float
    kept_up_with: int  # workers, by one learner on a CPU with the defaults
    most_workers: float  # by the same, with the widest batch


COSTS: dict[StepCost, CostClass] = {
    "compiled": CostClass(50e-6, 2e-6, FEW_WORKERS, FEW_WORKERS),
    "quick": CostClass(2e-3, 0.5e-3, FEW_WORKERS, 64),
    "moderate": CostClass(10e-3, 4e-3, 16, 256),
    "slow": CostClass(math.inf, 25e-3, 32, math.inf),  # with more, each would send under 32 steps at a time
}
DEAR = ("moderate", "slow")  # steps that cost far more than learning from them does
DEAR_UPDATES, FEWEST_DEAR_ROWS = 200, 128
DEAR_REUSE = 2  # traffic signals learn clearly more with it, most tasks as much, and pursuit less
# What the learner spends on one core, in seconds: for a fragment, for a gradient step, and for each row in that step.
FRAGMENT_SECONDS, GRADIENT_STEP_SECONDS, ROW_SECONDS = 1e-3, 5e-3, 8e-6
# An estimate of how many times the workers a GPU takes with a Python env. With a compiled one, messages are the limit.
GPU_GAIN = 2
GPU_STEPS_PER_SECOND = 400_000  # from a few workers with a compiled env and the default batch
# Steps teach less in fewer updates, however often each is used. So a GPU widens a batch only while this many are left.
FEWEST_GPU_UPDATES = 4000
MOST_GROWTH, MOST_BATCH_ROWS, MOST_SAMPLE_GROWTH = 16, 16_384, 4
FEWEST_UPDATES, SMALL_BUDGET_ENVS = 20, 16
FEWEST_WIDE_UPDATES, SPARE_WORKERS = 100, 4  # the second is a factor: up to it, more workers still help a little
HEAVY_ENVS, LONGEST_HEAVY_BATCH = 8, 128
DEFAULT_BATCH_BYTES = 128 * 2**20
SHARED_BATCH_BYTES = 2**30  # a default batch may grow to this, to give each worker an env


def classify(seconds: float, spec: Spec) -> StepCost:
    """The class of a step that takes this long. Only a batched env without images can be `compiled`."""
    return next(name for name, it in COSTS.items() if seconds < it.below and (spec.batched or name != "compiled"))


def follows_step_cost(config: Config, workers: int) -> bool:
    return workers > FEW_WORKERS and config.rollouts != "learner"


class Recipe:
    """How one kind of algorithm's settings scale."""

    shown: tuple[str, ...]  # the algorithm's settings that it may change, beside the learning rates
    reused: tuple[str, ...] = ()  # those that say how often a step is learned from
    relief: str
    relief_on_gpu: str
    most_gpu_envs = 4096
    learns = True  # whether the learner takes the gradients

    def __init__(
        self,
        config: Config,
        algorithm: type[Algorithm],
        base: Values,
        typed: Settings,
        spec: Task,
        hardware: Hardware,
    ) -> None:
        self._config, self._algorithm, self._spec, self._hardware = config, algorithm, spec, hardware
        self._steps = spec.budget or math.inf
        self._chosen = {
            "batch": config.batch.model_dump(exclude_none=True),
            "algorithm": typed.model_dump(mode="json", exclude_unset=True),
        }
        self._base = merge(merge({"algorithm": typed.model_dump(mode="json")}, base), self._chosen)
        self._row_bytes, batch = row_bytes(spec), self._base["batch"]
        self._least_length = batch["length"]  # which memory or a late reward may need
        if config.copy_cost == "heavy" and config.batch.envs is None:
            batch |= self._with_few_envs(batch) | self._chosen["batch"]
        while config.batch.envs is None and batch["envs"] > FEWEST_ENVS and not self._fits(batch, DEFAULT_BATCH_BYTES):
            batch["envs"] //= 2
        if config.batch.envs is None:
            batch["envs"] = self._usable_envs(batch)
        if config.step_cost in DEAR:
            self._base = self._changed(self._for_dear_steps())
        self._cost, self._compiled = COSTS[config.step_cost or "slow"], config.step_cost == "compiled"
        self._gain = config.learners * (GPU_GAIN if hardware.gpu and not self._compiled else 1)

    def work_out(self) -> tuple[Values, Scale]:
        config, (workers, gpu), sections = self._config, self._hardware, self._base
        most, why = self._cost.most_workers * self._gain, self._waiting
        if config.rollouts == "learner":  # an update takes as long with any width, so no budget of time limits it
            sections = self._changed(self._on_gpu(self._gpu_growth(math.inf, self._steps)) if gpu else {})
        elif self._compiled and self.learns and gpu:
            wanted, steps = workers / FEW_WORKERS, min(self._steps, GPU_STEPS_PER_SECOND * (config.seconds or math.inf))
            sections = self._changed(self._on_gpu(growth := self._gpu_growth(wanted, steps)))
            why = self._over_budget if growth < self._gpu_growth(wanted, math.inf) else why
        elif follows_step_cost(config, workers):
            growth = self._growth(running := int(min(workers, most)))
            sections = self._with_rates(self._changed(self._grown(growth, running)), growth)
        sections = merge(self._finish(sections), self._chosen)
        if (by_budget := self._most_for_budget()) < most:
            most, why = by_budget, self._over_budget
        limit = self._limit(sections, most, why)
        learner_limits = self.learns and (
            self._spec.native or not self._keeps_up(sections, min(workers, limit[0] or workers))
        )
        if self.learns and config.has_workers:
            running = min(workers, limit[0] or workers)
            batch = {"envs": divisible(sections["batch"]["envs"], running, config.learners)}
            sections = merge(sections, {"batch": batch})
        return sections, Scale(self._say(sections), *limit, learner_limits, self.relief, self.relief_on_gpu)

    def _for_dear_steps(self) -> Values:
        """Many updates from few steps: a batch that the budget holds often, and more use of it."""
        config, batch, workers = self._config, dict(self._base["batch"]), min(self._hardware.workers, FEW_WORKERS)
        in_time = (config.seconds or math.inf) * workers / COSTS[config.step_cost or "slow"].typical
        rows = max(FEWEST_DEAR_ROWS, (self._steps if self._steps < math.inf else in_time) / DEAR_UPDATES)
        fewest_envs = max(self._base["algorithm"].get("minibatches", 1) * config.learners, HEAVY_ENVS)
        while batch["envs"] * batch["length"] >= 2 * rows and batch["envs"] >= 2 * fewest_envs:
            batch["envs"] //= 2
        while batch["envs"] * batch["length"] >= 2 * rows and batch["length"] >= 2 * self._least_length:
            batch["length"] //= 2
        reuse = {it: DEAR_REUSE * self._base["algorithm"][it] for it in self.reused if it in self._base["algorithm"]}
        return {"batch": batch, "algorithm": reuse}

    def _changed(self, changes: Values) -> Values:
        return merge(merge(self._base, changes), self._chosen)

    def _growth(self, workers: float) -> int:
        """The power of two by which the workers outrun the learner, as far as the budget has room for it."""
        growth = 1
        while workers > growth * self._cost.kept_up_with * self._gain and 2 * growth <= self._room_to_grow:
            growth *= 2
        return growth

    @property
    def _room_to_grow(self) -> float:
        return min(MOST_GROWTH, self._steps / (FEWEST_WIDE_UPDATES * BATCH_STEPS))

    def _most_for_budget(self) -> float:
        if self._chosen["batch"] or self._compiled or self._room_to_grow >= MOST_GROWTH:
            return math.inf
        return SPARE_WORKERS * self._growth(math.inf) * self._cost.kept_up_with * self._gain

    def _gpu_growth(self, most: float, steps: float) -> int:
        """How many times wider the batch is on a GPU, where a step of many copies takes as long as one of few."""
        batch, growth = self._base["batch"], 1
        while (
            "envs" not in self._chosen["batch"] and growth < most and batch["envs"] * 2 * growth <= self.most_gpu_envs
        ):
            wider = batch | {"envs": batch["envs"] * 2 * growth}
            if steps < FEWEST_GPU_UPDATES * batch_rows({"batch": wider}) or not self._fits(wider, SHARED_BATCH_BYTES):
                break
            growth *= 2
        return growth

    def _on_gpu(self, growth: int) -> Values:
        """What changes as a GPU widens the batch. The envs are then the slower side, so rows are used more."""
        raise NotImplementedError

    def _grown(self, growth: int, workers: int) -> Values:
        raise NotImplementedError

    def _step_rows(self, sections: Values) -> float:
        """The rows behind one gradient step."""
        raise NotImplementedError

    def _reuse(self, sections: Values) -> float:
        """How many times each row is learned from."""
        raise NotImplementedError

    def _finish(self, sections: Values) -> Values:
        return sections

    def _usable_envs(self, batch: Mapping[str, int]) -> int:
        return batch["envs"]

    def _with_few_envs(self, batch: Mapping[str, int]) -> dict[str, int]:
        """As many rows from fewer envs, as far as the budget has room for them."""
        envs = min(batch["envs"], self._few_envs)
        rows = min(batch["envs"] * batch["length"], self._steps / FEWEST_UPDATES)
        return {"envs": envs, "length": max(batch["length"], min(int(rows / envs), LONGEST_HEAVY_BATCH))}

    @property
    def _few_envs(self) -> int:
        return max(HEAVY_ENVS, self._hardware.workers)

    def _fits(self, batch: Mapping[str, int], most_bytes: int) -> bool:
        return batch["envs"] * (batch["length"] + 1) * self._row_bytes <= most_bytes

    def _keeps_up(self, sections: Values, workers: int) -> bool:
        """Whether one core is done with a batch before the workers have collected the next."""
        rows = batch_rows(sections)
        each_row = ROW_SECONDS + GRADIENT_STEP_SECONDS / self._step_rows(sections)
        learning = workers * FRAGMENT_SECONDS + rows * self._reuse(sections) * each_row
        return learning <= rows * self._cost.typical / workers

    def _limit(self, sections: Values, most: float, why: str) -> tuple[int | None, str]:
        """A batch that the user has made larger than any default has room for more."""
        envs = sections["batch"]["envs"]
        most *= max(1, batch_rows(sections) // (MOST_BATCH_ROWS * self._gain))
        return (int(most), why) if most <= envs else (envs, f"one for each of the {envs} envs in a batch (batch.envs)")

    @property
    def _waiting(self) -> str:
        learners = "the learner" if self._config.learners == 1 else f"{self._config.learners} learners"
        where = "on a GPU" if self._hardware.gpu else "on a CPU"
        return f"with {self._config.step_cost} steps (step_cost), more would only wait for {learners} {where}"

    @property
    def _over_budget(self) -> str:
        budget = f"{self._config.steps:,} steps" if self._config.steps == self._steps else "the budget"
        return f"more would need a batch that is too large for {budget}"

    def _wider(self, growth: int, workers: int, most_rows: float = MOST_BATCH_ROWS) -> dict[str, int]:
        """The default batch times `growth`, as far as it fits, and with an env for each worker."""
        batch = dict(self._base["batch"])
        for _ in range(growth.bit_length() - 1):
            name = "length" if self._config.copy_cost == "heavy" and "length" not in self._chosen["batch"] else "envs"
            wider = batch | {name: 2 * batch[name]}
            if batch_rows({"batch": wider}) <= most_rows and self._fits(wider, DEFAULT_BATCH_BYTES):
                batch = wider
        room = SHARED_BATCH_BYTES // ((batch["length"] + 1) * self._row_bytes)
        return batch | {"envs": max(batch["envs"], min(workers, room, self._most_for_budget()))}

    def _with_rates(self, sections: Values, most_growth: int) -> Values:
        growth = math.sqrt(min(most_growth, self._step_rows(sections) / self._step_rows(self._base)))
        values = sections["algorithm"]
        rates = {name: min(1.0, float(f"{values[name] * growth:.3g}")) for name in self._algorithm.learning_rates}
        return merge(sections, {"algorithm": rates}) if growth > 1 else sections

    def _say(self, sections: Values) -> str:
        config, values, (workers, gpu) = self._config, sections["algorithm"], self._hardware
        names = [name for name in (*self.shown, *self._algorithm.learning_rates) if values.get(name)]
        if all(name in config.algorithm for name in names) and len(self._chosen["batch"]) == 2:
            source = "as set or saved"
        elif config.rollouts == "learner":
            source = f"for envs on the learner's {'GPU' if gpu else 'CPU'}"
        elif follows_step_cost(config, workers):
            source = f"for {config.step_cost} steps and room for {workers} workers"
        else:
            source = f"for up to {FEW_WORKERS} workers"
        return f"{source}: {', '.join(f'{name} {values[name]:g}' for name in names)}".removesuffix(": ")


def batch_rows(sections: Section) -> int:
    return sections["batch"]["envs"] * sections["batch"]["length"]
