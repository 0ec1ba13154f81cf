"""Show the algorithms, built-in envs and presets, and the runs in a folder."""

import argparse
import json
import tempfile
from pathlib import Path

from marl_ray.algorithms.registry import ALGORITHMS
from marl_ray.config.layers import presets, read_config
from marl_ray.envs.naming import BUILT_IN
from marl_ray.support.errors import InputError
from marl_ray.support.terminal import number, printable, say

READ = ("config.yaml", "summary.json")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    where = "A folder of runs, or an s3:// address. Default: $MARL_RAY_RUNS, or else runs."
    parser.add_argument("folder", metavar="DIR", nargs="?", help=where)


def run(arguments: argparse.Namespace) -> None:
    from marl_ray.runs.locations import on_this_machine, runs_root

    location = arguments.folder or runs_root()
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as scratch:
        folder = on_this_machine(location, Path(scratch), lambda path: path.name in READ and len(path.parts) <= 2)
        if arguments.folder and not folder.is_dir():
            raise InputError(f"{folder} is not a folder.")
        rows = [_describe(it.parent) for name in ("config.yaml", "*/config.yaml") for it in sorted(folder.glob(name))]
    say(f"algorithms  {', '.join(ALGORITHMS)}")
    say(f"envs        {', '.join(BUILT_IN)}, or your own (see `marl-ray check --help`)")
    say("presets", *(f"  {name:<24} {read_config(file).get('note', '')}" for name, file in presets().items()))
    say(f"runs in {location}" + (f"\n{_table(rows)}" if rows else ": none"))


def _table(rows: list[list[str]]) -> str:
    from rich.console import Console
    from rich.table import Table

    table = Table(
        "  run", "algo", "env", "status", "steps", "training score", "evaluation", "note", box=None, pad_edge=False
    )
    for row in rows:
        table.add_row(*map(printable, row))
    console = Console(markup=False, highlight=False, emoji=False, color_system=None)
    console.width = console.width if console.is_terminal else 10_000
    with console.capture() as captured:
        console.print(table)
    return captured.get().rstrip("\n")


def _describe(run: Path) -> list[str]:
    try:
        config = read_config(run / "config.yaml")
        summary = json.loads((run / "summary.json").read_bytes()) if (run / "summary.json").exists() else {}
    except (OSError, ValueError):
        return [f"  {run.name}", "", "", "unreadable"]
    steps, scores = summary.get("env_steps"), map(summary.get, ("score", "evaluation_score"))
    return [
        f"  {run.name}",
        str(config.get("algo", "")),
        Path(str(config.get("env", ""))).name,
        summary.get("status", "unfinished"),
        "" if steps is None else f"{steps:,}",
        *("" if score is None else number(score) for score in scores),
        str(config.get("note", "")),
    ]
