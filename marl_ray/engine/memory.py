"""Whether a learner's networks, batches and gradient steps fit in its machine's memory."""

from contextlib import suppress
from typing import Any

import psutil
import torch
from torch import Tensor

from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.off_policy import Sample
from marl_ray.config.plan import Plan
from marl_ray.data.trajectory import blank_trajectory, leaves, map_arrays, row_bytes
from marl_ray.support.errors import InputError
from marl_ray.support.machine import memory

STATE_COPIES = 2  # beyond those that exist at the start: the next commit, and the check for NaN
PEAK_FACTOR = 1.5  # a gradient step's peak, over what its graph keeps for the backward pass


def available_bytes() -> float:
    """What this process can still take: the free memory, or less under a limit such as `ulimit -v`."""
    free, process = memory().available, psutil.Process()
    limit = process.rlimit(psutil.RLIMIT_AS)[0] if hasattr(process, "rlimit") else -1
    return free if limit < 0 else min(free, limit - process.memory_info().vms)


def check_memory(plan: Plan, algorithm: Algorithm, available: float) -> None:
    """For a learner on a CPU, which has been made but has not yet learned."""
    batch = sum(array.nbytes for array in leaves(plan.blank_trajectory(1))) * plan.batch_envs
    needs = {
        "copies of the networks": STATE_COPIES * sum(it.nbytes for it in algorithm.state_dict().values()),
        "waiting batches": 0 if plan.feed == "gradients" else (plan.max_lag(1) + 2) * batch,
        "a gradient step": _gradient_step_bytes(plan, algorithm, available),
    }
    if (total := sum(needs.values())) > available:
        shares = ", ".join(f"{size / 2**30:,.1f} for {what}" for what, size in needs.items() if size > total / 50)
        smaller = "algorithm.sample_size" if plan.replay else "batch.envs or batch.length"
        raise InputError(
            f"the learner would need about {total / 2**30:,.1f} GiB more ({shares}), but it has "
            f"{available / 2**30:,.1f} GiB. Lower {smaller}, or make the networks narrower."
        )


def _gradient_step_bytes(plan: Plan, algorithm: Algorithm, available: float) -> float:
    """From a trial on one sequence, which is made only if a generous bound comes near what there is."""
    if plan.feed == "gradients":  # workers take those
        return 0
    minibatches = getattr(algorithm.settings, "minibatches", 1)
    sequences = plan.replay.sample_size if plan.replay else plan.batch_envs / minibatches
    length = plan.replay.sample_length if plan.replay else plan.batch_length
    widths = sum(it.shape[-1] + it.shape[-2] for it in algorithm.parameters() if it.ndim > 1)
    if sequences * (length + 1) * (16 * len(plan.spec.agents) * widths + 100 * row_bytes(plan.spec)) < available / 2:
        return 0
    with torch.random.fork_rng(devices=[]):
        trial, graph = plan.make_algorithm(), _GraphSize()
        batch = blank_trajectory(plan.spec, length, 1 if plan.replay else minibatches, plan.layouts, 1, plan.episodic)
        for group in batch.steps.groups:
            group.status[:] = 0
        batch = map_arrays(torch.from_numpy, batch)
        graph.ignore(trial.parameters())
        # If the trial fails, so will training, which reports it.
        with suppress(Exception), torch.autograd.graph.saved_tensors_hooks(graph.keep, graph.release):
            _learn_once(trial, plan, batch)
    return PEAK_FACTOR * graph.largest * sequences


def _learn_once(trial: Any, plan: Plan, batch: Any) -> None:
    if plan.replay is None:
        trial.update(batch, 0.0, torch.Generator())
        return
    for _ in range(getattr(trial.settings, "actor_delay", 1)):
        trial.learn(Sample(batch, 0, plan.replay.sample_length, torch.ones(1)), 0.0)


class _GraphSize:
    """The most bytes that autograd has kept between two backward passes."""

    def __init__(self) -> None:
        self.largest = 0
        self._kept: dict[int, int] = {}
        self._ignored: set[int] = set()

    def ignore(self, tensors: Any) -> None:
        self._ignored |= {it.untyped_storage().data_ptr() for it in tensors}

    def keep(self, tensor: Tensor) -> Tensor:
        storage = tensor.untyped_storage()
        if storage.data_ptr() not in self._ignored:
            self._kept[storage.data_ptr()] = storage.nbytes()
            self.largest = max(self.largest, sum(self._kept.values()))
        return tensor.detach()

    def release(self, tensor: Tensor) -> Tensor:
        self._kept.clear()
        return tensor
