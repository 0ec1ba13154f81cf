"""A rollout of VMAS on tensors against one on NumPy arrays, on one CPU thread."""

import time
from statistics import median

import torch
from threadpoolctl import threadpool_limits

from benchmarks.harness import verdict
from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.engine.parts import Permit
from marl_ray.engine.tensor_worker import TensorWorker
from marl_ray.engine.worker import Worker

SCENARIOS, PAIRS = ("simple_spread", "balance", "navigation"), 24


def ratio(scenario: str) -> float:
    """The median over pairs of rollouts, after those in which the first episodes end."""
    plan = make_plan(Config(env=f"vmas:{scenario}"))
    policy = plan.make_policy()
    workers = [Worker(plan, (0,)), TensorWorker(plan, (0,), policy, torch.device("cpu"))]
    workers[0].load(0, {name: it.numpy() for name, it in policy.state_dict().items()})
    seconds: list[list[float]] = [[], []]
    for _ in range(4 + PAIRS):
        for worker, own in zip(workers, seconds, strict=True):
            began = time.perf_counter()
            worker.collect(Permit(0, 0, plan.batch_envs))
            own.append(time.perf_counter() - began)
    on_numpy, on_tensors = (plan.batch_envs * plan.batch_length * PAIRS / sum(it[4:]) for it in seconds)
    print(f"{scenario}: {on_numpy:,.0f} rows/s on NumPy, {on_tensors:,.0f} on tensors", flush=True)
    return median(a / b for a, b in zip(seconds[0][4:], seconds[1][4:], strict=True))


def main() -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        ratios = {scenario: ratio(scenario) for scenario in SCENARIOS}
    verdict({f"tensors are as fast on {name}: {it:.2f} times": it >= 1 for name, it in ratios.items()})


if __name__ == "__main__":
    main()
