"""What passes between a worker and the learner."""

from typing import Any, NamedTuple, NewType

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.stage import FIRST, Stage

# What tells a worker from every other of the run: the first version of this invocation, its slot, and its restarts.
Place = tuple[int, ...]
Ticket = NewType("Ticket", object)  # with which any role can fetch what another has shared
Payload = Any  # a trajectory or its gradient, as the two ends of a buffer agree


class Permit(NamedTuple):
    """The right to collect one fragment."""

    batch: int  # the update that the fragment is for or, for a gradient, the last that it may join
    fragment: int
    envs: int  # the fragment's width


class Games(NamedTuple):
    """Who played in each of a fragment's episodes, in self-play. Each is [episodes]."""

    pooled: np.ndarray  # whether an opponent from the pool took a side. If not, the rest mean nothing.
    opponents: np.ndarray  # its id
    sides: np.ndarray  # the learner's: 0 or 1


class Opponent(NamedTuple):
    id: int
    ticket: Ticket | None  # a snapshot's. A fixed opponent needs none.


class Fragment(NamedTuple):
    permit: Permit
    payload: Payload
    version: int  # of the weights that acted
    env_steps: int
    episodes: Episodes
    origin: tuple[int, ...] = (0,)  # its worker's place, then a serial that rises by 1 while the same envs go on
    worker: int = 0  # its worker's slot
    stage: int = FIRST.number  # in which it was played
    games: Games | None = None


class Weights(NamedTuple):
    version: int
    ticket: Ticket
    stage: Stage = FIRST  # to be played with them
    opponents: tuple[Opponent, ...] = ()
    taught: bool = False  # whether a teacher still counts


class Grant(NamedTuple):
    permit: Permit
    weights: Weights | None  # None if the worker has the newest
