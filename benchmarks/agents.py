"""Time and memory for each agent's observation, at 10 and at 100 agents that each observe 3 numbers."""

import time
from statistics import median

import torch
from torch.profiler import profile

from benchmarks.harness import verdict
from marl_ray import Config
from marl_ray.data.trajectory import leaves
from marl_ray.launch.plan import make_plan
from marl_ray.learner.learner import Learner
from marl_ray.rollout.messages import Permit
from marl_ray.rollout.worker import Worker
from tests.making import collect, learn, pair, tensors
from tests.toys import toy


def cost(algo: str, agents: int) -> tuple[float, float]:
    """Seconds, and bytes that are sent or that torch allocates, for one agent's step to be collected and learned."""
    algo, _, critic = algo.partition(" ")
    replay = {"replay_warmup": 1, "replay_size": 2048, "replay_ratio": 2} if algo in ("qmix", "iddpg", "maddpg") else {}
    settings = {
        "algo": algo,
        "env_kwargs": {"agents": agents},
        "batch": {"envs": 16, "length": 16},
        "algorithm": replay | ({"critic": critic} if critic else {}),
    }
    plan = make_plan(Config(env=toy("tasks:Echo"), **settings))
    learner, worker = Learner(plan.learner, torch.device("cpu"), None), Worker(plan.worker, (0,))

    def cycle() -> tuple[float, int]:
        began = time.process_time()
        worker.load(learner.version, learner.weights())
        learn(learner, part := worker.collect(Permit(learner.version, 0, 16)))
        return time.process_time() - began, sum(getattr(it, "nbytes", 0) for it in leaves(part.payload))

    seconds, sent = min(cycle() for _ in range(4))
    with profile(profile_memory=True) as profiler:
        cycle()
    allocated = sum(max(0, event.self_cpu_memory_usage) for event in profiler.events())
    return seconds / (256 * agents), (sent + allocated) / (256 * agents)


def critic_seconds(agents: int, teams: str) -> float:
    """For one agent's step in a gradient step of the attention critic."""
    settings = {"env_kwargs": {"agents": agents}, "teams": teams, "algorithm": {"critic": "attention"}}
    learner, worker = pair(**settings, batch={"envs": 16, "length": 16})
    rows, times = learner.algorithm.prepare(tensors(collect(worker, envs=16).payload))[1], []
    for _ in range(10):
        began = time.process_time()
        learner.algorithm.critic_step(rows, 0.0)
        times.append(time.process_time() - began)
    return median(times) / (256 * agents)


def main() -> None:
    torch.set_num_threads(1)
    checks = {}
    for algo in ("mappo flat", "mappo attention", "ippo", "a3c", "qmix", "pqn", "iddpg", "maddpg"):
        few, many = cost(algo, 10), cost(algo, 100)
        shown = (f"{seconds * 1e6:.0f} us and {size / 1e3:.0f} kB" for seconds, size in (few, many))
        print(f"{algo:<15}", " at 10 agents; ".join(shown), "at 100", flush=True)
        checks[f"{algo} costs no more for each agent at 100"] = many[0] <= few[0] and many[1] <= few[1]
    for teams in ("all", "none"):
        few, many = critic_seconds(10, teams), critic_seconds(100, teams)
        print(f"the attention critic alone, teams={teams}: {few * 1e6:.1f} us at 10 agents; {many * 1e6:.1f} us at 100")
        checks[f"with teams={teams}, it costs at most 3 times as much for each agent at 100"] = many <= 3 * few
    verdict(checks)


if __name__ == "__main__":
    main()
