"""Trains the presets, keeps each result in docs/results.json, and writes docs/results.md from that.

Each run is one process on one core, and as many go at once as there are cores. What the file already has is skipped.
"""

import argparse
import json
import os
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path
from statistics import median

from filelock import FileLock

from benchmarks.harness import REFERENCE_RATE, bare_rate
from benchmarks.tasks import MPE2, ROWS, SECTIONS, Row

ROOT = Path(__file__).parents[1]
INTRODUCTION = """# The presets' results

A preset is tuned for its task. [The suite](suite.md) shows what the defaults do on other people's tasks.
Most presets name their settings, but `spread`, `matrix_game`, `tictactoe` and `rllib_cartpole` follow the defaults.

`make results` trains every row and writes this page from [results.json](results.json). Each run is
`marl-ray train --config PRESET --algo ALGO --local` on **at most one core** of a shared AMD EPYC, whose speed varies
twofold. On a slow machine a preset's `seconds` are stretched, by at most 4,000 / (the steps per second of one bare
`mpe2` env). Scores are means over unseen seeds, with each run playing as `load_policy` does. Of several runs, a row has
the median and then the range. Cost is the median run's, less any wait for a core.

The spread and speaker_listener policies train on the built-in env and are scored on the real `mpe2` one. A score is the
return summed over agents, except that tennis takes the larger racket's, pursuit and pistonball the mean, and SMAX the
share of battles won. The scripted controllers are in `benchmarks/scripted.py`. In a competitive task each side plays
against random play, and is shown beside what random play earns in its place; for tic-tac-toe it is the share of games
lost.
"""


def settings_of(row: Row) -> dict:
    from marl_ray.config.layers import overlay, read_config

    return overlay(read_config(row.preset), row.settings | {"algo": row.algo})


def judge(row: Row, settings: dict, **who) -> dict[str, float]:
    """The row's figure, or one for each of its sides."""
    from benchmarks.playing import play

    if not row.sides:
        return {"": play(settings, row.episodes, **who, explore=row.explore)[row.key]}
    found = {}
    for side, other in (row.sides, row.sides[::-1]):
        metrics = play(settings, row.episodes, **who, random=other)
        found["+".join(side)] = sum(metrics[f"{row.key.replace('score', 'group_return')}/{it}"] for it in side)
    return found


def train_on_one_core(settings: dict, folder: Path) -> dict:
    """The summary, whose seconds are less any wait for a core."""
    import torch

    from marl_ray import Config, Trainer

    torch.set_num_threads(1)
    shutil.rmtree(folder, ignore_errors=True)
    began = time.process_time()
    summary = Trainer(Config(**settings, run_dir=folder, local=True, learner_threads=1), True).run()
    return summary | {"seconds": round(min(summary["seconds"], time.process_time() - began), 1)}


def job(name: str, seed: str, runs: Path, stretch: float) -> dict:
    row, settings = ROWS[name], settings_of(ROWS[name])
    if seed == "baselines":
        return {"random": judge(row, settings)} | (
            {"scripted": judge(row, settings, script=row.script)} if row.script else {}
        )
    folder = runs / f"{name.replace(' ', '-')}-{seed}"
    settings |= {"seconds": settings["seconds"] * stretch} if "seconds" in settings else {}
    summary = train_on_one_core(settings | {"seed": int(seed)}, folder)
    scores = judge(row, settings | {"env": MPE2.get(settings["env"], settings["env"])}, run=folder)
    return {"scores": scores} | {key: summary[key] for key in ("seconds", "env_steps", "solved")}


def _short(score: float) -> str:
    return f"{score:,.0f}" if abs(score) >= 100 else f"{score:.3g}"


def shown_scores(scores: list[float]) -> str:
    """The median and the range."""
    if not scores:
        return "not run"
    return _short(median(scores)) + f" ({_short(min(scores))} to {_short(max(scores))})" * (len(scores) > 1)


def table(rows: list[Row], results: dict) -> list[str]:
    lines = ["| preset | algorithm | runs | score | random | scripted | cost |", "|---|---|---|---|---|---|---|"]
    for row in rows:
        found = dict(results.get(row.name, {}))
        baselines, runs = found.pop("baselines", {}), list(found.values())
        if not runs:
            lines.append(f"| {row.preset} | {row.algo} {row.variant} | 0 | not run | | | |")
            continue
        steps, seconds = (median(run[key] for run in runs) for key in ("env_steps", "seconds"))
        cost = f"{steps:,.0f} steps, {seconds:.0f} s"
        if "target_return" in settings_of(row):
            times = [f"{run['solved']['seconds']:.0f}" for run in runs if run["solved"]]
            cost += f"; {len(times)} solved" + f", after {', '.join(times)} s" * bool(times)
        for side in runs[0]["scores"]:
            score = shown_scores([run["scores"][side] for run in runs])
            given = [_short(baselines[kind][side]) if kind in baselines else "" for kind in ("random", "scripted")]
            algo = ", ".join(filter(None, [row.algo, row.variant, side and f"as {side}"]))
            lines.append(f"| {' | '.join([row.preset, algo, str(len(runs)), score, *given, cost])} |")
    return lines


def write_page(docs: Path, results: dict) -> None:
    sections = ["\n".join([f"## {title}", "", *table(rows, results), ""]) for title, rows in SECTIONS.items()]
    cameras = "## Camera tracking\n\n[Its page](cameras.md) has a result and a video.\n"
    (docs / "results.md").write_text("\n".join([INTRODUCTION, *sections, cameras]))


def add_result(file: Path, page: Callable, name: str | None = None, seed: str = "", result: dict | None = None) -> dict:
    """Add a result, and write the page afresh. Returns all results."""
    with FileLock(file.with_name(".results.lock")):
        results = json.loads(file.read_text()) if file.exists() else {}
        if name:
            results.setdefault(name, {})[seed] = result
        file.write_text(json.dumps(results, indent=1, sort_keys=True) + "\n")
        page(file.parent, results)
    return results


def add_job_flags(parser: argparse.ArgumentParser, name: str) -> None:
    parser.add_argument("rows", nargs="*", default=[""], help="only the rows whose names start with one of these")
    parser.add_argument("--again", action="store_true", help="also repeat what the file has")
    parser.add_argument("--seeds", type=int, default=5, help="at most this many for each row")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--docs", type=Path, default=ROOT / "docs")
    parser.add_argument("--runs", type=Path, default=ROOT / "runs" / name)


def run_jobs(
    work: Callable, wanted: list[tuple], arguments: tuple, given: argparse.Namespace, record: Callable
) -> None:
    """Each (row, seed) that `record()` does not have yet, in a process of its own."""
    results = record()
    wanted = [it for it in wanted if given.again or it[1] not in results.get(it[0], {})]
    os.environ["OMP_NUM_THREADS"], failures = "1", 0
    with ProcessPoolExecutor(given.jobs, max_tasks_per_child=1) as pool:
        jobs = {pool.submit(work, *it, *arguments): it for it in wanted}
        for done in as_completed(jobs):
            if failure := done.exception():
                failures += 1
            else:
                record(*jobs[done], done.result())
            print(*jobs[done], repr(failure) if failure else done.result(), flush=True)
    sys.exit(failures > 0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_flags(parser, "results")
    parser.add_argument("--bare-rate", type=float, help="in place of measuring it, which needs an idle machine")
    given = parser.parse_args()
    file, stretch = given.docs / "results.json", REFERENCE_RATE / (given.bare_rate or bare_rate())
    names = dict.fromkeys(name for start in given.rows for name in ROWS if name.startswith(start))
    wanted = [(name, str(seed)) for seed in range(given.seeds) for name in names if seed < ROWS[name].seeds]
    wanted += [(name, "baselines") for name in names]
    run_jobs(job, wanted, (given.runs, stretch), given, lambda *result: add_result(file, write_page, *result))


if __name__ == "__main__":
    main()
