"""A comparison as one self-contained page, with its figures and its runs as files beside it."""

import csv
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from marl_ray.analysis.comparison import FEW_SEEDS, KEYS, Comparison, Protocol, Run
from marl_ray.analysis.curves import draw_costs, draw_curves
from marl_ray.analysis.statistics import Estimate, interquartile_mean, probability_of_improvement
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
TEX = {letter: f"\\{letter}" for letter in "&%$#_{}"}
TEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
Scores = Mapping[str, Sequence[np.ndarray]]  # by method: an array of runs for each task


def write_report(comparison: Comparison, out: Path) -> None:
    out.mkdir(parents=True, exist_ok=True)
    table, protocol = comparison.table(), comparison.runs[0].protocol
    names = sorted({run.method for run in comparison.runs})
    palette = colormaps["tab10"] if len(names) <= 10 else colormaps["turbo"].resampled(len(names))
    colours = {name: to_hex(palette(index)) for index, name in enumerate(names)}
    body = [f"<p>{html_text(METHOD.format(MEASURES[protocol.measure]))}</p>"]
    body += [f'<p class="warning">{html_text(warning)}</p>' for warning in comparison.warnings]
    for number, (task, methods) in enumerate(table.items(), 1):
        body += [f"<h2>{html_text(task)}</h2>", draw_curves(methods, colours, out / f"curves-{number}")]
        body.append(draw_costs(methods, colours, out / f"costs-{number}"))
        body += _verdicts(
            {method: [np.array([run.score for run in runs])] for method, runs in methods.items()}, protocol
        )
    telling = {task: methods for task, methods in table.items() if not _all_tie(methods)}
    if len(table) > 1 and (everywhere := _normalised(telling)):
        body += ["<h2>All tasks</h2>", "<p>Each task's scores run from 0, its worst run here, to 1, its best.</p>"]
        body += _verdicts(everywhere, protocol)
    if len(table) > 1 and (tied := [task for task in table if task not in telling]):
        body += [f"<p>All runs tie on {html_text('; '.join(tied))}, so no score over all tasks counts that.</p>"]
    rows = [_row(run) for methods in table.values() for runs in methods.values() for run in runs]
    body += ["<h2>Runs</h2>", html_table(COLUMNS, rows)]
    write_page(out, "Comparison of runs", body)
    _write_csv(out / "runs.csv", COLUMNS, rows)
    points = (point for run in comparison.runs for point in _points(run))
    _write_csv(out / "curves.csv", (*COLUMNS[:4], "kind", *KEYS), points)
    (out / "results.tex").write_text(_latex(table, protocol), encoding="utf-8")
    _write_grid(table, names, protocol, out)


def _write_grid(table: Mapping[str, Mapping[str, list[Run]]], names: list[str], protocol: Protocol, out: Path) -> None:
    """Tasks by methods, in Markdown and in LaTeX."""

    def cell(runs: list[Run]) -> str:
        mean = interquartile_mean([np.array([run.score for run in runs])], protocol.trim)
        return (
            _shown(mean) + " *" * (len(runs) < FEW_SEEDS) + " +" * any(it.scored_steps < it.final_steps for it in runs)
        )

    rows = [[task, *(cell(found[it]) if it in found else "-" for it in names)] for task, found in table.items()]
    caption = f"{protocol.heading}, with 95% intervals. * is rough, from under five seeds. + is not of final weights."
    rows = [["Task", *names], *rows]
    head, *rest = (
        "| "
        + " | ".join(re.sub(r"([\\`*_<>|&]|\](?=\())", r"\\\1", " ".join(printable(it).split())) for it in row)
        + " |"
        for row in rows
    )
    markdown = [caption, "", head, "|---" * len(rows[0]) + "|", *rest, ""]
    (out / "table.md").write_text("\n".join(markdown), encoding="utf-8")
    head, *rest = (" & ".join(map(_tex, row)) + r" \\" for row in rows)
    lines = [r"\begin{table}", rf"\caption{_tex(caption)}", rf"\begin{{tabular}}{{l{'r' * len(names)}}}", r"\toprule"]
    lines += [head, r"\midrule", *rest, r"\bottomrule", r"\end{tabular}", r"\end{table}", ""]
    (out / "table.tex").write_text("\n".join(lines), encoding="utf-8")


def _write_csv(file: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    with file.open("w", encoding="utf-8", newline="") as stream:
        csv.writer(stream).writerows([header, *([_inert(cell) for cell in row] for row in rows)])


def _points(run: Run) -> Iterable[tuple[object, ...]]:
    """Every measurement, as it was taken."""
    for kind, curve in (("greedy", run.evaluations), ("training", run.training)):
        for steps, seconds, score, scheduled in curve.tolist():
            when = (int(steps), seconds, score, None if math.isnan(scheduled) else int(scheduled))
            yield run.name, run.task, run.method, run.settings.get("seed"), kind, *when


def _latex(table: Mapping[str, Mapping[str, list[Run]]], protocol: Protocol) -> str:
    lines = ["% It needs the booktabs package. A dagger marks a score that is not all of final weights."]
    lines += [r"\begin{tabular}{llrrr}", r"\toprule", rf"Task & Method & Runs & {protocol.heading} & 95\% interval \\"]
    for task, methods in table.items():
        lines.append(r"\midrule")
        for method, runs in methods.items():
            mean = interquartile_mean([np.array([run.score for run in runs])], protocol.trim)
            dagger = r"^\dagger" if any(run.scored_steps < run.final_steps for run in runs) else ""
            interval = (
                "--"
                if mean.low is None or mean.high is None
                else f"$[{_tex_number(mean.low)}, {_tex_number(mean.high)}]$"
            )
            cells = [_tex(task), _tex(method), str(len(runs)), f"${{{_tex_number(mean.value)}}}{dagger}$", interval]
            lines.append(" & ".join(cells) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _tex_number(value: float) -> str:
    digits, _, exponent = f"{value:.4g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits


def _tex(text: str) -> str:
    return "{" + "".join(TEX.get(letter, letter) for letter in " ".join(printable(text).split())) + "}"


def _all_tie(methods: Mapping[str, list[Run]]) -> bool:
    """But for rounding. Such a task has no scale."""
    everyone = np.array([run.score for runs in methods.values() for run in runs])
    return bool(np.ptp(everyone) <= 1e-6 * np.abs(everyone).max())


def _normalised(table: Mapping[str, Mapping[str, list[Run]]]) -> Scores:
    """The methods that ran on every task."""
    found: dict[str, list[np.ndarray]] = {}
    for methods in table.values():
        everyone = [run.score for runs in methods.values() for run in runs]
        for method, runs in methods.items():
            scores = (np.array([run.score for run in runs]) - min(everyone)) / np.ptp(everyone)
            found.setdefault(method, []).append(scores)
    return {method: tasks for method, tasks in found.items() if len(tasks) == len(table)}


def _verdicts(scores: Scores, protocol: Protocol) -> list[str]:
    means = {method: interquartile_mean(tasks, protocol.trim) for method, tasks in scores.items()}
    ranked = sorted(means, key=lambda method: -means[method].value)
    tables = [
        html_table(
            ("method", "runs", protocol.heading), ((it, sum(map(len, scores[it])), _shown(means[it])) for it in ranked)
        )
    ]
    pairs = [pair for pair in combinations(ranked, 2) if len(ranked) <= MOST_PAIRED or pair[0] == ranked[0]]
    chances = [(x, y, _shown(probability_of_improvement(scores[x], scores[y]))) for x, y in pairs]
    return tables + [html_table(("method", "against", "probability of improvement"), chances)] * bool(pairs)


def _row(run: Run) -> tuple[object, ...]:
    steps, seconds, _, _ = run.evaluations[-1].tolist()
    seed, note = run.settings.get("seed"), str(run.settings.get("note", ""))
    return run.name, run.task, run.method, seed, run.status, int(steps), round(seconds, 1), run.score, note


def _shown(estimate: Estimate) -> str:
    return f"{estimate.value:.4g}" + ("" if estimate.low is None else f" [{estimate.low:.4g}, {estimate.high:.4g}]")


def _inert(cell: object) -> object:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    if not isinstance(cell, str):
        return cell
    return "'" * (cell.lstrip().startswith(("=", "+", "-", "@")) or cell.startswith("\t")) + printable(cell)
