"""A model of what limits MAPPO on mpe2's simple_spread with many workers, and real runs to check it against.

The model is made of processor times, each measured apart from any training run. They are taken among as many processes
as will share the cores, because processes that take turns empty each other's caches.
"""

import os
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from typing import NamedTuple

import numpy as np
import torch

from benchmarks import wire
from benchmarks.harness import MPE2, describe_machine, rate_between, scratch, train, verdict
from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.data.trajectory import leaves
from marl_ray.engine.learner import Learner
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from tests.making import lines

ROWS, SECONDS = 16, 3
CHECKED = [(1, 8), (8, 1)]  # workers, and the envs of each: first with a core for every busy process, then crowded
STEPS = ROWS * 25 / 26  # in a message from one env
NETWORK_BYTES = 1.25e9  # a second: 10 Gbit/s


class Work(NamedTuple):
    """Processor seconds."""

    rollout: float
    update: float
    bytes: int  # in a message


def _timed(job) -> float:
    job()
    began, count = time.process_time(), 0
    while (spent := time.process_time() - began) < SECONDS:
        job()
        count += 1
    return spent / count


def work(workers: int, envs: int) -> Work:
    torch.set_num_threads(1)
    plan = make_plan(Config(env=MPE2, batch={"envs": workers * envs, "length": ROWS}))
    worker, learner = Worker(plan, (0,)), Learner(plan, torch.device("cpu"), None)
    delivery, weights = worker.collect(Permit(0, 0, envs)), learner.weights()

    def update() -> None:
        for part in range(workers):
            learner.receive(delivery._replace(permit=Permit(learner.version, part, envs), version=learner.version))
        learner.update(0.5)

    def roll_out() -> None:
        worker.load(0, weights)
        worker.collect(Permit(0, 0, envs))

    return Work(_timed(roll_out), _timed(update), sum(it.nbytes for it in leaves(delivery.payload)))


def batch_seconds(workers: int, envs: int, crowd: int, costs: wire.Costs) -> dict[str, float]:
    """What one batch asks of each part of the system."""
    with ProcessPoolExecutor(crowd, get_context("spawn")) as pool:
        own = Work(*np.mean(list(pool.map(work, [workers] * crowd, [envs] * crowd)), 0))
    small, large, sync = costs
    message = small.learner + (own.bytes - small.bytes) * (large.learner - small.learner) / (large.bytes - small.bytes)
    return {
        "a worker": own.rollout + small.sender + sync.sender,
        "receiving": workers * message,
        "updating": own.update,
        "the driver": workers * sync.driver,
        "Ray's own processes": workers * (small.daemons + sync.daemons),
        "the network": workers * own.bytes / NETWORK_BYTES,
    }


def check(workers: int, envs: int, costs: wire.Costs) -> tuple[float, float]:
    """Steps a second on this machine: as predicted, and as measured."""
    seconds = batch_seconds(workers, envs, max(workers, os.cpu_count()), costs)
    learner = seconds["receiving"] + seconds["updating"]
    in_all = workers * seconds["a worker"] + learner + seconds["the driver"] + seconds["Ray's own processes"]
    words = ["--env", MPE2, "--workers", workers, "--worker-cpus", 0.1, "--seconds", 45, "--set"]
    with scratch() as folder:
        train(folder / "run", *words, f"batch.envs={workers * envs}", f"batch.length={ROWS}", "evaluation.episodes=0")
        history = lines(folder / "run")
    first, *_, last = [line for line in history[:-1] if line["workers"] == workers][1:]
    predicted = workers * envs * STEPS / max(in_all / os.cpu_count(), learner, seconds["a worker"])
    return predicted, rate_between(first, last)


def main() -> None:
    describe_machine()
    costs, checks = wire.measure(), {}
    for workers in (64, 1000):
        seconds = batch_seconds(workers, 1, os.cpu_count(), costs)
        seconds["the learner"] = seconds["receiving"] + seconds["updating"]
        print(f"{workers} workers:", {name: f"{workers * STEPS / it:,.0f} steps/s" for name, it in seconds.items()})
    for workers, envs in CHECKED:
        predicted, measured = check(workers, envs, costs)
        target = f"{workers} x {envs} envs: the model's {predicted:,.0f} steps/s are within a third of {measured:,.0f}"
        checks[target] = abs(predicted / measured - 1) < 1 / 3
    verdict(checks)


if __name__ == "__main__":
    main()
