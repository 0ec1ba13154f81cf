"""That a replay's size does not slow sampling, and that the number of workers does not change learning."""

import time
from pathlib import Path
from statistics import fmean, median

import numpy as np
import torch

from benchmarks.harness import describe_machine, scratch, train, verdict
from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.engine.feeds.replay_buffer import Replay
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from tests.making import lines, tensors

STEPS, RATIO = 600_000, 2.0
# So that the figures do not move with the defaults.
PINNED = [f"algorithm.{it}" for it in (f"replay_ratio={RATIO}", "gamma=0.95", "muon_lr_scale=4", "target_tau=0.02")]
PINNED += ["step_cost=slow"]  # or 8 workers would be declined on a compiled env


def sampling_seconds(rows: int, exponent: float) -> float:
    """The median time to draw a sample from a full replay and set its priorities."""
    plan = make_plan(Config(algo="qmix", algorithm={"replay_size": rows, "priority_exponent": exponent}))
    replay, part = Replay(plan), Worker(plan, (0,)).collect(Permit(0, 0, plan.batch_envs))
    while replay.rows < rows:
        replay.insert(tensors(part.payload), part.origin)
    times = []
    for uniform in torch.from_numpy(np.random.default_rng(0).random((3000, 32))):
        began = time.perf_counter()
        replay.prioritise(replay.draw(uniform, 0.0).sequences, uniform)
        times.append(time.perf_counter() - began)
    return median(times)


def learning(folder: Path, workers: int) -> tuple[list[float], np.ndarray]:
    """Each seed's realised replay ratio, and its mean training return over each third of the steps."""
    ratios, curves = [], []
    for seed in range(3):
        words = ["--workers", workers, "--worker-cpus", 0.1, "--steps", STEPS, "--seed", seed]
        train(run := folder / f"{workers}-{seed}", "--algo", "qmix", *words, "--set", *PINNED)
        history = [line for line in lines(run) if "replay_ratio" in line]
        assert history[-1]["workers"] == workers
        ratios.append(history[-1]["replay_ratio"])
        steps, returns = zip(*((line["env_steps"], line["episode_return"]) for line in history), strict=True)
        curves.append(np.interp(np.linspace(0, STEPS, 300), steps, returns).reshape(3, -1).mean(1))
    thirds = ", ".join(f"{fmean(it):.1f} ({min(it):.1f} to {max(it):.1f})" for it in zip(*curves, strict=True))
    print(f"{workers} workers: ratio {min(ratios):.3f} to {max(ratios):.3f}; return by thirds {thirds}", flush=True)
    return ratios, np.array(curves)


def main() -> None:
    describe_machine()
    checks = {}
    for name, exponent in (("uniform", 0.0), ("prioritised", 0.6)):
        small, large = (sampling_seconds(rows, exponent) for rows in (500_000, 5_000_000))
        print(f"{name}: {small * 1e6:.0f} us a sample from 500,000 rows, {large * 1e6:.0f} us from 5,000,000")
        checks[f"{name} sampling slows by under a quarter"] = large < 1.25 * small
    with scratch() as folder:
        (ratios_1, one), (ratios_8, eight) = learning(folder, 1), learning(folder, 8)
    checks["the ratio is within 10%"] = all(abs(ratio / RATIO - 1) <= 0.1 for ratio in ratios_1 + ratios_8)
    spread = np.maximum(np.ptp(one, 0), np.ptp(eight, 0))
    checks["the mean returns differ by less than seeds do"] = bool((abs(one.mean(0) - eight.mean(0)) <= spread).all())
    verdict(checks)


if __name__ == "__main__":
    main()
