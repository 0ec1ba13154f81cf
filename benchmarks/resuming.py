"""How far the replay methods fall when a converged run is killed and resumed, or given a larger budget.

The fall is that of the lowest greedy score afterwards, as a share of the way from the run's score to random play.
"""

import signal
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

from benchmarks.harness import scratch, verdict
from tests.live import LiveRun
from tests.making import lines, played_at_random
from tests.toys import toy

TASKS = {"matd3": "tasks:Aim", "maddpg": "tasks:Aim", "qmix": "tasks:Shifts"}
STEPS, LARGER, KILLED_AT, STOPPED_AT = 16_000, 64_000, 30_000, 40_000


def greedy(folder: Path, after: int, until: int) -> list[float]:
    return [it["evaluation/score"] for it in lines(folder) if after < it.get("evaluation/env_steps", 0) <= until]


def falls(folder: Path, algo: str, seed: int) -> tuple[float, float]:
    """With a larger budget and the replay back, and then after a kill that also loses the replay."""
    words = ["--local", "--resume", "--algo", algo, "--env", toy(TASKS[algo]), "--seed", seed]
    words += ["--set", "evaluation.steps=1000", "checkpoint.steps=2000", "learner_threads=1"]
    with LiveRun(folder, *words, "--steps", STEPS) as run:
        assert run.end() == 0, run.output
    before, first = run.summary["evaluation_score"], run.summary["env_steps"]
    with LiveRun(folder, *words, "--steps", LARGER) as run:
        run.line(lambda line: line["env_steps"] >= KILLED_AT)
        run.end(signal.SIGKILL)
    grown, killed = greedy(folder, first, LARGER), lines(folder)[-1]["env_steps"]
    if seed:  # the first seed keeps it
        (folder / "replay.safetensors").unlink()
    with LiveRun(folder, *words) as run:
        run.line(lambda line: line["env_steps"] >= STOPPED_AT + 6000 * bool(seed))
        run.end(signal.SIGINT)
    random = played_at_random(toy(TASKS[algo]), 100)[1].returns.sum(1).mean()
    found = [(before - min(scores)) / (before - random) for scores in (grown, greedy(folder, killed, LARGER))]
    print(f"{algo}, seed {seed}: from {before:.2f}, fell {found[0]:.1%} and {found[1]:.1%}", flush=True)
    return found[0], found[1]


def main() -> None:
    with scratch() as folder, ThreadPoolExecutor(2) as pool:
        found = pool.map(lambda it: falls(folder / f"{it[0]}-{it[1]}", *it), product(TASKS, range(3)))
        worst = max(map(max, found))
    verdict({f"no run falls more than 10% of the way to random play ({worst:.1%})": worst <= 0.1})


if __name__ == "__main__":
    main()
