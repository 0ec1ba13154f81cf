"""100 seeded kills of workers, the evaluator, the learner and the driver, over as many runs as they take.

Then runs with a Ray of their own lose their raylet, their head and their terminal, and are resumed.
"""

import os
import random
import re
import signal
import time
from collections import Counter, defaultdict
from pathlib import Path
from statistics import fmean, median

import psutil

from benchmarks.harness import PINNED, describe_machine, score, scratch, train, verdict
from marl_ray.runs.checkpoints import LATEST, UNFINISHED, newest_first
from marl_ray.runs.folder import find_checkpoint
from tests.live import LiveRun, local_ray, only_rises, until
from tests.making import lines

KILLS = {"worker": 40, "evaluator": 10, "learner": 20, "driver": 15, "driver in mid-checkpoint": 15}
STEPS, BATCH_STEPS = 4_000_000, 256 * 25
SAFE_STEPS = STEPS - 700_000  # after this, the run could end before it has recovered


class Victim:
    """One run, across all its drivers."""

    def __init__(self, folder: Path, words: list[object]) -> None:
        self._folder, self._words = folder, words
        self.run = LiveRun(folder, *words)
        self.went_too_far_back = False

    def steady(self) -> int:
        """Wait until all its actors are at work, and return its steps."""
        line = self.run.line(lambda line: line["workers"] == 2 or line["env_steps"] >= STEPS)
        self.run.wait_for(lambda: len(self.run.actors()) >= 4 or line["env_steps"] >= SAFE_STEPS)
        return line["env_steps"]

    def kill(self, kind: str, rng: random.Random) -> float:
        """Returns the seconds until the victim's replacement is at work."""
        said, saved = len(self.run.output), self._saved()
        if kind == "driver in mid-checkpoint":
            self._freeze_in_mid_write()
        began = time.monotonic()
        if kind == "evaluator":
            old = self.run.actors()[kind]
            self.run.kill(kind)
            self.run.wait_for(lambda: self.run.actors().get(kind, old) != old)
        elif kind == "worker":
            self.run.kill(f"worker-{rng.randrange(2)}")
            self.run.wait_for(lambda: "is back" in self.run.output[said:])
        else:
            if kind == "learner":
                self.run.kill(kind)
            else:
                self.run.end(signal.SIGKILL)
                until(lambda: not self.run.actors(), 30, "the actors of a killed driver to end")
                self.run = LiveRun(self._folder, *self._words)
            found = self.run.wait_for(lambda: re.search(r"running on .*from step ([\d,]+)", self.run.output[said:]))
            self.went_too_far_back |= int(found[1].replace(",", "")) < saved
        return time.monotonic() - began

    def terminate(self) -> float:
        """Seconds from SIGTERM to the summary, which is written after the checkpoint. Then the run is resumed."""
        began = time.monotonic()
        self.run.process.terminate()
        until((self._folder / "summary.json").exists)
        seconds = time.monotonic() - began
        self.run.end()
        self.run = LiveRun(self._folder, *self._words)
        return seconds

    def counted_each_step_once(self) -> bool:
        last = find_checkpoint(self._folder).snapshot
        in_step = all(line["env_steps"] == line["updates"] * BATCH_STEPS for line in lines(self._folder))
        return in_step and only_rises(self._folder) and last.learner["updates"] * BATCH_STEPS == last.env_steps == STEPS

    def _saved(self) -> int:
        return int(newest_first(self._folder / "checkpoints", LATEST)[0].name.removeprefix(LATEST))

    def _freeze_in_mid_write(self) -> None:
        def writing() -> bool:
            return any((self._folder / "checkpoints").glob(f"{UNFINISHED}{LATEST}*"))

        while self.run.process.poll() is None:
            if writing():
                self.run.process.send_signal(signal.SIGSTOP)
                time.sleep(0.05)
                if writing():
                    return
                self.run.process.send_signal(signal.SIGCONT)
            time.sleep(0.0005)
        raise SystemExit("the run ended before a write could be caught")


def outlive_ray(folder: Path, words: list[object], rng: random.Random) -> dict[str, tuple[float, bool]]:
    """For each blow: the seconds until the run had ended, and whether it ended rightly and left no process."""
    found = {}
    for blow, status in (("raylet", 1), ("gcs_server", 1), ("SIGHUP", 0)):
        with LiveRun(folder, *words) as run:
            run.line(lambda line: "policy_lag_max" in line)
            time.sleep(rng.uniform(2, 4))
            started, began = psutil.Process(run.process.pid).children(recursive=True), time.monotonic()
            if blow == "SIGHUP":
                os.killpg(run.process.pid, signal.SIGHUP)
            else:
                next(it for it in started if it.name() == blow).kill()
            rightly, seconds = run.end() == status, time.monotonic() - began
            _, left = psutil.wait_procs(started, 10)
            left = [it for it in left if it.status() != psutil.STATUS_ZOMBIE]
            saved = find_checkpoint(folder).snapshot.env_steps == run.summary["env_steps"] > 0
            found[blow] = (seconds, rightly and saved and not left)
    with LiveRun(folder, *words) as run:
        assert run.end() == 0, run.output
    return found


def main() -> None:
    describe_machine()
    rng, kills = random.Random(0), list(Counter(KILLS).elements())
    rng.shuffle(kills)
    seconds, victims, statuses, scores, calm = defaultdict(list), [], [], [], []
    with scratch() as folder, local_ray(num_cpus=2) as address:
        words = ["--address", address, "--workers", 2, "--steps", STEPS, "--resume", "--set", *PINNED]
        words += ["checkpoint.seconds=1"]
        while kills:
            seed = len(victims)
            victims.append(victim := Victim(folder / f"victim-{seed}", [*words, "--seed", seed]))
            try:
                victim.steady()
                seconds["SIGTERM, until saved"].append(victim.terminate())
                while kills and victim.steady() < SAFE_STEPS:
                    time.sleep(rng.uniform(0, 0.5))
                    seconds[kills[-1]].append(victim.kill(kills[-1], rng))
                    kills.pop()
                statuses.append(victim.run.end())
            finally:
                victim.run.process.kill()
            scores.append(score(victim.run.folder, 3000))
            print(f"run {seed}: return {scores[-1]:.2f}, {len(kills)} kills to go", flush=True)
        for seed in range(3):
            train(folder / f"calm-{seed}", *words, "--seed", seed)
            calm.append(score(folder / f"calm-{seed}", 3000))
        once = all(victim.counted_each_step_once() for victim in victims)
    with scratch() as folder:
        own_ray = [*words, "--address", "local", "--seed", 0]
        blows = outlive_ray(folder / "own-ray", own_ray, rng)
        outlived = score(folder / "own-ray", 3000)
    seconds |= {f"{blow}, until the run ended": [taken] for blow, (taken, _) in blows.items()}
    print(f"return after losing the raylet, the head and the terminal: {outlived:.2f}")
    for kind, times in seconds.items():
        print(f"{kind}: {len(times)} times, median {median(times):.1f} s, at most {max(times):.1f} s")
    for name, returns in (("with kills", scores), ("undisturbed", calm)):
        print(f"return {name}: {fmean(returns):.2f} ({min(returns):.2f} to {max(returns):.2f})")
    verdict(
        {
            "every run finishes": not any(statuses),
            "no step counts twice": once,
            "no run goes back beyond its latest checkpoint": not any(it.went_too_far_back for it in victims),
            "the mean score is within 1 of an undisturbed run's": abs(fmean(scores) - fmean(calm)) <= 1,
            "a run that loses Ray or its terminal saves and ends": all(rightly for _, rightly in blows.values()),
            "and resumes to within 1 of the undisturbed score": abs(outlived - fmean(calm)) <= 1,
            "a worker is replaced within 10 s": max(seconds["worker"]) <= 10,
            "SIGTERM saves within 3 s": max(seconds["SIGTERM, until saved"]) <= 3,
        }
    )


if __name__ == "__main__":
    main()
