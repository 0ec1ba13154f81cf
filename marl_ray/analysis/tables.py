"""A comparison's scores as tables that can be pasted into a paper."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from marl_ray.analysis.comparison import FEW_SEEDS, Protocol, Run
from marl_ray.analysis.statistics import Estimate, interquartile_mean
from marl_ray.support.terminal import printable

TEX = {letter: f"\\{letter}" for letter in "&%$#_{}"}
TEX |= {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
TEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}"}
MARKS = {"*": "is rough, from under five seeds", "+": "is not all of final weights", "!": "is over a limit"}
Table = Mapping[str, Mapping[str, list[Run]]]  # by task and method


class Cell(NamedTuple):
    score: Estimate
    marks: str
    runs: int
    best: bool = False  # on its task


def write_tables(table: Table, methods: list[str], protocol: Protocol, out: Path) -> None:
    rows = {task: _cells(found, protocol) for task, found in table.items()}
    plays = " or ".join(sorted({run.play for found in table.values() for runs in found.values() for run in runs}))
    marks = "".join(cell.marks for cells in rows.values() for cell in cells.values())
    caption = f"{protocol.heading[0].upper()}{protocol.heading[1:]} in {plays} play, with 95% bootstrap intervals."
    legend = "".join(f" {mark} {it}." for mark, it in MARKS.items() if mark in marks)
    caption += f" The highest is bold.{legend}"
    (out / "table.md").write_text(_markdown(rows, methods, caption), encoding="utf-8")
    (out / "table.tex").write_text(_tex_table(rows, methods, caption), encoding="utf-8")
    (out / "results.tex").write_text(_tex_list(rows, protocol, legend), encoding="utf-8")


def _cells(methods: Mapping[str, list[Run]], protocol: Protocol) -> dict[str, Cell]:
    cells = {}
    for method, runs in methods.items():
        marks = "*" * (len(runs) < FEW_SEEDS) + "+" * any(it.scored_steps < it.final_steps for it in runs)
        marks += "!" * any(it.broken_limits for it in runs)
        cells[method] = Cell(
            interquartile_mean([np.array([run.score for run in runs])], protocol.trim), marks, len(runs)
        )
    highest = f"{max(it.score.value for it in cells.values()):.4g}"
    return {method: it._replace(best=f"{it.score.value:.4g}" == highest) for method, it in cells.items()}


def _markdown(rows: Mapping[str, Mapping[str, Cell]], methods: list[str], caption: str) -> str:
    def text(words: str) -> str:
        return re.sub(r"([\\`*_<>|&]|\](?=\())", r"\\\1", " ".join(printable(words).split()))

    def cell(it: Cell | None) -> str:
        if it is None:
            return "-"
        value, space, interval = shown(it.score).partition(" ")
        return (f"**{value}**" if it.best else value) + space + interval + " " * bool(it.marks) + text(it.marks)

    lines = [["Task", *map(text, methods)], ["---", *["--:"] * len(methods)]]
    lines += [[text(task), *(cell(cells.get(it)) for it in methods)] for task, cells in rows.items()]
    return "\n".join([text(caption), "", *(f"| {' | '.join(line)} |" for line in lines), ""])


def _tex_table(rows: Mapping[str, Mapping[str, Cell]], methods: list[str], caption: str) -> str:
    """Intervals have a row of their own. A table that is wider than the text is shrunk."""

    def value(it: Cell | None) -> str:
        if it is None:
            return "--"
        number = _tex_number(it.score.value)
        return (rf"$\mathbf{{{number}}}$" if it.best else f"${number}$") + _tex_marks(it)

    def interval(it: Cell | None) -> str:
        return rf"{{\scriptsize {bounds}}}" if it and (bounds := _tex_interval(it)) else ""

    lines = ["% It needs the packages booktabs and graphicx.", r"\begin{table}", r"\centering"]
    lines += [rf"\caption{_tex(caption)}", r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"]
    lines += [rf"\begin{{tabular}}{{l{'r' * len(methods)}}}", r"\toprule"]
    lines += [" & ".join(map(_tex, ["Task", *methods])) + r" \\", r"\midrule"]
    for task, cells in rows.items():
        lines.append(" & ".join([_tex(task), *(value(cells.get(it)) for it in methods)]) + r" \\")
        lines.append(" & ".join(["{}", *(interval(cells.get(it)) for it in methods)]) + r" \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}}", r"\end{table}", ""])


def _tex_list(rows: Mapping[str, Mapping[str, Cell]], protocol: Protocol, legend: str) -> str:
    """A row for each task and method."""
    lines = ["% It needs the booktabs package.", r"\begin{tabular}{llrrr}", r"\toprule"]
    lines.append(rf"Task & Method & Runs & {protocol.heading} & 95\% interval \\")
    for task, cells in rows.items():
        lines.append(r"\midrule")
        for method, it in cells.items():
            value = f"${{{_tex_number(it.score.value)}}}${_tex_marks(it)}"
            texts = [_tex(task), _tex(method), str(it.runs), value, _tex_interval(it) or "--"]
            lines.append(" & ".join(texts) + r" \\")
    lines += [r"\bottomrule", *([rf"\multicolumn{{5}}{{l}}{_tex(legend)}"] if legend else [])]
    return "\n".join([*lines, r"\end{tabular}", ""])


def _tex_marks(cell: Cell) -> str:
    return f"$^{{{cell.marks}}}$" * bool(cell.marks)


def _tex_interval(cell: Cell) -> str:
    low, high = cell.score.low, cell.score.high
    return "" if low is None or high is None else f"$[{_tex_number(low)}, {_tex_number(high)}]$"


def _tex_number(value: float) -> str:
    digits, _, exponent = f"{value:.4g}".partition("e")
    return rf"{digits} \cdot 10^{{{int(exponent)}}}" if exponent else digits


def _tex(text: str) -> str:
    return "{" + "".join(TEX.get(letter, letter) for letter in " ".join(printable(text).split())) + "}"


def shown(estimate: Estimate) -> str:
    return f"{estimate.value:.4g}" + ("" if estimate.low is None else f" [{estimate.low:.4g}, {estimate.high:.4g}]")
