"""What `isolate_envs` costs a worker on an env that takes 5 ms a step: asleep, or busy on the one core that it has."""

import os
import time
from statistics import median

from benchmarks.harness import describe_machine, verdict
from benchmarks.sleepy import Sleepy
from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker

STEP_SECONDS, ROUNDS = 0.005, 7


class Busy(Sleepy):
    def step(self, actions):
        until = time.process_time() + STEP_SECONDS
        while time.process_time() < until:
            pass
        return super().step(actions)


def cost(env: type, sleep: float, envs: int) -> float:
    """The share by which isolation lengthens a rollout. The two workers take turns."""
    settings = {"env_kwargs": {"sleep": sleep}, "batch": {"envs": 4, "length": 200 // envs}}
    workers = [Worker(make_plan(Config(env=env, isolate_envs=it, **settings)), (0,)) for it in (False, True)]

    def seconds(worker: Worker) -> float:
        began = time.perf_counter()
        worker.collect(Permit(0, 0, envs))
        return time.perf_counter() - began

    _, *rounds = [list(map(seconds, workers)) for _ in range(ROUNDS + 1)]
    for worker in workers:
        worker.close()
    return median(apart / together for together, apart in rounds) - 1


def main() -> None:
    describe_machine()
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    checks = {}
    for env, sleep in ((Busy, 0), (Sleepy, STEP_SECONDS)):
        for envs in (1, 4):
            found = cost(env, sleep, envs)
            checks[f"{env.__name__}, {envs} to a worker: isolation costs under 15% ({found:+.1%})"] = found < 0.15
    verdict(checks)


if __name__ == "__main__":
    main()
