"""Compare runs on one HTML page, with figures, CSV files and a LaTeX table."""

import argparse
from pathlib import Path

from marl_ray.support.errors import InputError
from marl_ray.support.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "runs", metavar="RUNS", nargs="+", help="Run folders, or folders that hold them, as a sweep's does."
    )
    parser.add_argument("--out", metavar="DIR", required=True, help="Where to write index.html and the other files.")


def run(arguments: argparse.Namespace) -> None:
    from marl_ray.analysis.comparison import gather
    from marl_ray.analysis.report import write_report

    comparison, out = gather([Path(it).expanduser() for it in arguments.runs]), Path(arguments.out).expanduser()
    try:
        write_report(comparison, out)
    except OSError as error:
        raise InputError(f"cannot write the report to {out}: {error.strerror}.") from None
    lines = [f"warning: {warning}" for warning in comparison.warnings]
    print(printable("\n".join([*lines, f"wrote {out / 'index.html'}, from {len(comparison.runs)} runs"])))
