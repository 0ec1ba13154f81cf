"""The recipe: how the batch, its reuse and the learning rates follow the requested workers and the cost of a step.

While collecting a batch takes longer than learning from it, the algorithm's defaults stay, and the batch is only split
among more workers. Once the learner would be the slower side, reuse is cut first. Then the batch is widened, and the
learning rates rise with the square root of what a gradient step sees. Beyond the widest batch, more workers are
declined.

Which side is slower is judged from the fixed figures below and never from this machine, so a recipe repeats anywhere.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.defaults import Sections, self_play_defaults, usual_batch
from marl_ray.config.layers import merge
from marl_ray.config.plan import Scale
from marl_ray.config.schema import Config, StepCost
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import row_bytes
from marl_ray.support.settings import Settings

FEW_WORKERS = 4  # the algorithms' defaults suit this many, whatever a step costs


class CostClass(NamedTuple):
    below: float  # seconds for one env's step, with acting
    typical: float
    most_workers: float  # that the widest default batch can keep busy


COSTS: dict[StepCost, CostClass] = {
    "compiled": CostClass(50e-6, 2e-6, FEW_WORKERS),
    "quick": CostClass(2e-3, 0.5e-3, 64),
    "moderate": CostClass(10e-3, 4e-3, 256),
    "slow": CostClass(math.inf, 25e-3, math.inf),
}
# What the learner spends on one core, in seconds: for a part, for a gradient step, and for each row in that step.
PART_SECONDS, GRADIENT_STEP_SECONDS, ROW_SECONDS = 1e-3, 5e-3, 8e-6
MOST_BATCH_ROWS, LONGEST_BATCH, MOST_SAMPLE_GROWTH = 16_384, 32, 4
LEAST_EPOCHS, LEAST_REPLAY_RATIO, FEWEST_ENVS = 1, 2.0, 4
FEWEST_UPDATES, SMALL_BUDGET_ENVS = 20, 16
HEAVY_ENVS, LONGEST_HEAVY_BATCH = 8, 128
FEWEST_GPU_UPDATES, GPU_EPOCHS, GPU_REPLAY_RATIO = 100, 2, 8.0
PATIENT_SECONDS = 8.0  # for one batch
PROXIMAL_DECAY = 0.889  # the average is 8 gradient steps old, as in Hilton et al. (2022)
DEFAULT_BATCH_BYTES = 128 * 2**20
SHARED_BATCH_BYTES = 2**30  # a default batch may grow to this, to give each worker an env


def classify(seconds: float, spec: Spec) -> StepCost:
    """The class of a step that takes this long. Only a batched env without images can be `compiled`."""
    return next(name for name, it in COSTS.items() if seconds < it.below and (spec.batched or name != "compiled"))


def advise_batch(seconds: float, workers: int) -> tuple[dict[str, int], dict[str, int]]:
    """The usual batch of a Python env, and one that is not waited for long, where steps come `seconds` apart."""
    usual = usual_batch(recurrent=False)
    envs = usual["envs"]
    while envs * usual["length"] * seconds > PATIENT_SECONDS and envs // 2 >= max(FEWEST_ENVS, workers):
        envs //= 2
    return usual, usual | {"envs": envs}


def with_time_limit(spec: Spec, config: Config) -> Spec:
    """`max_episode_steps` is part of the task. In a turn-based game it counts moves, which tell less."""
    limit = config.max_episode_steps
    return replace(spec, horizon=min(limit, spec.horizon or limit)) if limit and not spec.turn_based else spec


def with_model_defaults(config: Config, defaults: Mapping[str, Any]) -> Config:
    unset = {name: value for name, value in defaults.items() if name not in config.model.model_fields_set}
    return config.model_copy(update={"model": config.model.model_copy(update=unset)}) if unset else config


def follows_step_cost(config: Config) -> bool:
    return (config.workers or 0) > FEW_WORKERS and config.rollouts != "learner"


class _Family:
    """How one feed's settings scale. Its `_candidates` come in the order in which they should be tried."""

    shown: tuple[str, ...]  # the algorithm's settings that it may change, beside the learning rates
    relief: str
    relief_on_gpu: str
    most_gpu_envs = 4096
    learns = True  # whether the learner takes the gradients

    def __init__(
        self, config: Config, algorithm: type[Algorithm], typed: Settings, unscaled: Sections, row_bytes: int
    ) -> None:
        self._config, self._algorithm = config, algorithm
        self._chosen = {
            "batch": config.batch.model_dump(exclude_none=True),
            "algorithm": typed.model_dump(mode="json", exclude_unset=True),
        }
        self._base = merge(merge({"algorithm": typed.model_dump(mode="json")}, unscaled), self._chosen)
        self._row_bytes, batch = row_bytes, self._base["batch"]
        if config.copy_cost == "heavy" and config.batch.envs is None:
            batch |= self._with_few_envs(batch) | self._chosen["batch"]
        while config.batch.envs is None and batch["envs"] > FEWEST_ENVS and not self._fits(batch, DEFAULT_BATCH_BYTES):
            batch["envs"] //= 2
        if config.batch.envs is None:
            batch["envs"] = self._usable_envs(batch)
        self._cost = COSTS[config.step_cost or "slow"]

    def work_out(self, spec: Spec, gpu: bool) -> tuple[Sections, Scale]:
        sections, workers = self._base, self._config.workers or 0
        if follows_step_cost(self._config):
            workers = int(min(workers, self._most_workers(self._base)))
            for candidate in self._candidates(workers):
                sections = merge(candidate, self._chosen)
                if self._keeps_up(sections, workers):
                    break
            sections = merge(self._with_rates(sections), self._chosen)
        scaled = sections != self._base
        sections = merge(self._finish(sections), self._chosen)
        if on_gpu := gpu and self._config.rollouts == "learner":
            sections = merge(sections, merge(self._on_gpu(self._gpu_growth()), self._chosen))
        learner_limits = self.learns and (spec.native or not self._keeps_up(sections, max(workers, 1)))
        said, limit = self._say(sections, on_gpu), self._limit(sections)
        return sections, Scale(said, scaled, *limit, learner_limits, self.relief, self.relief_on_gpu)

    def _gpu_growth(self) -> int:
        """How many times wider the batch is on a GPU, where a step of many copies takes as long as one of few."""
        batch, steps, growth = self._base["batch"], self._config.steps or math.inf, 1
        while "envs" not in self._chosen["batch"] and batch["envs"] * 2 * growth <= self.most_gpu_envs:
            wider = batch | {"envs": batch["envs"] * 2 * growth}
            if steps < FEWEST_GPU_UPDATES * _rows({"batch": wider}) or not self._fits(wider, SHARED_BATCH_BYTES):
                break
            growth *= 2
        return growth

    def _on_gpu(self, growth: int) -> Sections:
        """What changes where the envs too are on a GPU. They are then the slower side, so rows are used more."""
        raise NotImplementedError

    def _candidates(self, workers: int) -> Iterator[Sections]:
        raise NotImplementedError

    def _step_rows(self, sections: Sections) -> float:
        """The rows behind one gradient step."""
        raise NotImplementedError

    def _reuse(self, sections: Sections) -> float:
        """How many times each row is learned from."""
        raise NotImplementedError

    def _finish(self, sections: Sections) -> Sections:
        return sections

    def _usable_envs(self, batch: Mapping[str, int]) -> int:
        return batch["envs"]

    def _with_few_envs(self, batch: Mapping[str, int]) -> dict[str, int]:
        """As many rows from fewer envs."""
        envs = min(batch["envs"], self._few_envs)
        rows = batch["envs"] * batch["length"]
        return {"envs": envs, "length": max(batch["length"], min(rows // envs, LONGEST_HEAVY_BATCH))}

    @property
    def _few_envs(self) -> int:
        return max(HEAVY_ENVS, self._config.workers or 0)

    def _fits(self, batch: Mapping[str, int], most_bytes: int) -> bool:
        return batch["envs"] * (batch["length"] + 1) * self._row_bytes <= most_bytes

    def _keeps_up(self, sections: Sections, workers: int) -> bool:
        """Whether the learner is done with a batch before the workers have collected the next."""
        rows = _rows(sections)
        each_row = ROW_SECONDS + GRADIENT_STEP_SECONDS / self._step_rows(sections)
        learning = workers * PART_SECONDS + rows * self._reuse(sections) * each_row
        return learning <= rows * self._cost.typical / workers

    def _most_workers(self, sections: Sections) -> float:
        """A batch that the user has made larger than any default has room for more."""
        return self._cost.most_workers * max(1, _rows(sections) // MOST_BATCH_ROWS)

    def _limit(self, sections: Sections) -> tuple[int | None, str]:
        envs, most = sections["batch"]["envs"], self._most_workers(sections)
        if most <= envs:
            return int(most), self._declining
        return envs, f"one for each of the {envs} envs in a batch (batch.envs)"

    @property
    def _declining(self) -> str:
        return f"with {self._config.step_cost} steps (step_cost), more would only wait for the learner"

    def _batches(self, workers: int) -> Iterator[dict[str, int]]:
        """The default batch with an env for each worker, and then ever wider ones."""
        envs, length = self._base["batch"]["envs"], self._base["batch"]["length"]
        envs = max(envs, min(workers, SHARED_BATCH_BYTES // ((length + 1) * self._row_bytes)))
        yield {"envs": envs, "length": length}
        while 2 * envs * length <= MOST_BATCH_ROWS and self._config.step_cost != "compiled":
            if not self._fits({"envs": 2 * envs, "length": length}, DEFAULT_BATCH_BYTES):
                return
            # Longer first: each env that is added puts off the end of the first episodes.
            heavy = self._config.copy_cost == "heavy"
            if (heavy or 2 * length <= LONGEST_BATCH) and "length" not in self._chosen["batch"]:
                length *= 2
            elif heavy:
                return
            else:
                envs *= 2
            yield {"envs": envs, "length": length}

    def _with_rates(self, sections: Sections) -> Sections:
        growth = math.sqrt(self._step_rows(sections) / self._step_rows(self._base))
        values = sections["algorithm"]
        rates = {name: min(1.0, float(f"{values[name] * growth:.3g}")) for name in self._algorithm.learning_rates}
        return merge(sections, {"algorithm": rates}) if growth > 1 else sections

    def _say(self, sections: Sections, on_gpu: bool) -> str:
        config, values = self._config, sections["algorithm"]
        names = [name for name in (*self.shown, *self._algorithm.learning_rates) if values.get(name)]
        if all(name in config.algorithm for name in names) and len(self._chosen["batch"]) == 2:
            source = "as set or saved"
        elif config.rollouts == "learner":
            source = f"for envs on the learner's {'GPU' if on_gpu else 'CPU'}"
        elif follows_step_cost(config):
            source = f"for {config.workers} workers and {config.step_cost} steps"
        else:
            source = f"for up to {FEW_WORKERS} workers (a larger --workers scales it)"
        return f"{source}: {', '.join(f'{name} {values[name]:g}' for name in names)}".removesuffix(": ")


class _Queue(_Family):
    shown = ("epochs", "proximal_decay")
    relief = "use a GPU, more learner_threads if cores are idle, or fewer algorithm.epochs"
    relief_on_gpu = "raise batch.envs, or lower algorithm.epochs or algorithm.minibatches"

    def _usable_envs(self, batch: Mapping[str, int]) -> int:
        """Fewer where the budget would leave few updates, but one for each minibatch of each learner."""
        envs, steps = batch["envs"], self._config.steps or math.inf
        while envs > SMALL_BUDGET_ENVS and steps < FEWEST_UPDATES * envs * batch["length"]:
            envs //= 2
        return max(envs, self._base["algorithm"].get("minibatches", 1) * self._config.learners)

    def _on_gpu(self, growth: int) -> Sections:
        values = self._base["algorithm"]
        reuse = {"epochs": GPU_EPOCHS, "minibatches": values.get("minibatches", 1) * math.isqrt(growth)}
        known = {name: it for name, it in reuse.items() if name in values and growth > 1}
        return {"batch": {"envs": self._base["batch"]["envs"] * growth}, "algorithm": known}

    def _candidates(self, workers: int) -> Iterator[Sections]:
        first, *wider = self._batches(workers)
        yield (sections := merge(self._base, {"batch": first}))
        while (epochs := sections["algorithm"].get("epochs", 1)) > LEAST_EPOCHS:
            yield (sections := merge(sections, {"algorithm": {"epochs": epochs // 2}}))
        for batch in wider:
            yield merge(sections, {"batch": batch})

    def _finish(self, sections: Sections) -> Sections:
        """The decoupled loss pays where the weights move far between acting and learning, and rows are used once."""
        far = _rows(sections) >= 2 * _rows(self._base) or (self._config.max_lag or 0) > 1
        if far and self._reuse(sections) == LEAST_EPOCHS and "proximal_decay" in sections["algorithm"]:
            return merge(sections, {"algorithm": {"proximal_decay": PROXIMAL_DECAY}})
        return sections

    def _step_rows(self, sections: Sections) -> float:
        return _rows(sections) / sections["algorithm"].get("minibatches", 1)

    def _reuse(self, sections: Sections) -> float:
        return sections["algorithm"].get("epochs", 1)


class _Replay(_Family):
    shown = ("replay_ratio", "sample_size")
    relief = "use a GPU, more learner_threads if cores are idle, or a lower algorithm.replay_ratio"
    relief_on_gpu = "raise algorithm.sample_size, or lower algorithm.replay_ratio"
    most_gpu_envs = 1024

    def _on_gpu(self, growth: int) -> Sections:
        values, batch = self._base["algorithm"], self._base["batch"]
        changes = {"sample_size": values["sample_size"] * math.isqrt(growth)}
        if growth > 1:
            changes["replay_ratio"] = max(values["replay_ratio"], GPU_REPLAY_RATIO)
        while growth > 1 and _rows(self._base) * growth > (values["replay_size"] or math.inf):
            growth //= 2
        return {"batch": {"envs": batch["envs"] * growth}, "algorithm": changes}

    def _with_few_envs(self, batch: Mapping[str, int]) -> dict[str, int]:
        """Samples come from the replay, so a batch may simply be smaller."""
        return {"envs": min(batch["envs"], self._few_envs)}

    def _candidates(self, workers: int) -> Iterator[Sections]:
        first, *wider = self._batches(workers)
        yield (sections := merge(self._base, {"batch": first}))
        while (ratio := sections["algorithm"]["replay_ratio"]) > LEAST_REPLAY_RATIO:
            yield (sections := merge(sections, {"algorithm": {"replay_ratio": max(ratio / 2, LEAST_REPLAY_RATIO)}}))
        for doublings, batch in enumerate(wider, 1):
            if _rows({"batch": batch}) > (sections["algorithm"]["replay_size"] or math.inf):
                return
            sections = merge(sections, {"batch": batch})
            wanted = self._step_rows(self._base) * min(2**doublings, MOST_SAMPLE_GROWTH)
            size = round(sections["algorithm"]["sample_size"] * wanted / self._step_rows(sections))
            yield (sections := merge(sections, {"algorithm": {"sample_size": size}}))

    def _step_rows(self, sections: Sections) -> float:
        values = sections["algorithm"]
        return values["sample_size"] * (values["sample_length"] or sections["batch"]["length"])

    def _reuse(self, sections: Sections) -> float:
        return sections["algorithm"]["replay_ratio"]


class _Gradients(_Family):
    """An update's batch is that of the gradients that it averages. Splitting it among workers holds their age down."""

    shown = ("average",)
    relief = relief_on_gpu = "raise batch.envs or algorithm.average"
    learns = False

    @property
    def _few_envs(self) -> int:
        return 2  # for each worker

    def _candidates(self, workers: int) -> Iterator[Sections]:
        if "average" not in self._base["algorithm"] or "average" in self._chosen["algorithm"]:
            return
        whole = self._base["batch"]["envs"]
        average = 1 if "envs" in self._chosen["batch"] else max(1, min(workers // FEW_WORKERS, whole // FEWEST_ENVS))
        envs = whole // average
        while average <= workers // 2:
            yield merge(self._base, {"batch": {"envs": envs}, "algorithm": {"average": average}})
            if envs < whole:
                envs = min(2 * envs, whole)
            else:
                average *= 2

    def _step_rows(self, sections: Sections) -> float:
        return _rows(sections) * sections["algorithm"].get("average", 1)

    def _gradient_seconds(self, sections: Sections) -> float:
        return _rows(sections) * (self._cost.typical + ROW_SECONDS) + GRADIENT_STEP_SECONDS

    def _keeps_up(self, sections: Sections, workers: int) -> bool:
        each = PART_SECONDS + GRADIENT_STEP_SECONDS / sections["algorithm"].get("average", 1)
        return workers * each <= self._gradient_seconds(sections)

    def _most_workers(self, sections: Sections) -> float:
        """Beyond these, the learner could not even receive their gradients."""
        return math.inf if self._cost.most_workers == math.inf else self._gradient_seconds(sections) // PART_SECONDS

    def _limit(self, sections: Sections) -> tuple[int | None, str]:
        most = self._most_workers(sections)
        return (None, "") if most == math.inf else (int(most), self._declining)


def _rows(sections: Mapping[str, Any]) -> int:
    return sections["batch"]["envs"] * sections["batch"]["length"]


def work_out(
    config: Config, algorithm: type[Algorithm], spec: Spec, remembers: bool, gpu: bool = False
) -> tuple[Sections, Scale]:
    """The `batch` and `algorithm` sections in full. What the user has set of them stays."""
    typed = algorithm.settings_type.parse(config.algorithm, "algorithm.")
    family = {"queue": _Queue, "replay": _Replay, "gradients": _Gradients}[algorithm.feed]
    unscaled = algorithm.defaults(replace(spec, budget=config.steps), remembers)
    if config.self_play and algorithm.self_play:
        unscaled = merge(unscaled, self_play_defaults(spec))
    return family(config, algorithm, typed, unscaled, row_bytes(spec)).work_out(spec, gpu)
