"""A model of what limits MAPPO on mpe2's simple_spread with many workers, and real runs to check it against.

The model is made of processor times, each measured apart from any training run. They are counted in steps of a bare
env that is timed beside them, because the machine's speed drifts.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import Manager
from statistics import fmean
from threading import Barrier
from typing import NamedTuple

import ray
from threadpoolctl import threadpool_limits

from benchmarks import wire
from benchmarks.harness import (
    MPE2,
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

MODELLED, CHECKED, SECONDS = (1, 2, 16, 32, 64), (1, 2, 16), 25


class Model(NamedTuple):
    """What one step costs, in bare steps."""

    worker: float
    learner: float

    def cores(self, workers: int) -> float:
        """Bare cores' steps, if every process has a core."""
        return min(workers / self.worker, 1 / self.learner)


def _rollout_seconds(plan: Plan, together: Barrier) -> float:
    """Processor seconds for a step."""
    threadpool_limits(1)  # as Ray does for a worker
    worker, permit = Worker(plan, (0,)), Permit(0, 0, plan.part_envs(plan.config.workers))
    worker.collect(permit)
    together.wait()
    began, until, steps = time.process_time(), time.monotonic() + 6, 0
    while time.monotonic() < until:
        steps += worker.collect(permit).env_steps
    return (time.process_time() - began) / steps


def rollout_cost(plan: Plan, crowd: int) -> float:
    """Among `crowd` processes, because those that take turns on a core empty each other's caches."""
    before = bare_rate_on_all_cores(2)
    with Manager() as manager, ProcessPoolExecutor(crowd) as pool:
        seconds = fmean(pool.map(_rollout_seconds, [plan] * crowd, [manager.Barrier(crowd)] * crowd))
    return seconds * (before + bare_rate_on_all_cores(2)) / 2 / os.cpu_count()


def fit() -> tuple[dict[int, Model], dict[int, Model], float]:
    """By workers: with a core each, and crowded on this machine. Then the cores that Ray's own processes take."""
    plans = {workers: wire.recipe("mappo", workers) for workers in MODELLED}
    with scratch():
        wire.start_ray()
        costs = {workers: wire.measure(plan) for workers, plan in plans.items()}
        ray.shutdown()

    def model(workers: int, crowd: int) -> Model:
        own = costs[workers]
        return Model(rollout_cost(plans[workers], crowd) + own.pushing / own.bare, own.learner / own.bare)

    apart = {workers: model(workers, os.cpu_count()) for workers in MODELLED}
    crowded = {workers: apart[workers] if workers <= os.cpu_count() else model(workers, workers) for workers in CHECKED}
    return apart, crowded, fmean(it.standing for it in costs.values())


def real_run(*words: object) -> float:
    """Steps a second, as a share of bare envs on all cores."""
    before = bare_rate_on_all_cores(4)
    with scratch() as folder:
        train(folder / "run", "--env", MPE2, "--seconds", SECONDS, *words, "--set", "evaluation.episodes=0")
        first, *_, last = [line for line in lines(folder / "run")[:-1] if "policy_lag_max" in line]
    return rate_between(first, last) / ((before + bare_rate_on_all_cores(4)) / 2)


def main() -> None:
    describe_machine()
    models, crowded, standing = fit()
    print(f"the driver and Ray's own processes take {standing:.2f} cores")
    for workers, model in models.items():
        supply, demand = workers / model.worker, 1 / model.learner
        print(f"{workers} workers, in bare cores' steps: they make {supply:.1f}, and the learner takes {demand:.1f}")
    checks, cores = {}, os.cpu_count()
    for workers in CHECKED:
        model = crowded[workers]
        predicted = min(model.cores(workers), (cores - standing) / (model.worker + model.learner)) / cores
        measured = real_run("--workers", workers, "--worker-cpus", 0.1, "--set", "step_cost=quick")
        target = f"{workers} workers: the model's {predicted:.0%} of bare envs on all cores is near {measured:.0%}"
        checks[target] = abs(predicted / measured - 1) < 1 / 3
    matched = real_run("--config", "matched", "--seconds", 2 * SECONDS)
    checks[f"the matched workload makes 80% of bare envs on all cores ({matched:.0%})"] = matched >= 0.8
    verdict(checks)


if __name__ == "__main__":
    main()
