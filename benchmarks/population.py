"""Population-based training beside a random search with the same first settings and the same budget."""

import argparse
import json
import subprocess
import sys
import time
from pathlib import Path
from statistics import median

from benchmarks.harness import scratch, verdict

SEARCH = ["algorithm.actor_lr=loguniform:1e-4,3e-2", "algorithm.critic_lr=loguniform:1e-4,3e-2"]


def sweep(out: Path, given: argparse.Namespace, *words: str) -> list[float]:
    """Each trial's last greedy score."""
    command = ["sweep", "--out", out, "--samples", given.samples, "--steps", given.steps, "--seed", given.seed]
    command += [word for setting in SEARCH for word in ("--random", setting)]
    command += ["--address", "local", "--set", "evaluation.episodes=200", *words]
    began = time.monotonic()
    subprocess.run([sys.executable, "-m", "marl_ray", *map(str, command)], check=True)
    scores = [json.loads(it.read_text())["evaluation_score"] for it in sorted(out.glob("*/summary.json"))]
    print(f"{out.name}: {', '.join(f'{it:.1f}' for it in scores)}, in {time.monotonic() - began:.0f} s", flush=True)
    return scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=4)
    parser.add_argument("--steps", type=int, default=1_500_000, help="of each trial")
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with scratch() as folder:
        random, evolved = sweep(folder / "random", given), sweep(folder / "population", given, "--pbt")
    verdict({"the population's median beats the random search's": median(evolved) > median(random)})


if __name__ == "__main__":
    main()
