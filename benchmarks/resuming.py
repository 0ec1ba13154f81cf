"""How far the replay methods fall when a trained run is given four times the budget, and then killed and resumed.

A fall is that of the lowest greedy score afterwards, as a share of the way from the run's score to random play. Beside
them is the same figure of a run that had the larger budget from its start, and was never stopped.
"""

import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import scratch, verdict
from tests.live import LiveRun
from tests.making import lines, played_at_random
from tests.toys import toy


class Task(NamedTuple):
    env: str
    algos: tuple[str, ...]
    steps: int  # the first budget
    killed_at: int
    stopped_at: int
    control: bool = True  # whether a run that is never stopped is trained too


TASKS = {
    "spread": Task("simple_spread", ("matd3", "maddpg", "qmix"), 1_200_000, 2_100_000, 2_700_000, control=False),
    "aim": Task(toy("tasks:Aim"), ("matd3", "maddpg"), 16_000, 30_000, 46_000),
    "shifts": Task(toy("tasks:Shifts"), ("qmix",), 16_000, 30_000, 46_000),
}


def greedy(folder: Path, after: int) -> list[float]:
    return [it["evaluation/score"] for it in lines(folder) if it.get("evaluation/env_steps", 0) > after]


def falls(folder: Path, name: str, algo: str, seed: int) -> tuple[float, float]:
    """The larger of the two falls, and that of the run that was never stopped, or else a tenth."""
    task, folder = TASKS[name], folder / f"{name}-{algo}-{seed}"
    words = ["--local", "--resume", "--algo", algo, "--env", task.env, "--seed", seed, "--set", "learner_threads=1"]
    words += [f"evaluation.steps={task.steps // 16}", f"checkpoint.steps={task.steps // 8}"]

    def train_until(folder: Path, steps: int, blow: int) -> None:
        with LiveRun(folder, *words, "--steps", 4 * task.steps) as run:
            run.line(lambda line: line["env_steps"] >= steps)
            run.end(blow)

    with LiveRun(folder, *words, "--steps", task.steps) as run:
        assert run.end() == 0, run.output
    before, first = run.summary["evaluation_score"], run.summary["env_steps"]
    train_until(folder, task.killed_at, signal.SIGKILL)
    grown, killed = greedy(folder, first), lines(folder)[-1]["env_steps"]
    train_until(folder, task.stopped_at, signal.SIGINT)
    resumed = greedy(folder, killed)
    random = played_at_random(task.env, 300)[1].returns.sum(1).mean()

    def fall(start: float, scores: list[float]) -> float:
        return (start - min(scores)) / (start - random)

    said = f"{name}, {algo}, seed {seed}: from {before:.2f}, fell {fall(before, grown):.1%} with the larger budget and "
    said += f"{fall(before, resumed):.1%} after the kill, to end at {resumed[-1]:.2f}"
    slip = 0.1
    if task.control:
        train_until(calm := folder.with_suffix(".calm"), task.stopped_at, signal.SIGINT)
        start, *later = greedy(calm, task.steps - 1)
        slip = fall(start, later)
        said += f"; never stopped, it fell {slip:.1%}, to end at {later[-1]:.2f}"
    print(said, flush=True)
    return fall(before, grown + resumed), slip


def main() -> None:
    checks = {}
    with scratch() as folder, ThreadPoolExecutor(2) as pool:
        for name in sys.argv[1:] or TASKS:
            found = pool.map(lambda it: falls(folder, *it), product([name], TASKS[name].algos, range(3)))
            worst, slip = map(max, zip(*found, strict=True))
            checks[f"on {name}, no run falls further ({worst:.1%}) than one that goes on ({slip:.1%})"] = worst <= slip
    verdict(checks)


if __name__ == "__main__":
    main()
