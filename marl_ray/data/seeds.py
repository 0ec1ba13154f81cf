"""Every random stream of a run, from its one seed."""

import random
import sys
from collections.abc import Iterator
from enum import IntEnum
from itertools import count as counting
from typing import Any

import numpy as np

_GOLDEN, _WORD = 0x9E3779B97F4A7C15, 2**64 - 1


class Stream(IntEnum):
    LEARNER = 0
    WORKER = 1
    EVALUATOR = 2  # during training
    EVALUATION = 3  # afterwards, so that the best checkpoint is not judged on the episodes that chose it
    LEAGUE = 4  # which opponents self-play meets
    PLAYER = 5  # the choices of one who samples, or plays at random
    GLOBALS = 6
    SPACES = 7  # an env's action spaces
    POPULATION = 8
    RESAMPLING = 9
    RECORDING = 10


def draw_seeds(seed: int, stream: Stream, *place: int, count: int = 1) -> list[int]:
    """`count` 32-bit seeds that depend on the seed, the stream and every number of `place`, but not on `count`."""
    sequence = np.random.SeedSequence(seed, spawn_key=(stream.value, *place))
    return [int(value) for value in sequence.generate_state(count)]


def draw_seed(seed: int, stream: Stream, *place: int) -> int:
    return draw_seeds(seed, stream, *place)[0]


def episode_seeds(first: int) -> Iterator[int]:
    """For the episodes of one copy of an env. They have 31 bits, as simulators in C++ take no more.

    Those after the first come from SplitMix64, which is quick enough for episodes of one step.
    """
    yield first % 2**31
    for number in counting(1):
        z = (first + number * _GOLDEN) & _WORD
        z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 & _WORD
        yield ((z ^ z >> 27) * 0x94D049BB133111EB & _WORD) >> 33


def seed_globals(seed: int) -> None:
    """For envs that draw from Python's, NumPy's or torch's global generator instead of their seed."""
    for_python, for_numpy, for_torch = draw_seeds(seed, Stream.GLOBALS, count=3)  # with one seed, two draw alike
    random.seed(for_python)
    np.random.seed(for_numpy)
    if torch := sys.modules.get("torch"):  # a worker may do without it
        torch.default_generator.manual_seed(for_torch)


RandomStates = tuple[Any, ...]


def swap_globals(states: RandomStates | None) -> RandomStates:
    """Put these in place of the global generators' states, if there are any. Returns those that were there."""
    torch = sys.modules.get("torch")
    before = random.getstate(), np.random.get_state(), torch and torch.get_rng_state()
    if states:
        random.setstate(states[0])
        np.random.set_state(states[1])
        if torch and states[2] is not None:
            torch.set_rng_state(states[2])
    return before
