"""A replay's dimensions, worked out from the settings and checked."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marl_ray.algorithms.off_policy import ReplaySettings
from marl_ray.buffers.replay_store import ReplaySizes
from marl_ray.config.schema import Config
from marl_ray.data.image_coding import Coding, Codings
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import TrajectoryShape, leaves
from marl_ray.models.policy import Policy
from marl_ray.support.errors import InputError
from marl_ray.support.settings import Settings

DEFAULT_ROWS, DEFAULT_BYTES, DEFAULT_WARMUP = 500_000, 2**30, 2_000
MAX_SAMPLE_BYTES = 4 * 2**30
SHORTEST_USUAL_EPISODE = 50  # with shorter ones, a replay of stacked frames holds fewer rows than it has slots for


class Needs(NamedTuple):
    """What a buffer is planned from."""

    config: Config
    settings: Settings  # the algorithm's
    shape: TrajectoryShape
    envs: int  # in a whole batch
    policy: Policy
    codings: Callable[[], Codings]  # it makes a trial run
    steps: int | None  # in the budget, if episodes stay as long as they are at first

    @property
    def own_envs(self) -> int:
        """One learner's."""
        return -(-self.envs // self.config.learners)


def size_replay(needs: Needs) -> ReplaySizes:
    """Sizes are worked out for the whole replay, and then shared among the learners."""
    config, settings, shape, envs, policy, _, steps = needs
    assert isinstance(settings, ReplaySettings)
    spec, length, actors, learners = shape.spec, shape.length, policy.actors, config.learners
    codings = needs.codings() if settings.compact_images else ()
    if not config.has_workers:  # nobody would see a later image being rounded
        codings = tuple({name: it._replace(grid=None) for name, it in own.items()} for own in codings)
    sample_length = settings.sample_length or length
    if length % sample_length:
        raise InputError(f"algorithm.sample_length is {sample_length}, which does not divide batch.length {length}.")
    if sample_length < length and any(actor.layout.memory_size for actor in actors):
        raise InputError(
            "a policy with memory (--rnn or model.last_action) is replayed from where its memory was stored, so "
            f"algorithm.sample_length must equal batch.length. Set batch.length={sample_length} instead."
        )
    burn_in = length // 4 if settings.burn_in is None else settings.burn_in
    if burn_in > length:
        raise InputError(f"algorithm.burn_in is {burn_in}, and it can be at most batch.length, which is {length}.")
    shape = replace(shape, burn_in=burn_in if any(actor.state_size for actor in actors) else 0)
    slot = shape.blank(1)
    slot_bytes = sum(array.nbytes for array in leaves(slot))
    if (size := settings.sample_size * slot_bytes * sample_length // length) > MAX_SAMPLE_BYTES:
        raise InputError(
            f"a sample would take {size / 2**30:,.1f} GiB, and the limit is {MAX_SAMPLE_BYTES // 2**30} GiB. "
            "Lower algorithm.sample_size."
        )
    for step, own in zip(slot.steps.groups, codings, strict=False):
        slot_bytes -= sum(_bytes_saved(step.observations[name], coding, spec) for name, coding in own.items())
    if settings.replay_size is None:
        slots = max(envs, min(DEFAULT_ROWS // length, DEFAULT_BYTES // slot_bytes))
    elif (slots := -(-settings.replay_size // length)) < envs:
        raise InputError(
            f"algorithm.replay_size is {settings.replay_size:,}, less than one batch of {envs:,} envs x {length:,} "
            f"steps. Raise it to {envs * length:,}, or lower batch.envs."
        )
    rows = slots * length
    warmup = settings.replay_warmup or min(DEFAULT_WARMUP, rows, max(1, (steps or 2 * rows) // 2))
    if warmup > rows:
        raise InputError(
            f"learning would never start: algorithm.replay_warmup is {warmup:,}, but the replay holds only {rows:,} "
            "steps. Lower it, or raise algorithm.replay_size."
        )
    slots, envs, warmup, sample_size = (-(-it // learners) for it in (slots, envs, warmup, settings.sample_size))

    def room(coding: Coding) -> int:
        """For each agent's frames: enough even for a batch in which none comes twice."""
        return max(math.ceil(slots * _frames(coding, spec, length)), envs * (length + 1) * coding.depth)

    groups = zip(spec.groups, codings, strict=False)
    frames = tuple({name: len(group.agents) * room(it) for name, it in own.items()} for group, own in groups)
    return ReplaySizes(
        shape, envs, slots, slots * slot_bytes, warmup, sample_length, sample_size, codings, frames, settings
    )


def _bytes_saved(images: np.ndarray, coding: Coding, spec: Spec) -> int:
    """Of one slot's [T+1, 1, N, ...]."""
    held, (rows, _, agents) = images.size if coding.grid else images.nbytes, images.shape[:3]
    if coding.depth > 1:  # each row then holds the place of its newest frame
        held = math.ceil(held * _frames(coding, spec, rows - 1) / (coding.depth * rows)) + 8 * rows * agents
    return images.nbytes - held


def _frames(coding: Coding, spec: Spec, length: int) -> float:
    """For one agent in one slot: a frame for each row, and a whole stack at its start and at each episode's."""
    episode = min(spec.horizon or SHORTEST_USUAL_EPISODE, SHORTEST_USUAL_EPISODE)
    return length + 1 + (coding.depth - 1) * (1 + length / (episode + 1))
