"""Runs, read from their folders and sorted into tasks and methods by their settings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marl_ray.analysis.naming import name_runs
from marl_ray.config.groups import with_algorithms
from marl_ray.config.layers import flatten, merge, read_config
from marl_ray.data.episodes import excess
from marl_ray.runs.folder import (
    CONFIG,
    METRICS,
    NAMES,
    PROVENANCE,
    SAVED_EVALUATIONS,
    SUMMARY,
    DamagedFileError,
    code_hashes,
    read_record,
)
from marl_ray.support.errors import InputError
from marl_ray.support.values import Values

FEW_SEEDS = 5
READ = (CONFIG, METRICS, SUMMARY, SAVED_EVALUATIONS, PROVENANCE, NAMES)
KEYS = ("env_steps", "seconds", "score", "scheduled_steps")  # a curve's columns. The last is NaN if it has no schedule.
STEPS, SECONDS, SCORE, SCHEDULED = range(4)
NAMES_CODE = {"env": "env", "algo": "algo", "model": "model.custom"}


class Protocol(NamedTuple):
    measure: str = "final"  # of a run
    average: str = "iqm"  # over runs

    @property
    def trim(self) -> float:
        return 0.25 if self.average == "iqm" else 0.0

    @property
    def heading(self) -> str:
        return f"{'IQM' if self.trim else 'mean'} of {self.measure} scores" + " (optimistic)" * (self.measure == "max")


@dataclass
class Run:
    name: str
    settings: Values  # by dotted path
    status: str
    final_steps: int
    evaluations: np.ndarray  # [evaluations, KEYS], by their steps
    training: np.ndarray  # [lines, KEYS] the same for training episodes
    task: str = ""
    method: str = ""
    play: str = "greedy"  # in its last evaluation
    plays: dict[int, str] = field(default_factory=dict)  # by an evaluation's steps, if it chose for each
    stages_left: int = 0
    protocol: Protocol = field(default_factory=Protocol)
    measured: dict[str, float] = field(default_factory=dict)  # in its last evaluation: costs, limits and baselines

    @property
    def score(self) -> float:
        scores = self.evaluations[:, SCORE]
        return float({"final": scores[-1], "max": scores.max(), "average": scores.mean()}[self.protocol.measure])

    @property
    def costs(self) -> dict[str, float]:
        return {name.removeprefix("cost/"): it for name, it in self.measured.items() if name.startswith("cost/")}

    @property
    def broken_limits(self) -> dict[str, float]:
        limits = {name: self.measured[f"limit/{name}"] for name in self.costs}
        return {name: limit for name, limit in limits.items() if excess({name: limit}, self.measured)}

    @property
    def scored_steps(self) -> int:
        return int(self.evaluations[-1, STEPS])


@dataclass
class Comparison:
    runs: list[Run]
    warnings: list[str] = field(default_factory=list)

    def table(self) -> dict[str, dict[str, list[Run]]]:
        """Runs by task and method."""
        table: dict[str, dict[str, list[Run]]] = defaultdict(lambda: defaultdict(list))
        tasks, methods = self._in_order("task"), self.methods()
        for run in sorted(self.runs, key=lambda run: (tasks.index(run.task), methods.index(run.method))):
            table[run.task][run.method].append(run)
        return {task: dict(methods) for task, methods in table.items()}

    def methods(self) -> list[str]:
        return self._in_order("method")

    def _in_order(self, kind: str) -> list[str]:
        """Those that a sweep has named come as it has them, and the rest by the alphabet."""
        named = [getattr(run, kind) for run in self.runs if kind in run.settings]
        return list(dict.fromkeys([*named, *sorted(getattr(run, kind) for run in self.runs)]))


def gather(paths: Sequence[Path], protocol: Protocol, renamed: Mapping[str, str] | None = None) -> Comparison:
    comparison, folders = Comparison([]), dict[Path, Path]()
    for path in paths:
        found = (
            [path] if (path / "config.yaml").is_file() else sorted(it.parent for it in path.glob("**/metrics.jsonl"))
        )
        if not found and not (path.exists() and (path.parent / "sweep.yaml").exists()):  # as `sweep/*` brings along
            raise InputError(f"{path} is not a run folder, and holds none. `marl-ray list` shows your runs.")
        folders |= {folder.resolve(): folder for folder in found}
    names = Counter(folder.name for folder in folders)
    for whole, folder in folders.items():
        try:
            run = _read(folder, whole.name if names[whole.name] == 1 else str(folder), comparison.warnings)
        except (InputError, OSError) as error:
            comparison.warnings.append(f"{folder} is left out: {str(error).rstrip('.')}.")
            continue
        if len(run.evaluations):
            comparison.runs.append(replace(run, protocol=protocol))
        else:
            comparison.warnings.append(f"{run.name} has no evaluation, and is left out.")
    if not comparison.runs:
        unread = "".join(f" {it}" for it in comparison.warnings if " is left out: " in it)
        raise InputError(f"none of these runs has an evaluation.{unread or ' Train with evaluation.episodes above 0.'}")
    name_runs(comparison.runs, renamed or {})
    comparison.warnings += _code_changes(comparison.runs)
    for task, methods in comparison.table().items():
        comparison.warnings += [warning for item in methods.items() for warning in _doubts(task, *item)]
    return comparison


def _read(folder: Path, name: str, warnings: list[str]) -> Run:
    summary: Values = {}
    try:
        summary = read_record((folder / SUMMARY).read_bytes(), folder / SUMMARY) if (folder / SUMMARY).exists() else {}
    except DamagedFileError as error:
        warnings.append(f"{error}, so the run counts as unfinished.")
    settings = _settings(folder, summary.get("stage_env_kwargs"))
    if (file := folder.resolve().parent / NAMES).exists():
        settings |= read_record(file.read_bytes(), file).get(folder.resolve().name, {})
    lines, saved = _lines(folder / METRICS), _lines(folder / SAVED_EVALUATIONS)
    final_steps = summary.get("env_steps") or max((line["env_steps"] for line in lines + saved), default=0)
    evaluations = _rows(lines, "evaluation/")
    for steps, row in _rows([it for it in saved if it["env_steps"] <= final_steps], "").items():
        evaluations[steps] = [*row[:SCHEDULED], evaluations.get(steps, row)[SCHEDULED]]
    status, play = summary.get("status", "unfinished"), str(summary.get("evaluation_play", "greedy"))
    sampled = {it["evaluation/env_steps"]: "evaluation/sampled" in it for it in lines if "evaluation/score" in it}
    ways = {False: "greedy", True: "sampled" if play == "greedy" else play}
    plays = {steps: ways[it] for steps, it in sampled.items()} if any(sampled.values()) else {}
    return Run(
        name,
        settings,
        status,
        final_steps,
        _curve(evaluations),
        _curve(_rows(lines[::-1], "")),
        play=plays.get(max(evaluations, default=0), play),
        plays=plays,
        stages_left=summary.get("stages_left", 0),
        measured={name: it for name, it in summary.items() if name.startswith(("cost/", "limit/", "baseline/"))},
    )


def _settings(folder: Path, stage: Values | None) -> Values:
    """By dotted path. The env's arguments are those of the `stage` that the run ended in, or else of its last."""
    config = read_config(folder / CONFIG)
    first, stages = config.get("env_kwargs") or {}, config.get("curriculum") or [{}]
    config["env_kwargs"] = merge(first, stages[-1].get("env_kwargs", {}) if stage is None else stage)
    if config["env_kwargs"] != first and not config.get("curriculum"):
        config["first_env_kwargs"] = first
    settings, hashes = dict(flatten(config)), code_hashes(folder)
    rated = settings.pop("evaluation.rated", None)
    if settings.pop("self_play", None) or rated or any(path.startswith("self_play.") for path in settings):
        settings["score"] = "rating"  # so that it never shares a table with returns
    for setting, path in NAMES_CODE.items():
        if ".py" in (named := str(settings.get(path))):  # a file is known by what it holds, wherever it lies
            settings[path], settings[f"{setting}.code"] = with_algorithms(named, _file_name), named
        if setting in hashes:
            settings[f"{setting}.code"] = "+".join(hashes[setting])
    return settings


def _file_name(name: str) -> str:
    return name.rpartition("/")[2]


def _lines(file: Path) -> list[Values]:
    """What follows the last newline is being written, or was torn."""
    return [read_record(text, file) for text in file.read_bytes().split(b"\n")[:-1]] if file.exists() else []


def _rows(lines: list[Values], prefix: str) -> dict[int, list[float]]:
    """By steps. Of two lines for the same, the later in `lines` counts."""
    scored = [line for line in lines if f"{prefix}score" in line]
    return {line[f"{prefix}env_steps"]: [line.get(prefix + key, np.nan) for key in KEYS] for line in scored}


def _curve(rows: dict[int, list[float]]) -> np.ndarray:
    return np.array([rows[steps] for steps in sorted(rows)], float).reshape(-1, len(KEYS))


def _code_changes(runs: list[Run]) -> Iterable[str]:
    for setting, path in NAMES_CODE.items():
        versions = defaultdict(set)
        for run in runs:
            versions[run.settings.get(path)].add(run.settings.get(f"{setting}.code"))
        for name in (name for name, found in versions.items() if len(found) > 1):
            yield f"these runs had different code for {name}, and are kept apart. Each has its own in code/."


def _doubts(task: str, method: str, runs: list[Run]) -> Iterable[str]:
    seeds = {run.settings.get("seed") for run in runs}
    if len(seeds) < FEW_SEEDS:
        count = f"{len(seeds)} seed{'s' * (len(seeds) > 1)}"
        yield f"{method} on {task} has too few seeds ({count}). Below {FEW_SEEDS}, intervals are too narrow."
    if len(seeds) < len(runs):
        yield f"{method} on {task} has runs that share a seed, and so are not independent."
    if cut := [run.name for run in runs if run.status not in ("finished", "solved")]:
        yield f"{', '.join(cut)} did not finish, and count{'s' * (len(cut) == 1)} with the last evaluation."
    for run in runs:
        for name, limit in run.broken_limits.items():
            yield f"{run.name} is over its limit: {name} is {run.costs[name]:.4g}, and may be {limit:g}."
        if run.stages_left:
            yield f"{run.name} did not reach the last stage of its curriculum, so its score is of an earlier one."
        if run.scored_steps < run.final_steps:
            yield (
                f"the score of {run.name} is that of its weights at step {run.scored_steps:,}, not its final ones at "
                f"{run.final_steps:,}. `marl-ray evaluate RUN --save` brings in a fresh score."
            )
