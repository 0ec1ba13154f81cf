"""A sweep's definition, and the trials that follow from it."""

import math
import re
from collections.abc import Mapping
from functools import reduce
from itertools import product
from typing import Annotated, Any, Literal, NamedTuple

import numpy as np
from pydantic import Discriminator, Field, JsonValue, Tag

from marl_ray.algorithms.registry import parse_config
from marl_ray.config.layers import BUDGET, nested, overlay
from marl_ray.config.schema import Config
from marl_ray.launch.resuming import is_fixed
from marl_ray.support.errors import InputError
from marl_ray.support.settings import Count, Settings
from marl_ray.support.values import Section, Values

MAX_TRIALS = 10_000
Choices = Annotated[list[JsonValue], Field(min_length=1)]
Draw = Annotated[
    dict[Literal["uniform", "loguniform", "integer", "choice"], Choices], Field(min_length=1, max_length=1)
]


Grid = dict[str, Choices]
Grids = Annotated[
    Annotated[Grid, Tag("")] | Annotated[list[Grid], Field(min_length=1), Tag("list")],
    Discriminator(lambda it: "list" if isinstance(it, list) else ""),
]
Named = dict[Annotated[str, Field(min_length=1)], dict[str, JsonValue]]


class Trial(NamedTuple):
    settings: Values
    names: dict[str, str]  # of its task and its method, where the sweep names those
    leads: bool  # whether it is the first of those that differ only in their seed and their draws


class Sweep(Settings):
    settings: dict[str, JsonValue] = Field(default_factory=dict)
    """What all trials share, as in a train config."""
    tasks: Named = Field(default_factory=dict)
    """`NAME: settings`. Each is tried with each method, and has that name in a report."""
    methods: Named = Field(default_factory=dict)
    """The same, over those of the task."""
    grid: Grids = Field(default_factory=dict)
    """Every combination of these is tried, as `key.path: [values]`. A list of such grids is tried one by one."""
    random: dict[str, Draw] = Field(default_factory=dict)
    """Drawn for each sample, as `key.path: {uniform | loguniform | integer: [low, high]}` or `{choice: [values]}`."""
    samples: Count = 1
    """Random draws. Each is tried at every point of the grid."""
    seeds: Count = 1
    """Seeds for each point, counted up from the `seed` setting."""
    early_stop: bool = False
    """Stop the worse half of the trials at a quarter of their budget, and again at a half (ASHA)."""
    pbt: bool = False
    """Train the samples as one population, whose worst quarter copies its best after each eighth of the budget."""

    @property
    def first_seed(self) -> int:
        return Config.parse({"seed": self.settings.get("seed", 0)}).seed

    @property
    def grids(self) -> list[Grid]:
        return self.grid if isinstance(self.grid, list) else [self.grid]

    def within_ranges(self, point: Section) -> Values:
        """A point whose numbers have been scaled, held to the ranges that they were drawn from."""
        held = dict(point)
        for path, given in self.random.items():
            ((kind, values),) = given.items()
            if kind != "choice":
                value = np.clip(point[path], *np.array(values, float))
                held[path] = round(value) if kind == "integer" else float(f"{value:.4g}")
        return held

    def trials(self) -> dict[str, Trial]:
        """By the name of its folder. Seeds vary slowest, so a cut-off sweep is still level."""
        self._check()
        base = self.first_seed
        rng = np.random.default_rng(base)
        draws = [{path: draw(path, it, rng) for path, it in self.random.items()} for _ in range(self.samples)]
        points = [dict(zip(grid, values, strict=True)) for grid in self.grids for values in product(*grid.values())]
        cells = list(product(self.tasks or [""], self.methods or [""], points, enumerate(draws)))
        trials = {}
        for seed, (index, (task, method, point, (sample, drawn))) in product(
            range(base, base + self.seeds), enumerate(cells)
        ):
            below = reduce(overlay, [self.tasks.get(task, {}), self.methods.get(method, {})], self.settings)
            values, names = _at(below | {"seed": seed}, point | drawn), {"task": task, "method": method}
            words = [_short(name) for name in names.values() if name]
            words += [
                f"{path.rpartition('.')[2]}={_short(it)}" for path, it in (point | drawn).items() if path != "seed"
            ]
            name = f"{index:03d}{''.join(f'-{it}' for it in words)[:100]}-seed={parse_config(values).seed}"
            trials[name] = Trial(values, {kind: it for kind, it in names.items() if it}, seed == base and not sample)
        return trials

    def _check(self) -> None:
        in_grids = {path for grid in self.grids for path in grid}
        varied = [
            *in_grids,
            *self.random,
            *(path for it in (*self.tasks.values(), *self.methods.values()) for path in it),
        ]
        count = sum(math.prod(map(len, grid.values())) for grid in self.grids) * self.samples * self.seeds
        if (count := count * max(1, len(self.tasks)) * max(1, len(self.methods))) > MAX_TRIALS:
            raise InputError(f"the sweep has {count:,} trials, and the limit is {MAX_TRIALS:,}.")
        if twice := in_grids & self.random.keys():
            raise InputError(f"{min(twice)} is in both the grid and the random search. Keep one.")
        if any("seed" in it for it in (*self.tasks.values(), *self.methods.values())):
            raise InputError("tasks and methods all have the same seeds, so set seed under settings.")
        if ours := {"run_dir", "name", "resume", "address"} & {*varied, *self.settings}:
            raise InputError(f"a sweep sets {min(ours)} for its trials. Use --out, --resume and --address.")
        if "seed" in varied and self.seeds > 1:
            raise InputError("seed is searched over, so --seeds would repeat trials. Keep one.")
        if self.samples > 1 and not self.random:
            raise InputError("--samples counts random draws, but there is no --random setting to draw.")
        if self.early_stop and (len(self.tasks) > 1 or {"env", "score"} & set(varied)):
            raise InputError("early stopping compares scores, so it cannot go with a search over env or score.")
        if self.pbt:
            self._check_population()

    def _check_population(self) -> None:
        if self.samples < 2 or self.grid or self.tasks or self.methods or self.seeds > 1 or self.early_stop:
            raise InputError(
                "--pbt trains one population: give --random settings and --samples 2 or more, and no --grid, --seeds "
                "or --early-stop."
            )
        config = Config.parse(_at(self.settings, {path: 0 for path in self.random if ".algorithm." in path}))
        for path in self.random:
            if is_fixed(path, config) or path in BUDGET:
                raise InputError(f"--pbt cannot search over {path}, because that cannot change while a run goes on.")


def _at(values: Section, point: Section) -> Values:
    return reduce(overlay, (nested(path, value) for path, value in point.items()), dict(values))


def draw(path: str, given: Mapping[Any, list[Any]], rng: np.random.Generator) -> Any:
    ((kind, values),) = given.items()
    if kind == "choice":
        return values[rng.integers(len(values))]
    numbers = len(values) == 2 and all(isinstance(it, int | float) and math.isfinite(it) for it in values)
    if not numbers or values[0] > values[1] or (kind == "loguniform" and values[0] <= 0):
        raise InputError(
            f"{kind} for {path} needs a low and a high number{' above 0' * (kind == 'loguniform')}, not {values}."
        )
    if kind == "integer":
        return int(rng.integers(values[0], values[1], endpoint=True))
    return float(f"{math.exp(rng.uniform(*np.log(values))) if kind == 'loguniform' else rng.uniform(*values):.4g}")


def _short(value: object) -> str:
    return re.sub(r"[^A-Za-z0-9.+-]+", "_", str(value).rpartition("/")[2]).strip("_")[:30]
