"""A method's runs as one curve with a band, drawn only where all of them were measured."""

import base64
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from marl_ray.analysis.comparison import SCHEDULED, SCORE, SECONDS, STEPS, Run
from marl_ray.analysis.statistics import interquartile_band
from marl_ray.support.terminal import printable

MOST_POINTS, LONGEST_LABEL = 200, 100
FEWEST_JOINED = 5  # fewer points than this say nothing of what lies between them
GAP = 3.0  # times the usual distance between points: a line is not drawn across more
# Names are text, not formulas. Journals refuse the Type 3 fonts that matplotlib embeds by default.
STYLE = {"text.parse_math": False, "pdf.fonttype": 42}


class Points(NamedTuple):
    x: np.ndarray  # [points]
    scores: np.ndarray  # [runs, points]


def common_points(curves: Sequence[np.ndarray], axis: int) -> Points:
    """Runs' scores at places that they share: the scheduled steps, or else those of the sparsest run.

    In the second case the other runs are read between their own two nearest points, if those are near.
    """
    if all(np.isfinite(curve[:, SCHEDULED]).any() for curve in curves):
        by_step = [{row[SCHEDULED]: row for row in curve if np.isfinite(row[SCHEDULED])} for curve in curves]
        if steps := sorted(set.intersection(*map(set, by_step))):
            shared = np.array([[rows[step] for step in steps] for rows in by_step])
            x = np.array(steps) if axis == STEPS else np.median(shared[..., SECONDS], 0)
            return Points(x, shared[..., SCORE])
    x = np.unique(min(curves, key=len)[:, axis])
    x = x[np.unique(np.linspace(0, len(x) - 1, MOST_POINTS).round().astype(int))]
    x = x[np.all([_measured_near(x, curve[:, axis]) for curve in curves], 0)]
    return Points(x, np.array([np.interp(x, curve[:, axis], curve[:, SCORE]) for curve in curves]))


def _measured_near(x: np.ndarray, measured: np.ndarray) -> np.ndarray:
    """Whether each of `x` is within 2% of a measured place, or between two that a line may join."""
    near = np.isclose(x[:, None], measured, rtol=0.02, atol=0).any(1)
    after = np.searchsorted(measured, x)
    return near | np.concatenate([[False], _joined(measured), [False]])[after]


def _joined(x: np.ndarray) -> np.ndarray:
    """For each two neighbouring points, whether a line may join them."""
    gaps = np.diff(x)
    if len(x) < FEWEST_JOINED:
        return np.zeros(len(gaps), bool)
    # Lines are written ever more rarely as a run goes on, so a gap is also small beside what came before it.
    return (gaps <= GAP * np.median(gaps)) | (gaps <= 0.05 * x[1:])


def draw_curves(methods: Mapping[str, list[Run]], colours: Mapping[str, str], stem: Path) -> str:
    """Writes a PNG and a PDF, and returns the HTML that shows them."""
    # A name in a script that the font lacks is drawn as boxes, and is right in the tables.
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        columns = max(1, min(4, len(methods), 110 // (6 + min(LONGEST_LABEL, max(map(len, methods))))))
        figure = Figure((9.5, 6.2 + 0.22 * (len(methods) // columns)), layout="constrained")
        panels = figure.subplots(2, 2, sharex="col", sharey="row")
        for (row, column), panel in np.ndenumerate(panels):
            for method, runs in methods.items():
                curves = [run.training if row else run.evaluations for run in runs]
                if curves := [curve for curve in curves if len(curve)]:
                    _draw(panel, curves, (STEPS, SECONDS)[column], colours[method], not row, runs[0].protocol.trim)
            panel.set(
                xlabel=("env steps", "training seconds")[column], ylabel=("evaluation score", "training score")[row]
            )
            panel.xaxis.set_major_formatter(EngFormatter(sep=""))
            panel.spines[["top", "right"]].set_visible(False)
            panel.grid(alpha=0.25)
            panel.label_outer()
        for panel in panels[0]:
            panel.set_xlim(left=0)
            _draw_baselines(panel, [run for runs in methods.values() for run in runs])
        keys = [Line2D([], [], color=colours[method], label=printable(method)[:LONGEST_LABEL]) for method in methods]
        figure.legend(handles=keys, loc="outside lower center", ncols=columns, frameon=False)
        return _saved(figure, stem, "Scores against steps and against time")


def draw_costs(methods: Mapping[str, list[Run]], colours: Mapping[str, str], stem: Path) -> str:
    """Each run's score against each of its costs, with a line at its limit. Empty if none has any."""
    names = dict.fromkeys(name for runs in methods.values() for run in runs for name in run.costs)
    if not names:
        return ""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure((9.5, 3.5), layout="constrained")
        for panel, name in zip(figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True):
            for method, runs in methods.items():
                for run in (it for it in runs if name in it.costs):
                    panel.plot(run.costs[name], run.score, "o", color=colours[method])
                    panel.axvline(run.measured[f"limit/{name}"], color=colours[method], linestyle=":")
            panel.set(xlabel=printable(name), ylabel="evaluation score")
        return _saved(figure, stem, "Scores against costs")


def _saved(figure: Figure, stem: Path, title: str) -> str:
    for suffix in (".png", ".pdf"):
        figure.savefig(stem.with_suffix(suffix), dpi=150)
    data = base64.b64encode(stem.with_suffix(".png").read_bytes()).decode()
    return f'<img alt="{title}" src="data:image/png;base64,{data}">'


def _draw_baselines(panel: Axes, runs: Sequence[Run]) -> None:
    for key in dict.fromkeys(name for run in runs for name in run.measured if name.startswith("baseline/")):
        score = float(np.mean([run.measured[key] for run in runs if key in run.measured]))
        panel.axhline(score, color="0.4", linestyle="--")
        panel.annotate(key.removeprefix("baseline/"), (0.01, score), xycoords=("axes fraction", "data"), va="bottom")


def _draw(panel: Axes, curves: Sequence[np.ndarray], axis: int, colour: str, marked: bool, trim: float) -> None:
    x, scores = common_points(curves, axis)
    if not len(x):  # the runs share no stretch, so each point stands alone
        panel.plot(*np.concatenate(curves)[:, [axis, SCORE]].T, "x", color=colour, markersize=4)
        return
    middle, low, high = interquartile_band(scores, trim)
    for part in np.split(np.arange(len(x)), np.flatnonzero(~_joined(x)) + 1):
        alone = len(part) == 1
        panel.plot(x[part], middle[part], color=colour, marker="o" if marked or alone else "", markersize=3)
        if alone:
            panel.vlines(x[part], low[part], high[part], color=colour, alpha=0.5)
        else:
            panel.fill_between(x[part], low[part], high[part], color=colour, alpha=0.18, lw=0)
