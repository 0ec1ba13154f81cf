"""Show the algorithms, built-in envs and presets, and the runs in a folder."""

import argparse
import json
from pathlib import Path

from marl_ray.algorithms.registry import ALGORITHMS
from marl_ray.config.layers import presets, read_config
from marl_ray.envs.naming import BUILT_IN
from marl_ray.support.errors import InputError
from marl_ray.support.terminal import number, printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="DIR", nargs="?", help="A local folder of runs. Default: runs.")


def run(arguments: argparse.Namespace) -> None:
    from rich.console import Console
    from rich.table import Table

    folder = Path(arguments.folder or "runs").expanduser()
    if arguments.folder and not folder.is_dir():
        raise InputError(f"{folder} is not a folder.")
    print(f"algorithms  {', '.join(ALGORITHMS)}")
    print(f"envs        {', '.join(BUILT_IN)}, or your own (see `marl-ray check --help`)")
    print("presets")
    for name, file in presets().items():
        print(f"  {name:<24} {read_config(file).get('note', '')}")
    rows = [
        _describe(file.parent) for pattern in ("config.yaml", "*/config.yaml") for file in sorted(folder.glob(pattern))
    ]
    print(printable(f"runs in {folder}" + ("" if rows else ": none")))
    if rows:
        table = Table("  run", "algo", "env", "status", "steps", "score", "note", box=None, pad_edge=False)
        for row in rows:
            table.add_row(*(printable(cell) for cell in row))
        console = Console(markup=False, highlight=False, emoji=False)
        console.width = console.width if console.is_terminal else 10_000
        console.print(table)


def _describe(run: Path) -> list[str]:
    try:
        config = read_config(run / "config.yaml")
        summary = json.loads((run / "summary.json").read_bytes()) if (run / "summary.json").exists() else {}
    except (OSError, ValueError):
        return [f"  {run.name}", "", "", "unreadable"]
    steps, score = summary.get("env_steps"), summary.get("score")
    return [
        f"  {run.name}",
        str(config.get("algo", "")),
        Path(str(config.get("env", ""))).name,
        summary.get("status", "unfinished"),
        "" if steps is None else f"{steps:,}",
        "" if score is None else number(score),
        str(config.get("note", "")),
    ]
