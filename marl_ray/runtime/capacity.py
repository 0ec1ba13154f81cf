"""How many workers to run, and why."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from marl_ray.config.schema import Config
from marl_ray.launch.resolve import Resolved
from marl_ray.runtime.base import Capacity, Threads

WORKER_BYTES = 200 * 2**20  # a process that has imported torch
MOST_BATCHED_WORKERS = 8  # by default, for an env that steps a whole batch in one call
MAX_LEARNER_THREADS = 8  # small networks gain nothing from more


class Node(NamedTuple):
    cpus: float
    memory: float


def plan_capacity(
    run: Resolved, nodes: Sequence[Node], free_cpus: float, can_grow: bool, autoscaled: bool = False
) -> Capacity:
    """`nodes` starts with the driver's. The learner and the evaluator reserve no CPU.

    Workers wait for room on any cluster that `can_grow`, but the recipe counts on them only if it is `autoscaled`.
    With a Python env the learner is mostly idle, and with a native one the workers are, so sharing costs little.
    """
    config, scale = run.config, run.scale

    cpus, most_memory = int(sum(node.cpus for node in nodes)), max(node.memory for node in nodes)
    if not config.has_workers:
        why = "the learner steps the envs itself, as tensors on its own device (rollouts)"
        why = "the learner reads the data itself" if config.data else why
        return Capacity(0, 0, why, _learner_threads(config, int(nodes[0].cpus)), cpus, most_memory)

    def in_cpus(cpus: float) -> int:
        return math.floor(cpus / config.worker_cpus + 1e-6)

    by_cpus = min(sum(in_cpus(node.cpus) for node in nodes), in_cpus(free_cpus))
    room = min(by_cpus, sum(min(in_cpus(node.cpus), int(node.memory // WORKER_BYTES)) for node in nodes))
    if config.workers is not None:
        wanted, why = config.workers, "as asked"
    elif config.local:
        wanted, why = 1, "all that one process can use"
    elif scale.learner_limits and run.spec.native:
        wanted, why = (
            max(1, min(int(free_cpus) // 4, MOST_BATCHED_WORKERS)),
            "enough to keep the learner busy with a native env",
        )
    else:
        wanted, why = max(1, min(room, int(free_cpus))), "one for each free CPU"
    possible = wanted if autoscaled else max(1, min(wanted, room))
    if scale.most_workers and wanted > scale.most_workers:
        wanted, why = scale.most_workers, scale.why_no_more
    if wanted < config.learners:
        wanted, why = config.learners, "one for each learner"
    fit = min(wanted, room)
    if fit < wanted:
        why = f"{free_cpus:g} CPUs are free, and each reserves {config.worker_cpus:g} (--worker-cpus)"
        if room < by_cpus:
            why = f"memory has room for no more, at {WORKER_BYTES >> 20} MB each"
        if can_grow:
            why += "; more join when the cluster has room"

    threads = 1
    if scale.learner_limits and not run.spec.native:
        threads = int(nodes[0].cpus) - (0 if config.local else fit)  # workers may fill its node first
    elif scale.learner_limits:
        threads = int(nodes[0].cpus) - (0 if config.local else fit if len(nodes) == 1 else 0)
    wanted = wanted if can_grow else max(fit, config.learners)
    lent = min(int(nodes[0].cpus), max(threads, 1) + int(fit * config.worker_cpus))
    return Capacity(wanted, fit, why, _learner_threads(config, threads, lent), cpus, most_memory, possible)


def _learner_threads(config: Config, cores: int, with_workers: int = 0) -> Threads:
    """Each learner's, of the cores that they have between them, and of those that they have while workers wait."""
    own, most = (min(max(it // config.learners, 1), MAX_LEARNER_THREADS) for it in (cores, max(cores, with_workers)))
    if config.learner_threads:
        return Threads(config.learner_threads, config.learner_threads)
    # Sums are rounded by how they are shared out, and a synchronous run must repeat.
    return Threads(own, own if config.local or config.max_lag == 0 or config.learners > 1 else most)
