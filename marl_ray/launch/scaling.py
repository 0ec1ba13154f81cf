"""The recipe of each kind of algorithm."""

import math
from collections.abc import Mapping

from marl_ray.algorithms.defaults import FEWEST_ENVS
from marl_ray.config.layers import merge
from marl_ray.launch.recipe import (
    FEW_WORKERS,
    FEWEST_UPDATES,
    FRAGMENT_SECONDS,
    GRADIENT_STEP_SECONDS,
    MOST_BATCH_ROWS,
    MOST_SAMPLE_GROWTH,
    ROW_SECONDS,
    SMALL_BUDGET_ENVS,
    Recipe,
    batch_rows,
)
from marl_ray.support.values import Values

LEAST_EPOCHS, LEAST_REPLAY_RATIO = 1, 2.0
GPU_EPOCHS, GPU_REPLAY_RATIO = 2, 8.0
PROXIMAL_DECAY = 0.889  # the average is 8 gradient steps old, as in Hilton et al. (2022)


class BatchRecipe(Recipe):
    shown = ("epochs", "proximal_decay")
    reused = ("epochs",)
    relief = "use a GPU, more learner_threads if cores are idle, or fewer algorithm.epochs"
    relief_on_gpu = "raise batch.envs, or lower algorithm.epochs or algorithm.minibatches"

    def _usable_envs(self, batch: Mapping[str, int]) -> int:
        """Fewer where the budget would leave few updates, but one for each minibatch of each learner."""
        envs = batch["envs"]
        while envs > SMALL_BUDGET_ENVS and self._steps < FEWEST_UPDATES * envs * batch["length"]:
            envs //= 2
        return max(envs, self._base["algorithm"].get("minibatches", 1) * self._config.learners)

    def _on_gpu(self, growth: int) -> Values:
        values = self._base["algorithm"]
        reuse = {"epochs": GPU_EPOCHS, "minibatches": values.get("minibatches", 1) * math.isqrt(growth)}
        known = {name: it for name, it in reuse.items() if name in values and growth > 1}
        return {"batch": {"envs": self._base["batch"]["envs"] * growth}, "algorithm": known}

    def _grown(self, growth: int, workers: int) -> Values:
        values = self._base["algorithm"]
        fewer = {"epochs": max(LEAST_EPOCHS, -(-values["epochs"] // growth))} if "epochs" in values else {}
        return {"batch": self._wider(growth, workers), "algorithm": fewer}

    def _finish(self, sections: Values) -> Values:
        if usual := sections["algorithm"].get("minibatches"):  # a batch that the user gave may have few envs
            most = max(1, sections["batch"]["envs"] // self._config.learners)
            sections = merge(sections, {"algorithm": {"minibatches": min(usual, most)}})
        # The decoupled loss pays where the weights move far between acting and learning, and rows are used once.
        far = (self._config.max_lag or 0) > 1
        if far and self._reuse(sections) == LEAST_EPOCHS and "proximal_decay" in sections["algorithm"]:
            return merge(sections, {"algorithm": {"proximal_decay": PROXIMAL_DECAY}})
        return sections

    def _step_rows(self, sections: Values) -> float:
        return batch_rows(sections) / sections["algorithm"].get("minibatches", 1)

    def _reuse(self, sections: Values) -> float:
        return sections["algorithm"].get("epochs", 1)


class ReplayRecipe(Recipe):
    shown = ("replay_ratio", "sample_size")
    reused = ("replay_ratio",)
    relief = "use a GPU, more learner_threads if cores are idle, or a lower algorithm.replay_ratio"
    relief_on_gpu = "raise algorithm.sample_size, or lower algorithm.replay_ratio"
    most_gpu_envs = 1024

    def _on_gpu(self, growth: int) -> Values:
        values, batch = self._base["algorithm"], self._base["batch"]
        ratio = max(values["replay_ratio"], min(GPU_REPLAY_RATIO, values["replay_ratio"] * growth))
        changes = {"sample_size": values["sample_size"] * math.isqrt(growth), "replay_ratio": ratio}
        while growth > 1 and batch_rows(self._base) * growth > (values["replay_size"] or math.inf):
            growth //= 2
        return {"batch": {"envs": batch["envs"] * growth}, "algorithm": changes}

    def _with_few_envs(self, batch: Mapping[str, int]) -> dict[str, int]:
        """Samples come from the replay, so a batch may simply be smaller."""
        return {"envs": min(batch["envs"], self._few_envs)}

    def _grown(self, growth: int, workers: int) -> Values:
        values = self._base["algorithm"]
        batch = self._wider(growth, workers, min(MOST_BATCH_ROWS, values["replay_size"] or math.inf))
        longer = 1 if values["sample_length"] else batch["length"] / self._base["batch"]["length"]
        size = max(1, round(values["sample_size"] * min(growth, MOST_SAMPLE_GROWTH) / longer))
        ratio = max(values["replay_ratio"] / growth, min(values["replay_ratio"], LEAST_REPLAY_RATIO))
        return {"batch": batch, "algorithm": {"replay_ratio": ratio, "sample_size": size}}

    def _finish(self, sections: Values) -> Values:
        sized = sections["algorithm"]["replay_size"]
        return merge(sections, {"algorithm": {"replay_share": 1.0}}) if sized else sections

    def _step_rows(self, sections: Values) -> float:
        values = sections["algorithm"]
        return values["sample_size"] * (values["sample_length"] or sections["batch"]["length"])

    def _reuse(self, sections: Values) -> float:
        return sections["algorithm"]["replay_ratio"]


class GradientRecipe(Recipe):
    """An update's batch is that of the gradients that it averages. Splitting it among workers holds their age down."""

    shown = ("average",)
    relief = relief_on_gpu = "raise batch.envs or algorithm.average"
    learns = False

    @property
    def _few_envs(self) -> int:
        return 2  # for each worker

    def _growth(self, workers: float) -> int:
        return 1 if self._compiled else super()._growth(workers)

    def _grown(self, growth: int, workers: int) -> Values:
        if "average" not in self._base["algorithm"] or "average" in self._chosen["algorithm"]:
            return {}
        whole = self._base["batch"]["envs"]
        shares = min(self._hardware.workers // FEW_WORKERS // growth, whole // FEWEST_ENVS)
        shares = 1 if "envs" in self._chosen["batch"] else 2 ** (max(1, shares).bit_length() - 1)
        return {"batch": {"envs": whole // shares}, "algorithm": {"average": shares * growth}}

    def _step_rows(self, sections: Values) -> float:
        return batch_rows(sections) * sections["algorithm"].get("average", 1)

    def _limit(self, sections: Values, most: float, why: str) -> tuple[int | None, str]:
        """Beyond these, the learner could not even receive their gradients."""
        if self._cost.most_workers == math.inf:
            return None, ""
        seconds = batch_rows(sections) * (self._cost.typical + ROW_SECONDS) + GRADIENT_STEP_SECONDS
        return int(seconds // FRAGMENT_SECONDS), self._waiting
