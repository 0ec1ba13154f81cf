"""Independent random streams from one seed."""

import random
import sys
from enum import IntEnum

import numpy as np


class Stream(IntEnum):
    LEARNER = 0
    WORKER = 1
    EVALUATOR = 2  # during training
    EVALUATION = 3  # afterwards, so that the best checkpoint is not judged on the episodes that chose it
    LEAGUE = 4  # opponents in self-play


def draw_seeds(seed: int, stream: Stream, *place: int, count: int = 1) -> list[int]:
    """`count` 32-bit seeds that depend on the run's seed, the stream and every number of `place`."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream.value, *place))
    return [int(value) for value in sequence.generate_state(count)]


def seed_globals(seed: int) -> None:
    """For envs that draw from Python's, NumPy's or torch's global generator instead of their seed."""
    random.seed(seed)
    np.random.seed(seed)
    if torch := sys.modules.get("torch"):  # a worker may do without it
        torch.default_generator.manual_seed(seed)
