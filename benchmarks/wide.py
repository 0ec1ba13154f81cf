"""That the recipe of 64 mpe2 workers learns: it trains on the built-in twin, and is scored on the real env."""

from statistics import median

from benchmarks.harness import MPE2, score, scratch, train, verdict
from benchmarks.wire import recipe
from marl_ray.config.yaml_text import write_yaml


def main() -> None:
    saved, scores = recipe("mappo", 64).saved(), []
    with scratch() as folder:
        (file := folder / "recipe.yaml").write_text(write_yaml({it: saved[it] for it in ("batch", "algorithm")}))
        for seed in range(3):
            train(run := folder / str(seed), "--config", file, "--steps", 4_980_000, "--seed", seed)
            scores.append(score(run, 500, "--env", MPE2))
            print(f"seed {seed}: {scores[-1]:.2f} on mpe2", flush=True)
    verdict({"the median scores -28 within 5M steps": median(scores) >= -28})


if __name__ == "__main__":
    main()
