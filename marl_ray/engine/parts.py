"""What passes between a worker and the learner."""

from typing import Any, NamedTuple

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.stage import FIRST, Stage

# What tells a worker from every other of the run: the first version of this invocation, its slot, and its restarts.
Place = tuple[int, ...]


class Permit(NamedTuple):
    """The right to collect one part."""

    batch: int  # the update that the part is for or, for a gradient, the last that it may join
    part: int
    envs: int  # the part's width


class Games(NamedTuple):
    """Who played in each of a part's episodes, in self-play. Each is [episodes]."""

    pooled: np.ndarray  # whether an opponent from the pool took a side. If not, the rest mean nothing.
    opponents: np.ndarray  # its id
    sides: np.ndarray  # the learner's: 0 or 1


class Opponent(NamedTuple):
    id: int
    ticket: Any  # with which a worker fetches a snapshot. A fixed opponent needs none.


class Part(NamedTuple):
    permit: Permit
    payload: Any  # the trajectory, or its gradient
    version: int  # of the weights that acted
    env_steps: int
    episodes: Episodes
    origin: tuple[int, ...] = (0,)  # its worker's place, then a serial that rises by 1 while the same envs go on
    worker: int = 0  # its worker's slot
    stage: int = FIRST.number  # in which it was played
    games: Games | None = None


class Weights(NamedTuple):
    version: int
    ticket: Any  # with which a worker fetches them
    stage: Stage = FIRST  # to be played with them
    opponents: tuple[Opponent, ...] = ()


class Grant(NamedTuple):
    permit: Permit
    weights: Weights | None  # None if the worker has the newest
