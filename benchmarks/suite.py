"""Trains with the defaults on tasks that others wrote, keeps each run in docs/suite.json, and writes docs/suite.md.

Each run is one process on one core, and as many go at once as there are cores. What the file already has is skipped.
"""

import argparse
import json
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.results import ROOT, add_job_flags, add_result, run_jobs, shown_scores, train_on_one_core
from benchmarks.suite_tasks import PEER_SECONDS, SEEDS, TASKS, Task

PEER = "benchmarl"
INTRODUCTION = """# The defaults on other people's tasks

`make suite` writes this page from [suite.json](suite.json). Each run is `marl-ray train --local` on one core, given
only the env, the algorithm and the budget. A score is the mean of the final weights' episodes on unseen seeds, played
[as the run hands them out](defaults.md#greedy-or-sampled): the median over runs, and then their range. *Share* is how
far that median lies on the way from random play to the published score. Cost is the median run's processor time in
training, on an AMD EPYC.

MaMuJoCo and VMAS are scored by the mean agent's return, foraging by the team's, and SMAX by the share of battles won.

**A row is complete with three runs, and one can be far from their median.** `make suite` adds those that are missing.
Runs with a budget of seconds differ in their steps. Most budgets are below the published ones, which the last section
gives.
"""
HALVES = {True: "Tasks on which the defaults were tuned", False: "Tasks that played no part in tuning"}


def job(name: str, seed: str, runs: Path, peers: str) -> dict:
    from benchmarks.playing import play

    task, algo, budget = ROWS[name]
    if algo == "random":
        return {"score": play(task.settings, task.episodes)[task.key]}
    if algo == PEER:
        with tempfile.NamedTemporaryFile("r") as file:
            words = ["suite-mappo", str(PEER_SECONDS), file.name, task.settings["env"].removeprefix("vmas:"), seed]
            subprocess.run([peers, ROOT / "benchmarks" / "peers.py", *words], check=True, capture_output=True)
            return json.load(file)
    folder = runs / f"{name.replace(' ', '-')}-{seed}"
    settings = task.settings | budget | {"algo": algo, "seed": int(seed), "evaluation": {"seconds": 10**6}}
    summary = train_on_one_core(settings, folder)
    score = play(task.settings, task.episodes, folder)[task.key]
    return {"score": score, "seconds": summary["seconds"], "env_steps": summary["env_steps"]}


def _rows() -> dict[str, tuple[Task, str, dict]]:
    found = {}
    for task in TASKS:
        found[f"{task.name} random"] = task, "random", {}
        for run in task.runs:
            found[f"{task.name} {run.algo} {next(iter(run.budget.values()))}"] = task, run.algo, run.budget
        if any(run.published is None for run in task.runs):
            found[f"{task.name} {PEER}"] = task, PEER, {}
    return found


ROWS = _rows()


def table(tasks: list[Task], results: dict) -> list[str]:
    def scores(name: str) -> list[float]:
        return [run["score"] for run in results.get(name, {}).values()]

    lines = ["| task | algorithm | runs | score | random | published | share | cost |", "|---" * 8 + "|"]
    for task in tasks:
        random, peer = scores(f"{task.name} random"), scores(f"{task.name} {PEER}")
        for run in task.runs:
            name = f"{task.name} {run.algo} {next(iter(run.budget.values()))}"
            published = peer if run.published is None else [run.published]
            cells = [
                task.title,
                run.algo,
                str(len(ours := scores(name))),
                *map(shown_scores, (ours, random, published)),
            ]
            cells[-1] += f" ({len(peer)} run{'s' * (len(peer) != 1)})" * (run.published is None)
            known = ours and random and published
            cells.append(f"{(median(ours) - random[0]) / (median(published) - random[0]):.0%}" if known else "")
            cost = [median(it[key] for it in results[name].values()) for key in ("env_steps", "seconds") if ours]
            cells.append("{:,.0f} steps, {:,.0f} s".format(*cost) if ours else "")
            lines.append(f"| {' | '.join(cells)} |")
    return lines


def write_page(docs: Path, results: dict) -> None:
    parts = [INTRODUCTION]
    for tuned, title in HALVES.items():
        parts.append("\n".join([f"## {title}", "", *table([it for it in TASKS if it.tuned == tuned], results), ""]))
    sources = dict.fromkeys(task.source for task in TASKS)
    parts.append("\n".join(["## Where the published scores come from", "", *(f"- {it}" for it in sources), ""]))
    (docs / "suite.md").write_text("\n".join(parts))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_flags(parser, "suite")
    parser.add_argument("--peers", default=ROOT / ".venv-peers" / "bin" / "python", help="a Python that has BenchMARL")
    given = parser.parse_args()
    file, names = given.docs / "suite.json", [name for name in ROWS if name.startswith(tuple(given.rows))]
    wanted = [(name, str(seed)) for seed in range(min(given.seeds, SEEDS)) for name in names]
    wanted = [(name, seed) for name, seed in wanted if seed == "0" or not name.endswith(" random")]
    run_jobs(job, wanted, (given.runs, given.peers), given, lambda *result: add_result(file, write_page, *result))


if __name__ == "__main__":
    main()
