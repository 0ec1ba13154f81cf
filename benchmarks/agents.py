"""Time and memory for each agent's observation, with defaults, at 100 and at 1,000 agents that are in no team."""

import sys
import time

import torch
from torch.profiler import profile

from benchmarks.harness import verdict
from marl_ray import Config
from marl_ray.data.trajectory import leaves
from marl_ray.launch.plan import make_plan
from marl_ray.learner.learner import Learner
from marl_ray.rollout.messages import Permit
from marl_ray.rollout.worker import Worker
from tests.making import learn
from tests.toys import toy


def cost(algo: str, agents: int) -> tuple[float, float]:
    """Seconds, and bytes that are sent or that torch allocates, for one agent's step to be collected and learned."""
    replay = {"replay_warmup": 1, "replay_size": 512, "replay_ratio": 2} if algo in ("qmix", "iddpg", "maddpg") else {}
    settings = {
        "algo": algo,
        "env_kwargs": {"agents": agents},
        "teams": "none",
        "batch": {"envs": 4, "length": 16},
        "algorithm": replay,
    }
    plan = make_plan(Config(env=toy("tasks:Echo"), **settings))
    learner, worker = Learner(plan.learner, torch.device("cpu"), None), Worker(plan.worker, (0,))

    def cycle() -> tuple[float, int]:
        began = time.process_time()
        worker.load(learner.version, learner.weights())
        learn(learner, part := worker.collect(Permit(learner.version, 0, 4)))
        return time.process_time() - began, sum(getattr(it, "nbytes", 0) for it in leaves(part.payload))

    seconds, sent = min(cycle() for _ in range(4))
    with profile(profile_memory=True) as profiler:
        cycle()
    allocated = sum(max(0, event.self_cpu_memory_usage) for event in profiler.events())
    return seconds / (64 * agents), (sent + allocated) / (64 * agents)


def main() -> None:
    torch.set_num_threads(1)
    checks = {}
    for algo in sys.argv[1:] or ("mappo", "ippo", "a3c", "qmix", "pqn", "iddpg"):
        few, many = cost(algo, 100), cost(algo, 1000)
        shown = (f"{seconds * 1e6:.0f} us and {size / 1e3:.0f} kB" for seconds, size in (few, many))
        print(f"{algo:<6}", " at 100 agents; ".join(shown), "at 1,000", flush=True)
        checks[f"{algo} costs at most 1.5 times as much for each"] = many[0] <= 1.5 * few[0] and many[1] <= 1.5 * few[1]
    verdict(checks)


if __name__ == "__main__":
    main()
