"""A best-first search of a game for two, in rounds, so that a network can judge each round's positions as one batch.

A position's value is a mean over its moves, by the improved policy of Gumbel MuZero (Danihelka et al. 2022):

    improved = softmax(TRUST * log policy + q / STAKE)

q is a move's value to the one who makes it. A move that is not yet tried has the mean of the network's guess and of
those that are. Each round tries the moves that play by a flatter form of that policy would most often come to.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import scipy

from marl_ray.envs.positions import Position

ROUNDS = 8
TRUST, STAKE, FLATTER = 0.5, 0.1, 0.4  # STAKE is in deviations of the return
LEAST_LOG_CHANCE, RULED_OUT = -8.0, -1e9  # a trained policy all but rules out moves that it has only overlooked


class Judged(NamedTuple):
    """Of some positions. Rewards and values are both players', in deviations of the return."""

    movers: np.ndarray  # [K] 0 or 1
    rewards: np.ndarray  # [K, 2] of the move that led there
    guesses: np.ndarray  # [K, 2] at what is still to come
    legal: np.ndarray  # [K, moves], with none once the game is over
    log_probs: np.ndarray  # [K, moves] the policy's


class Round:
    """Positions that were reached together, each by one of `moves` from the place that `parents` gives in the tree."""

    def __init__(self, parents: np.ndarray, moves: np.ndarray, judged: Judged) -> None:
        self.parents, self.moves, self.judged = parents, moves, judged
        self._priors = np.where(judged.legal, judged.log_probs.clip(LEAST_LOG_CHANCE) * TRUST, RULED_OUT)
        self._probs = scipy.special.softmax(self._priors, -1)

    def values(self, q: np.ndarray, tried: np.ndarray) -> np.ndarray:
        """[K, 2], from the values q [K, moves, 2] of the moves that are `tried`. It sets the `improved` logits."""
        judged, weights, count = self.judged, self._probs * tried, tried.sum(-1, keepdims=True)
        found = (weights[..., None] * q).sum(1) / weights.sum(-1, keepdims=True).clip(1e-30)
        q = np.where(tried[..., None], q, ((judged.guesses + count * found) / (1 + count))[:, None])
        self.improved = self._priors + q[np.arange(len(q)), :, judged.movers] / STAKE
        return (scipy.special.softmax(self.improved, -1)[..., None] * q).sum(1)


def search(
    root: Position,
    judge: Callable[[Sequence[Position]], Judged],
    play: Callable[[Position, int], Position],
    budget: int,
    gamma: float,
) -> np.ndarray:
    """The logits of the root's moves, once `budget` more positions are judged. Unless q differs, they are its own."""
    positions, rounds = [root], [Round(np.zeros(1, int), np.zeros(1, int), judged := judge([root]))]
    places, moves = [slice(1)], judged.legal.shape[1]
    q, (tried, untried) = np.zeros((1 + budget, moves, 2)), np.zeros((2, 1 + budget, moves), bool)
    untried[0] = judged.legal[0]
    while True:
        for level, place in zip(rounds[:0:-1], places[:0:-1], strict=True):
            q[level.parents, level.moves] = level.judged.rewards + gamma * level.values(q[place], tried[place])
        rounds[0].values(q[:1], tried[:1])
        room = min(1 + budget - len(positions), -(-budget // ROUNDS), int(untried.sum()))
        if not room or judged.legal.sum() == 1:
            return rounds[0].improved[0] / TRUST
        reach = np.ones(tried.shape)  # of each move
        for level, place in zip(rounds, places, strict=True):
            reach[place] = reach[level.parents, level.moves, None] * scipy.special.softmax(FLATTER * level.improved, -1)
        parents, chosen = np.divmod(np.argsort(np.where(untried, -reach, 1), None, "stable")[:room], moves)
        reached = [play(positions[at], move) for at, move in zip(parents.tolist(), chosen.tolist(), strict=True)]
        rounds.append(Round(parents, chosen, judge(reached)))
        places.append(slice(len(positions), len(positions) + room))
        positions += reached
        tried[parents, chosen], untried[parents, chosen], untried[places[-1]] = True, False, rounds[-1].judged.legal
