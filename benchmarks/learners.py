"""Two one-thread learners against one, on a model so wide that the learner is the limit."""

import argparse
from pathlib import Path
from statistics import median

from benchmarks.bench import ours
from benchmarks.harness import describe_machine, scratch, verdict

WIDE = ["model.hidden=[256,256,256]", "algorithm.critic_hidden=[256,256,256]"]
WIDE += ["algorithm.epochs=8", "algorithm.minibatches=1", "learner_threads=1", "evaluation.episodes=0"]
SECONDS, ROUNDS = 13, 5


def rate(folder: Path, learners: int, envs: int) -> float:
    words = ["--learners", learners, "--device", "cpu", "--workers", 2, "--set", *WIDE, f"batch.envs={envs}"]
    return median(ours(folder, words, SECONDS + envs // 64)["rates"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--envs", type=int, default=512, help="in the batch, all of which is one gradient step")
    envs = parser.parse_args().envs
    describe_machine()
    ratios = []
    with scratch() as folder:
        for turn in range(ROUNDS):
            one, two = (rate(folder / f"{turn}-{learners}", learners, envs) for learners in (1, 2))
            ratios.append(two / one)
            print(f"one learner {one:,.0f} steps/s, two {two:,.0f}: {two / one:.2f} times", flush=True)
    verdict({f"two learners make 1.6 times the steps of one: {median(ratios):.2f}": median(ratios) >= 1.6})


if __name__ == "__main__":
    main()
