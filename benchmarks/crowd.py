"""A real run of 64 mpe2 workers, crowded on this machine: their start-up, their memory, and what each process spends.

The steps that a process handles for each second of its processor time tell what it could do with a core of its own.
"""

import signal
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

from benchmarks.harness import MPE2, bare_rate, describe_machine, memory, processor_seconds, scratch, verdict
from tests.live import LiveRun
from tests.making import lines

WORKERS, SECONDS = 64, 40


def next_update(run: LiveRun, condition=lambda line: True) -> dict:
    """The next line that follows an update. Polled slowly, so that watching takes little CPU from the run."""
    seen = len(lines(run.folder))
    while not (found := [it for it in lines(run.folder)[seen:] if "policy_lag_max" in it and condition(it)]):
        assert run.process.poll() is None, run.output
        time.sleep(0.25)
    return found[-1]


def roles_of(run: LiveRun) -> dict[psutil.Process, str]:
    """Ray shows an actor's class or its call in the title of its process."""
    titles = {"learner": "ray::learn", "worker": ("ray::worker", "ray::collect"), "evaluator": "ray::evaluat"}
    roles = {(driver := psutil.Process(run.process.pid)): "driver"}
    for process in driver.children(recursive=True):
        title = " ".join(process.cmdline()).lower()
        roles[process] = next((role for role, start in titles.items() if title.startswith(start)), "Ray")
    return roles


def spent_by_role(roles: dict[psutil.Process, str]) -> dict[str, float]:
    spent = defaultdict(float)
    for process, role in roles.items():
        spent[role] += processor_seconds(process)
    return spent


def measure(folder: Path, *words: object) -> tuple[dict[str, float], float, float, int]:
    """Each role's processor seconds for a step, steps a second, the seconds until all workers ran, and the memory."""
    began = time.monotonic()
    with LiveRun(folder, *words, "--seconds", 3000) as run:
        while not (history := lines(folder)) or not history[-1]["seconds"]:  # training time runs once all are up
            assert run.process.poll() is None, run.output
            time.sleep(0.5)
        start_up, roles = time.monotonic() - began - history[-1]["seconds"], roles_of(run)
        assert f"{history[-1]['workers']}: as asked" in run.output
        first, before = next_update(run), spent_by_role(roles)
        last = next_update(run, lambda line: line["seconds"] >= first["seconds"] + SECONDS)
        after, size = spent_by_role(roles), sum(it.pss for it in memory(run.process.pid).values())
        run.end(signal.SIGINT)
    assert not last["worker_restarts"], run.output
    steps = last["env_steps"] - first["env_steps"]
    costs = {role: (after[role] - before[role]) / steps for role in after}
    return costs, steps / (last["seconds"] - first["seconds"]), start_up, size


def main() -> None:
    before = describe_machine()
    with scratch() as folder:
        words = ["--env", MPE2, "--workers", WORKERS, "--worker-cpus", 0.02, *sys.argv[1:]]
        costs, rate, start_up, size = measure(folder / "run", *words)
    bare = (before + bare_rate()) / 2
    print(f"{rate:,.0f} steps/s in {size / 1e9:.1f} GB, after {start_up:.0f} s of start-up; bare rate {bare:,.0f}")
    cores = {role: 1 / max(cost, 1e-12) / bare for role, cost in costs.items()}
    for role, cost in costs.items():
        print(f"{role:<10} {cost * 1e6:6.1f} us a step: {cores[role]:.1f} bare cores' steps for each processor second")
    verdict(
        {
            "the learner takes 12 bare cores' steps": cores["learner"] >= 12,
            "the driver takes 25 bare cores' steps": cores["driver"] >= 25,
            "64 workers start in 120 s": start_up <= 120,
            "they need 10 GB at most": size <= 10e9,
        }
    )


if __name__ == "__main__":
    main()
