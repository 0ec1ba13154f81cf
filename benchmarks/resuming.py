"""How far the replay methods fall after a resume, beside a run of the same seed that was never stopped.

One run is killed once it has learned, and resumed. Another finishes a quarter of the budget, and is then given the
whole. The figure is each one's lowest greedy score from that quarter on, as a share of the way from random play to the
best score of the run that was never stopped.
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from statistics import median
from typing import NamedTuple

from benchmarks.harness import scratch, verdict
from tests.live import LiveRun
from tests.making import lines, played_at_random
from tests.toys import toy


class Task(NamedTuple):
    env: str
    algos: tuple[str, ...]
    steps: int  # a quarter of the budget


TASKS = {
    "spread": Task("simple_spread", ("matd3", "maddpg", "qmix"), 1_200_000),
    "aim": Task(toy("tasks:Aim"), ("matd3", "maddpg"), 16_000),
    "shifts": Task(toy("tasks:Shifts"), ("qmix",), 16_000),
}
KINDS = ("never stopped", "killed", "extended")


def lowest(home: Path, name: str, algo: str, seed: int) -> list[float]:
    """Of each of KINDS."""
    task, folders = TASKS[name], [home / f"{name}-{algo}-{seed}-{index}" for index in range(len(KINDS))]
    words = ["--local", "--resume", "--algo", algo, "--env", task.env, "--seed", seed, "--set", "learner_threads=1"]
    words += [f"evaluation.steps={task.steps // 16}", f"checkpoint.steps={task.steps // 8}"]
    with LiveRun(folders[1], *words, "--steps", 4 * task.steps) as run:
        run.line(lambda line: line["env_steps"] >= 1.5 * task.steps)
        run.end(signal.SIGKILL)
    for folder, quarters in [(folders[2], 1), *((it, 4) for it in folders)]:
        with LiveRun(folder, *words, "--steps", quarters * task.steps) as run:
            assert run.end(seconds=3600) == 0, run.output
    scores = [
        [it["evaluation/score"] for it in lines(folder) if it.get("evaluation/env_steps", 0) >= task.steps]
        for folder in folders
    ]
    random = played_at_random(task.env, 300)[1].returns.sum(1).mean()
    shares = [(min(it) - random) / (max(scores[0]) - random) for it in scores]
    said = (
        f"{kind} {share:.1%}, to end at {it[-1]:.2f}" for kind, share, it in zip(KINDS, shares, scores, strict=True)
    )
    print(f"{name}, {algo}, seed {seed}: {'; '.join(said)}", flush=True)
    return shares


def main() -> None:
    checks = {}
    with scratch() as folder, ThreadPoolExecutor(2) as pool:
        for name in sys.argv[1:] or TASKS:
            found = pool.map(lambda it: lowest(folder, *it), product([name], TASKS[name].algos, range(3)))
            calm, *resumed = map(median, zip(*found, strict=True))
            for kind, share in zip(KINDS[1:], resumed, strict=True):
                checks[f"on {name}, the median {kind} run keeps {share:.1%}, against {calm:.1%}"] = share >= calm
    verdict(checks)


if __name__ == "__main__":
    main()
