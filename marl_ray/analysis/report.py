"""A comparison as one self-contained page, with its figures and its runs as files beside it."""

import csv
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np

from marl_ray.analysis.comparison import KEYS, Comparison, Protocol, Run
from marl_ray.analysis.curves import draw_costs, draw_curves, draw_profiles, draw_task
from marl_ray.analysis.marl_eval import as_marl_eval
from marl_ray.analysis.statistics import interquartile_mean, probability_of_improvement
from marl_ray.analysis.styles import styles_for
from marl_ray.analysis.tables import Table, shown, write_tables
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.pages import html_table, html_text, write_page
from marl_ray.support.terminal import printable

MOST_PAIRED = 8  # with more methods than this, each is compared with the best alone
COLUMNS = ("run", "task", "method", "seed", "status", "env_steps", "seconds", "score", "note")
MEASURES = {
    "final": "that of its last evaluation",
    "max": "that of its best evaluation, which is optimistic, and favours noisy methods",
    "average": "the mean over its evaluations",
}
METHOD = (
    "A run's score is {}. In a rated game, it is a rating. IQM is the interquartile mean over runs, and brackets "
    "hold 95% stratified bootstrap intervals (Agarwal et al. 2021), which are rough below five seeds. A curve is the "
    "same average over seeds, at the steps that all of them were measured at, and its band the same kind of interval."
)
Bounds = Mapping[str, tuple[float, float]]
Scores = Mapping[str, Sequence[np.ndarray]]  # by method: an array of runs for each task


def write_report(comparison: Comparison, out: Path, bounds: Bounds | None = None) -> None:
    """`bounds` has the lowest and the highest score of the tasks for which those are known."""
    table, protocol, bounds = comparison.table(), comparison.runs[0].protocol, bounds or {}
    for task in bounds.keys() - table.keys():
        raise InputError(f"--bounds has {task!r}, which is no task here. {suggest(task, table)}")
    out.mkdir(parents=True, exist_ok=True)
    styles = styles_for(names := comparison.methods())
    body = [f"<p>{html_text(METHOD.format(MEASURES[protocol.measure]))}</p>"]
    body += [f'<p class="warning">{html_text(warning)}</p>' for warning in comparison.warnings]
    for number, (task, methods) in enumerate(table.items(), 1):
        body += [f"<h2>{html_text(task)}</h2>", draw_task(task, methods, styles, out / f"task-{number}")]
        body.append(draw_curves(methods, styles, out / f"curves-{number}"))
        body.append(draw_costs(methods, styles, out / f"costs-{number}"))
        body += _verdicts(
            {method: [np.array([run.score for run in runs])] for method, runs in methods.items()}, protocol
        )
    telling = {task: methods for task, methods in table.items() if task in bounds or not _all_tie(methods)}
    if (len(table) > 1 or bounds) and (everywhere := _normalised(telling, bounds)):
        body += ["<h2>All tasks</h2>", f"<p>{html_text(_scaling(telling, bounds))}</p>"]
        body += [draw_profiles(everywhere, styles, out / "profiles"), *_verdicts(everywhere, protocol)]
    if len(table) > 1 and (tied := [task for task in table if task not in telling]):
        body += [f"<p>All runs tie on {html_text('; '.join(tied))}, so no score over all tasks counts that.</p>"]
    rows = [_row(run) for methods in table.values() for runs in methods.values() for run in runs]
    body += ["<h2>Runs</h2>", html_table(COLUMNS, rows)]
    write_page(out, "Comparison of runs", body)
    _write_csv(out / "runs.csv", COLUMNS, rows)
    points = (point for run in comparison.runs for point in _points(run))
    _write_csv(out / "curves.csv", (*COLUMNS[:4], "kind", *KEYS), points)
    write_tables(table, names, protocol, out)
    (out / "marl_eval.json").write_text(json.dumps(as_marl_eval(comparison)), encoding="utf-8")


def _scaling(table: Table, bounds: Bounds) -> str:
    known = [f"{task}, they are {low:g} and {high:g}" for task, (low, high) in bounds.items()]
    others = "Each task's scores run from 0, its worst run here, to 1, its best."
    if not known:
        return others
    rest = " On the others, they are its worst and its best run here." * (len(bounds) < len(table))
    return f"Each task's scores are scaled so that its bounds are 0 and 1. On {'. On '.join(known)}.{rest}"


def _write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *([_inert(cell) for cell in row] for row in rows)])


def _points(run: Run) -> Iterable[tuple[object, ...]]:
    """Every measurement, as it was taken."""
    for curve in (run.evaluations, run.training):
        for steps, seconds, score, scheduled in curve.tolist():
            kind = "training" if curve is run.training else run.plays.get(steps, run.play)
            when = (int(steps), seconds, score, None if math.isnan(scheduled) else int(scheduled))
            yield run.name, run.task, run.method, run.settings.get("seed"), kind, *when


def _all_tie(methods: Mapping[str, list[Run]]) -> bool:
    """But for rounding. Such a task has no scale."""
    everyone = np.array([run.score for runs in methods.values() for run in runs])
    return bool(np.ptp(everyone) <= 1e-6 * np.abs(everyone).max())


def _normalised(table: Table, bounds: Bounds) -> Scores:
    """The methods that ran on every task."""
    found: dict[str, list[np.ndarray]] = {}
    for task, methods in table.items():
        everyone = [run.score for runs in methods.values() for run in runs]
        low, high = bounds.get(task, (min(everyone), max(everyone)))
        for method, runs in methods.items():
            scores = (np.array([run.score for run in runs]) - low) / (high - low)
            found.setdefault(method, []).append(scores)
    return {method: tasks for method, tasks in found.items() if len(tasks) == len(table)}


def _verdicts(scores: Scores, protocol: Protocol) -> list[str]:
    means = {method: interquartile_mean(tasks, protocol.trim) for method, tasks in scores.items()}
    ranked = sorted(means, key=lambda method: -means[method].value)
    tables = [
        html_table(
            ("method", "runs", protocol.heading), ((it, sum(map(len, scores[it])), shown(means[it])) for it in ranked)
        )
    ]
    pairs = [pair for pair in combinations(ranked, 2) if len(ranked) <= MOST_PAIRED or pair[0] == ranked[0]]
    chances = [(x, y, shown(probability_of_improvement(scores[x], scores[y]))) for x, y in pairs]
    return tables + [html_table(("method", "against", "probability of improvement"), chances)] * bool(pairs)


def _row(run: Run) -> tuple[object, ...]:
    steps, seconds, _, _ = run.evaluations[-1].tolist()
    seed, note = run.settings.get("seed"), str(run.settings.get("note", ""))
    return run.name, run.task, run.method, seed, run.status, int(steps), round(seconds, 1), run.score, note


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if not isinstance(cell, str):
        return cell
    return "'" * (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith("\t")) + printable(cell)
