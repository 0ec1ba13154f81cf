"""Training time to a set score with 1 to 64 real workers and default settings, on an env that sleeps 20 ms a step.

Runs of up to 4 workers go side by side, as they hardly use the processor. Arguments choose the numbers of workers.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

from benchmarks.harness import describe_machine, rate_between, scratch, verdict
from tests.live import LiveRun
from tests.making import lines

ENV, TARGET, BUDGET, FEW = f"{Path(__file__).with_name('sleepy.py')}:Sleepy", 17, 100_000, 4


def measure(folder: Path, workers: int) -> tuple[float, float]:
    """Seconds to the target, and steps a second."""
    words = ["--env", ENV, "--address", "local", "--steps", BUDGET, "--target-return", TARGET]
    with LiveRun(folder / str(workers), *words, "--workers", workers, "--worker-cpus", 0.02) as run:
        assert run.end(seconds=3600) == 0, run.output
    solved, updates = run.summary["solved"], [line for line in lines(run.folder) if "policy_lag_max" in line]
    assert (run.summary["workers"], run.summary["worker_restarts"]) == (workers, 0), run.output
    # Workers finish the batch that they are on before the next, so steps come evenly from the start.
    rate = rate_between({"env_steps": 0, "seconds": 0}, updates[-1])
    print(
        f"{workers} workers: {solved['seconds']:.1f} s and {solved['env_steps']:,} steps; {rate:,.0f} steps/s",
        flush=True,
    )
    return solved["seconds"], rate


def main() -> None:
    describe_machine()
    counts = sorted(map(int, sys.argv[1:])) or [1, 2, 4, 16, 32, 64]
    with scratch() as folder:
        few = [count for count in counts if count <= FEW]
        with ThreadPoolExecutor() as pool:
            found = dict(zip(few, pool.map(lambda count: measure(folder, count), few), strict=True))
        found |= {count: measure(folder, count) for count in counts if count > FEW}
    seconds, rates = ({count: it[index] for count, it in found.items()} for index in range(2))
    checks = {"each added group of workers gets there sooner": all(a > b for a, b in pairwise(seconds.values()))}
    if {2, 32} <= found.keys():
        checks[f"32 workers are 11 times sooner than 2 ({seconds[2] / seconds[32]:.1f})"] = (
            seconds[2] >= 11 * seconds[32]
        )
    if {1, 64} <= found.keys():
        checks[f"64 workers reach 75% of linear ({rates[64] / rates[1] / 64:.0%})"] = rates[64] >= 0.75 * 64 * rates[1]
    verdict(checks)


if __name__ == "__main__":
    main()
