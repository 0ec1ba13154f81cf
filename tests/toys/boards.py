"""A user's board game, and forms of it that a copy cannot stand in for."""

import threading

import numpy as np

from benchmarks.gomoku import Gomoku


class Three(Gomoku):
    def __init__(self):
        super().__init__(3, 3)


class Locked(Three):
    def __init__(self):
        super().__init__()
        self.lock = threading.Lock()


class Remote(Three):
    """Its stones are kept elsewhere, as those of a game in C are."""

    boards = {}  # noqa: RUF012

    def __init__(self):
        super().__init__()
        self.handle = len(self.boards)
        self.boards[self.handle] = None

    @property
    def _stones(self):
        return self.boards[self.handle]

    @_stones.setter
    def _stones(self, stones):
        self.boards[self.handle] = stones


class Forgetful(Three):
    def __deepcopy__(self, memo):
        (fresh := type(self)()).reset()
        return fresh


class Dealt(Three):
    """Chance places the first stone."""

    def reset(self, seed=None, options=None):
        super().reset()
        self._stones[(*np.random.default_rng(seed).integers(3, size=2), 1)] = 1
