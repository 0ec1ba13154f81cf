"""1 to 64 real workers on an env that sleeps 20 ms a step, so that a few cores can stand in for many."""

import signal
import time
from pathlib import Path
from statistics import fmean

from benchmarks.harness import describe_machine, rate_between, scratch, verdict
from tests.live import LiveRun
from tests.making import lines
from tests.toys import toy

SECONDS = 30


def next_line(run: LiveRun, condition) -> dict:
    """Polled slowly, so that watching takes no CPU from the run."""
    seen = len(lines(run.folder))
    while not (found := [line for line in lines(run.folder)[seen:] if condition(line)]):
        assert run.process.poll() is None, run.output
        time.sleep(1)
    return found[-1]


def measure(folder: Path, workers: int) -> tuple[float, list[float]]:
    """Steps a second, in all and of each worker."""
    words = ["--env", toy("tasks:Echo"), "--env-kwargs", '{"sleep": 0.02}', "--set", "evaluation.episodes=0"]
    with LiveRun(folder, *words, "--workers", workers, "--worker-cpus", 0.02, "--seconds", 1000) as run:
        next_line(run, lambda line: line["workers"] == workers)
        first = next_line(run, lambda line: "entropy" in line)  # a line that follows an update
        last = next_line(run, lambda line: "entropy" in line and line["seconds"] >= first["seconds"] + SECONDS)
        run.end(signal.SIGINT)
    between = [line for line in lines(folder) if first["seconds"] < line["seconds"] <= last["seconds"]]
    each = [fmean(line.get(f"worker_rate/{slot}", 0) for line in between) for slot in range(workers)]
    print(f"{workers} workers: {last['worker_restarts']} restarts; all running after {first['seconds']:.0f} s")
    return rate_between(first, last), each


def main() -> None:
    describe_machine()
    rates = {}
    with scratch() as folder:
        for workers in (1, 4, 16, 64):
            rates[workers], each = measure(folder / str(workers), workers)
            rate, share = rates[workers], rates[workers] / (workers * rates[1])
            print(f"  {rate:,.0f} steps/s, {share:.0%} of linear; each {min(each):.0f} to {max(each):.0f}", flush=True)
    verdict({"16 workers reach 85% of linear": rates[16] >= 0.85 * 16 * rates[1], "all 64 contribute": min(each) > 0})


if __name__ == "__main__":
    main()
