"""The learner alone, in steps a second, on the CPU and on a GPU if there is one. It needs no Ray."""

import time
from itertools import product

import torch

from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.engine.learner import Learner
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from tests.making import learn

SECONDS = 4
WORKLOADS = {
    "mappo": {},
    "mappo, gru": {"rnn": "gru"},
    "mappo, 512 wide": {"model": {"hidden": [512, 512]}, "algorithm": {"critic_hidden": [512, 512]}},
    "qmix": {"algo": "qmix"},
}


def rate(settings: dict, device: str, bf16: bool) -> float:
    """Staging is timed too, though in a run it overlaps the update before."""
    plan = make_plan(Config.parse(settings | {"algorithm": settings.get("algorithm", {}) | {"bf16": bf16}}))
    learner = Learner(plan, torch.device(device), None)
    part = Worker(plan, (0,)).collect(Permit(0, 0, plan.batch_envs))
    marks: list[float] = []
    while len(marks) < 3 or marks[-1] - marks[0] < SECONDS:  # the first update warms up
        permit = Permit(learner.version, 0, plan.batch_envs)
        learn(learner, part._replace(permit=permit, version=learner.version), progress=0.5)
        marks.append(time.perf_counter())
    return (len(marks) - 1) * part.env_steps / (marks[-1] - marks[0])


def main() -> None:
    gpu = torch.cuda.is_available()
    print(f"{torch.get_num_threads()} CPU threads; {torch.cuda.get_device_name() if gpu else 'no GPU'}")
    for (name, settings), device in product(WORKLOADS.items(), ["cpu"] + ["cuda"] * gpu):
        plain, half = (rate(settings, device, bf16) for bf16 in (False, True))
        print(f"{name:<16} {device:<5} {plain:>10,.0f} steps/s, {half:>10,.0f} with bf16", flush=True)


if __name__ == "__main__":
    main()
