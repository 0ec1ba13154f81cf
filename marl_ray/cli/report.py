"""Compare runs on one HTML page, with figures, CSV files and a LaTeX table."""

import argparse
import tempfile
from pathlib import Path

from marl_ray.config.yaml_text import read_yaml
from marl_ray.support.errors import InputError
from marl_ray.support.importing import importing
from marl_ray.support.settings import Bounds, Settings
from marl_ray.support.terminal import say
from marl_ray.support.values import Values


class _Known(Settings):
    bounds: Bounds


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUNS", nargs="+", help="Run folders, or folders that hold them, as a sweep's does."
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="Where to write index.html and the other files.")
    measure = "A run's score: of its last evaluation, of its best, or the mean of all. Default: final."
    parser.add_argument("--measure", type=str.lower, choices=("final", "max", "average"), default="final", help=measure)
    average = "Over runs: the interquartile mean, or the mean. Default: iqm."
    parser.add_argument("--average", type=str.lower, choices=("iqm", "mean"), default="iqm", help=average)
    many: Values = {"action": "extend", "nargs": "+", "default": []}
    parser.add_argument("--name", metavar="OLD=NEW", help="Give a task or a method another name.", **many)
    bounds = "A task's lowest and highest score, for scaling. By default, those of its runs."
    parser.add_argument("--bounds", metavar="TASK=LOW,HIGH", help=bounds, **many)


def run(arguments: argparse.Namespace) -> None:
    with importing():
        from marl_ray.analysis.comparison import READ, Protocol, gather
        from marl_ray.analysis.report import write_report
        from marl_ray.runs.locations import locate, on_this_machine

    names = _assignments("--name", "OLD=NEW", arguments.name)
    bounds = {task: _bounds(it) for task, it in _assignments("--bounds", "TASK=LOW,HIGH", arguments.bounds).items()}
    out = Path(arguments.out).expanduser()
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as scratch:
        folders = [
            on_this_machine(locate(it), Path(scratch, str(index)), lambda path: path.name in READ)
            for index, it in enumerate(arguments.runs)
        ]
        comparison = gather(folders, Protocol(arguments.measure, arguments.average), names)
    try:
        write_report(comparison, out, bounds)
    except OSError as error:
        raise InputError(f"cannot write the report to {out}: {error.strerror}.") from None
    warnings = [f"warning: {warning}" for warning in comparison.warnings]
    say(*warnings, f"wrote {out / 'index.html'}, from {len(comparison.runs)} runs")


def _assignments(flag: str, form: str, given: list[str]) -> dict[str, str]:
    """A name that the report has made may itself hold an equals sign."""
    pairs = [tuple(map(str.strip, it.rpartition("=")[::2])) for it in given]
    for text, pair in zip(given, pairs, strict=True):
        if not all(pair):
            raise InputError(f"{flag} takes {form}, but it was given {text!r}.")
    return {pair[0]: pair[1] for pair in pairs}


def _bounds(text: str) -> tuple[float, float]:
    return _Known.parse({"bounds": read_yaml(f"[{text}]", "--bounds")}, "--").bounds
