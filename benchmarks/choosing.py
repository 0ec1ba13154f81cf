"""Trains every algorithm on the same few tasks, into docs/algorithms.json and docs/comparisons.md.

Each run is one process on one core, and as many go at once as there are cores. What the file already has is skipped.
"""

import argparse
import re
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks import scripted
from benchmarks.results import ROOT, add_job_flags, add_result, run_jobs, shown_scores, train_on_one_core
from benchmarks.tasks import MPE2
from marl_ray.algorithms.registry import ONLINE

SEEDS, EPISODES = 3, 500
SPREAD = {"env": "simple_spread"}
TALK = {"env": "simple_speaker_listener", "env_kwargs": {"continuous_actions": True}}
MEETING = {"env": f"{ROOT}/examples/custom_env.py:Rendezvous"}
DISCRETE = ("iql", "vdn", "qmix", "ow-qmix", "cw-qmix", "qplex", "pqn", "coma")


class Row(NamedTuple):
    title: str
    task: dict
    budget: dict
    algos: tuple[str, ...]
    played: dict | None = None  # the task that it is scored on, if that is another


def _sets(**kwargs: int) -> dict:
    return SPREAD | {"env_kwargs": {"sets": True, **kwargs}}


EVERY = {
    "spread": Row("spread, 20 s", SPREAD, {"seconds": 20}, tuple(ONLINE)),
    "talk": Row("speaker and listener, 20 s", TALK, {"seconds": 20}, tuple(it for it in ONLINE if it not in DISCRETE)),
    "meeting": Row("rendezvous, 10,000 steps", MEETING, {"steps": 10_000}, tuple(ONLINE)),
}
LONGER = {
    "long-spread": Row("spread", SPREAD, {"seconds": 150}, ("pqn", "happo", "mat")),
    "long-talk": Row("speaker and listener", TALK, {"seconds": 60}, ("masac",)),
    "twelve": Row("spread with 12, trained on 3 to 6", _sets(N=6, fewest=3), {"seconds": 180}, ("mappo",), _sets(N=12)),
}
ROWS = EVERY | LONGER


def job(name: str, seed: str, runs: Path) -> dict:
    from benchmarks.playing import play

    key, algo = name.split()
    row = ROWS[key]
    played = row.played or row.task | {"env": MPE2.get(row.task["env"], row.task["env"])}
    if algo == "scripted":
        return {"score": play(row.played or row.task, EPISODES, script=scripted.spread)["score"]}
    if algo == "random":
        return {"score": play(played, EPISODES)["score"]}
    folder, own = runs / f"{key}-{algo}-{seed}", {"algo": algo, "seed": int(seed), "evaluation": {"episodes": 0}}
    summary = train_on_one_core(row.task | row.budget | own, folder)
    episodes = EPISODES if key in LONGER else EPISODES // 5
    return {"score": play(played, episodes, folder)["score"]} | {it: summary[it] for it in ("seconds", "env_steps")}


def write_tables(docs: Path, results: dict) -> None:
    def runs(key: str, algo: str) -> list[dict]:
        return list(results.get(f"{key} {algo}", {}).values())

    def cell(key: str, algo: str) -> str:
        return shown_scores([it["score"] for it in runs(key, algo)]) if runs(key, algo) else ""

    def rate(key: str, algo: str) -> str:
        rates = [it["env_steps"] / it["seconds"] for it in runs(key, algo) if "seconds" in it]
        return f"{round(median(rates), -3):,.0f}" if rates else ""

    every = [["algorithm", *(it.title for it in EVERY.values()), "steps/s on spread"]]
    for algo in (*ONLINE, "random"):
        name = f"`{algo}`" if algo in ONLINE else "random play"
        every.append([name, *(cell(key, algo) for key in EVERY), rate("spread", algo)])
    longer = [["task", "algorithm", "seconds", "runs", "score", "random", "scripted"]]
    for key, row in LONGER.items():
        for algo in row.algos:
            counts = [str(row.budget["seconds"]), str(len(runs(key, algo)))]
            longer.append([row.title, f"`{algo}`", *counts, *(cell(key, it) for it in (algo, "random", "scripted"))])
    text = (page := docs / "comparisons.md").read_text()
    for mark, (heading, *body) in {"every": every, "longer": longer}.items():
        lines = [f"| {' | '.join(line)} |" for line in (heading, ["---"] * len(heading), *body)]
        text = re.sub(f"(?s)(?<=<!-- {mark} -->\n).*(?=<!-- /{mark} -->)", "\n".join([*lines, ""]), text)
    page.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_job_flags(parser, "choosing")
    given = parser.parse_args()
    seeds = range(min(given.seeds, SEEDS))
    wanted = [(f"{key} {algo}", str(seed)) for seed in seeds for key, row in ROWS.items() for algo in row.algos]
    wanted += [(f"{key} random", "0") for key in ROWS] + [(f"{key} scripted", "0") for key in ("long-spread", "twelve")]
    wanted, file = [it for it in wanted if it[0].startswith(tuple(given.rows))], given.docs / "algorithms.json"
    run_jobs(job, wanted, (given.runs,), given, lambda *result: add_result(file, write_tables, *result))


if __name__ == "__main__":
    main()
