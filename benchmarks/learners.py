"""Two one-thread learners against one, on a model so wide that the learner is the limit."""

from statistics import median

from benchmarks.bench import ours
from benchmarks.harness import describe_machine, scratch, verdict

WORDS = ["--device", "cpu", "--workers", 2, "--set", "learner_threads=1", "evaluation.episodes=0", "algorithm.epochs=8"]
WIDE = "[256,256,256]"
MODELS = {
    "a wide critic": [f"algorithm.critic_hidden={WIDE}", "batch.envs=1024", "algorithm.minibatches=2"],
    "a wide policy and critic": [f"model.hidden={WIDE}", f"algorithm.critic_hidden={WIDE}", "algorithm.minibatches=1"],
}
SECONDS, ROUNDS = 15, 3


def main() -> None:
    describe_machine()
    ratios: dict[str, list[float]] = {name: [] for name in MODELS}
    with scratch() as folder:
        for turn, name in enumerate([*MODELS] * ROUNDS):
            runs = (ours(folder / f"{turn}-{it}", ["--learners", it, *WORDS, *MODELS[name]], SECONDS) for it in (1, 2))
            one, two = (median(run["rates"]) for run in runs)
            ratios[name].append(two / one)
            print(f"{name}: one learner {one:,.0f} steps/s, two {two:,.0f}, {two / one:.2f} times", flush=True)
    verdict({f"1.6 times with {name}: {median(it):.2f}": median(it) >= 1.6 for name, it in ratios.items()})


if __name__ == "__main__":
    main()
