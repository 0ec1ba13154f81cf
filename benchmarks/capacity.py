"""A model of what limits MAPPO on mpe2's simple_spread with many workers, and real runs to check it against.

The model is made of processor times, each measured apart from any training run. They are counted in steps of a bare
env that is timed beside them, because the machine's speed drifts.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import ray

from benchmarks import wire
from benchmarks.harness import (
    MPE2,
    bare_rate,
    bare_rate_on_all_cores,
    describe_machine,
    rate_between,
    scratch,
    train,
    verdict,
)
from marl_ray.config.plan import Plan
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from tests.making import lines

MODELLED, CHECKED, SECONDS = (1, 2, 8, 16, 32, 64), (1, 2, 16), 25


class Model(NamedTuple):
    """What one step costs, in bare steps."""

    worker: float
    learner: float

    def cores(self, workers: int) -> float:
        """Bare cores' steps, if every process has a core."""
        return min(workers / self.worker, 1 / self.learner)


def rollout_cost(plan: Plan) -> float:
    worker, permit = Worker(plan, (0,)), Permit(0, 0, plan.part_envs(plan.config.workers))
    worker.collect(permit)
    spent = bare_steps = 0.0
    for _ in range(3):
        began, steps = time.perf_counter(), 0
        while time.perf_counter() - began < 0.5:
            steps += worker.collect(permit).env_steps
        spent += time.perf_counter() - began
        bare_steps += steps / bare_rate(0.5)
    return spent / bare_steps


def fit(workers: int) -> Model:
    plan = wire.recipe("mappo", workers)
    costs = wire.measure(plan)
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:  # a process without torch, as a worker is
        rollout = pool.submit(rollout_cost, plan).result()
    return Model(rollout + costs.pushing / costs.bare, costs.learner / costs.bare)


def real_run(*words: object) -> float:
    """Steps a second, as a share of bare envs on all cores."""
    before = bare_rate_on_all_cores(4)
    with scratch() as folder:
        train(folder / "run", "--env", MPE2, "--seconds", SECONDS, *words, "--set", "evaluation.episodes=0")
        first, *_, last = [line for line in lines(folder / "run")[:-1] if "policy_lag_max" in line]
    return rate_between(first, last) / ((before + bare_rate_on_all_cores(4)) / 2)


def main() -> None:
    describe_machine()
    with scratch():
        wire.start_ray()
        models = {workers: fit(workers) for workers in MODELLED}
        ray.shutdown()
    for workers, model in models.items():
        supply, demand = workers / model.worker, 1 / model.learner
        print(f"{workers} workers, in bare cores' steps: they make {supply:.1f}, and the learner takes {demand:.1f}")
    checks, cores = {}, os.cpu_count()
    for workers in CHECKED:
        model = models[workers]
        predicted = min(model.cores(workers), cores / (model.worker + model.learner)) / cores
        measured = real_run("--workers", workers, "--worker-cpus", 0.1, "--set", "step_cost=quick")
        target = f"{workers} workers: the model's {predicted:.0%} of bare envs on all cores is near {measured:.0%}"
        checks[target] = abs(predicted / measured - 1) < 1 / 3
    matched = real_run("--config", "matched", "--seconds", 2 * SECONDS)
    checks[f"the matched workload makes 80% of bare envs on all cores ({matched:.0%})"] = matched >= 0.8
    verdict(checks)


if __name__ == "__main__":
    main()
