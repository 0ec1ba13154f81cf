"""The learner alone, in steps a second: on the CPU and on a GPU if there is one, eager and compiled. It needs no Ray.

Each timed update takes in a batch from the host, learns, checks and commits its state, and copies out its weights.
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any

import torch

from marl_ray import Config
from marl_ray.config.layers import merge
from marl_ray.launch.plan import make_plan
from marl_ray.learner.devices import prepare_gpu
from marl_ray.learner.learner import Learner
from marl_ray.rollout.messages import Permit
from marl_ray.rollout.worker import Worker
from marl_ray.runtime.capacity import MAX_LEARNER_THREADS
from marl_ray.runtime.roles.process import reuse_freed_memory

SECONDS, REPEATS, WARM_UPDATES = 0.4, 3, 4
WIDE = {"batch": {"envs": 4096}, "model": {"hidden": [512, 512]}, "algorithm": {"critic_hidden": [512, 512]}}
EVERY_WAY = ("cpu off", "cuda off", "cuda graphs", "cuda torch")
UNCOMPILED, ON_A_GPU = EVERY_WAY[:3], EVERY_WAY[1:3]
WORKLOADS: dict[str, tuple[dict[str, Any], tuple[str, ...]]] = {  # each with its devices and their `compile`
    "MAPPO": ({}, EVERY_WAY),
    "MAPPO, 4,096 envs": ({"batch": {"envs": 4096}}, UNCOMPILED),
    "the same, 512 wide": (WIDE, ON_A_GPU),
    "the same, in bf16": (merge(WIDE, {"algorithm": {"bf16": True}}), ON_A_GPU),
    "MAPPO, GRU": ({"rnn": "gru"}, UNCOMPILED),
    "MAPPO, 84 x 84 pictures": ({"env": f"{Path(__file__).with_name('pictures.py')}:Pictures"}, UNCOMPILED),
    "QMIX": ({"algo": "qmix"}, EVERY_WAY),
    "MADDPG": ({"algo": "maddpg"}, UNCOMPILED),
}


class Timed:
    def __init__(self, settings: dict[str, Any], device: str) -> None:
        plan, began = make_plan(Config.parse(settings)), time.perf_counter()
        self._learner, worker = Learner(plan.learner, torch.device(device), None), Worker(plan.worker, (0,))
        worker.load(0, self._learner.weights())
        self._part = worker.collect(Permit(0, 0, plan.config.batch.envs))
        for _ in range(WARM_UPDATES):
            self._update()
        self.starting_seconds = time.perf_counter() - began

    def _update(self) -> None:
        assert self._learner.update([self._learner.buffer.stage(self._part)], 0.5).learned
        self._learner.weights()

    def rate(self) -> float:
        began, updates = time.perf_counter(), 0
        while (seconds := time.perf_counter() - began) < SECONDS:
            self._update()
            updates += 1
        return updates * self._part.env_steps / seconds


def _measure(name: str, device: str, threads: int, ready: Any, turn: Any) -> dict[str, dict[str, float]]:
    reuse_freed_memory()
    torch.set_num_threads(threads if device == "cpu" else 1)
    settings, ways = WORKLOADS[name]
    try:
        if device == "cuda":
            prepare_gpu(0)
        launches = [it.split()[1] for it in ways if it.startswith(device)]
        made = {launch: Timed(settings | {"compile": launch}, device) for launch in launches}
    finally:
        ready.wait()
    with turn:
        return {
            f"{device} {launch}": {"rate": median(it.rate() for _ in range(REPEATS)), "start": it.starting_seconds}
            for launch, it in made.items()
        }


def measure(names: list[str], devices: list[str], threads: int) -> dict[str, dict[str, dict[str, float]]]:
    """All start and compile side by side, and are then timed one at a time."""
    jobs = [(name, it) for name in names for it in devices if f"{it} off" in WORKLOADS[name][1]]
    context = multiprocessing.get_context("spawn")
    found: dict[str, dict[str, dict[str, float]]] = {name: {} for name in names}
    with context.Manager() as manager, ProcessPoolExecutor(len(jobs), context) as pool:
        shared = manager.Barrier(len(jobs)), manager.Lock()
        for (name, _), future in [(job, pool.submit(_measure, *job, threads, *shared)) for job in jobs]:
            found[name] |= future.result()
            for way, it in future.result().items():
                print(f"{name:<24} {way:<12} {it['rate']:>11,.0f} steps/s after {it['start']:.0f} s", flush=True)
    return found


def usual_threads() -> int:
    return min(max(1, (os.cpu_count() or 1) // 2), MAX_LEARNER_THREADS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", default=list(WORKLOADS))
    parser.add_argument("--devices", nargs="+", default=["cpu", "cuda"][: 1 + torch.cuda.is_available()])
    given = parser.parse_args()
    measure(given.workloads, given.devices, usual_threads())


if __name__ == "__main__":
    main()
