"""What the agents of each particle scenario observe and earn.

Each function takes the whole batch. `p` and `v` are one env's positions and velocities, agents first, and `at` is how
much of its row of observations has been written.
"""

import math

import numpy as np
from numba import njit

from marl_ray.envs.native.particles import distance
from marl_ray.envs.native.streams import uniform

Array = np.ndarray


@njit(cache=True, inline="always")
def _put(out: Array, at: int, values: Array, row: int) -> int:
    for index in range(values.shape[1]):
        out[at + index] = values[row, index]
    return at + values.shape[1]


@njit(cache=True, inline="always")
def _offsets(out: Array, at: int, p: Array, me: int, first: int, stop: int) -> int:
    """From `me` to each other body in a range."""
    for other in range(first, stop):
        if other != me:
            out[at], out[at + 1] = p[other, 0] - p[me, 0], p[other, 1] - p[me, 1]
            at += 2
    return at


@njit(cache=True, inline="always")
def _colour(out: Array, at: int, size: int, bright: int, high: float, low: float) -> int:
    for index in range(size):
        out[at + index] = high if index == bright else low
    return at + size


@njit(cache=True, inline="always")
def _nearest(p: Array, body: int, first: int, stop: int) -> float:
    nearest = np.inf
    for other in range(first, stop):
        nearest = min(nearest, distance(p, body, other))
    return nearest


@njit(cache=True, inline="always")
def _touching(p: Array, sizes: Array, body: int, first: int, stop: int) -> int:
    count = 0
    for other in range(first, stop):
        count += other != body and distance(p, body, other) < sizes[body] + sizes[other]
    return count


@njit(cache=True)
def _straying(p: Array, body: int) -> float:
    cost = 0.0
    for axis in range(2):
        x = abs(p[body, axis])
        cost += 0.0 if x < 0.9 else (x - 0.9) * 10 if x < 1 else min(math.exp(2 * x - 2), 10.0)
    return cost


@njit(cache=True)
def simple(positions: Array, velocities: Array, seen: Array, paid: Array) -> None:
    for env, p in enumerate(positions):
        _offsets(seen[env], _put(seen[env], 0, velocities[env], 0), p, 0, 1, 2)
        paid[env, 0] = -(distance(p, 0, 1) ** 2)


@njit(cache=True)
def adversary(positions: Array, goals: Array, seen: Array, paid: Array) -> None:
    n = paid.shape[1]
    for env, p in enumerate(positions):
        out, at, goal = seen[env], 0, n + goals[env, 0]
        for i in range(n):
            at = _offsets(out, at, p, i, goal, goal + (i > 0))
            at = _offsets(out, at, p, i, n, len(p))
            at = _offsets(out, at, p, i, 0, n)
        paid[env, 0] = -distance(p, 0, goal)
        paid[env, 1:] = distance(p, 0, goal) - _nearest(p, goal, 1, n)


@njit(cache=True)
def crypto(speech: Array, goals: Array, seen: Array, paid: Array) -> None:
    eve, bob, alice = 0, 1, 2
    errors = np.zeros(2)
    for env, said in enumerate(speech):
        out, message, key = seen[env], goals[env, 0], goals[env, 1]
        at = _put(out, 0, said, alice)
        at = _put(out, _colour(out, at, 4, key, 1, 0), said, alice)
        _colour(out, _colour(out, at, 4, message, 1, 0), 4, key, 1, 0)
        for listener in (eve, bob):
            guess = said[listener]
            errors[listener] = (guess**2).sum() - 2 * guess[message] + 1 if guess.any() else 0.0
        paid[env, eve] = -errors[eve]
        paid[env, bob:] = errors[eve] - errors[bob]


@njit(cache=True)
def push(positions: Array, velocities: Array, goals: Array, seen: Array, paid: Array) -> None:
    for env, p in enumerate(positions):
        out, v, goal = seen[env], velocities[env], 2 + goals[env, 0]
        at = _offsets(out, _put(out, 0, v, 0), p, 0, 2, 4)
        at = _offsets(out, at, p, 0, 0, 2)
        at = _offsets(out, _put(out, at, v, 1), p, 1, goal, goal + 1)
        at = _offsets(out, _colour(out, at, 3, goal - 1, 0.75, 0.25), p, 1, 2, 4)
        at = _colour(out, _colour(out, at, 3, 1, 0.9, 0.1), 3, 2, 0.9, 0.1)
        _offsets(out, at, p, 1, 0, 2)
        paid[env, 0], paid[env, 1] = distance(p, 1, goal) - distance(p, 0, goal), -distance(p, 1, goal)


@njit(cache=True)
def reference(
    positions: Array, velocities: Array, speech: Array, goals: Array, local_ratio: float, seen: Array, paid: Array
) -> None:
    for env, p in enumerate(positions):
        out, at = seen[env], 0
        misses = (distance(p, 1, 2 + goals[env, 0]), distance(p, 0, 2 + goals[env, 1]))  # each knows the other's goal
        for i in range(2):
            at = _offsets(out, _put(out, at, velocities[env], i), p, i, 2, 5)
            at = _put(out, _colour(out, at, 3, goals[env, i], 0.75, 0.25), speech[env], 1 - i)
            paid[env, i] = -local_ratio * misses[i] - (1 - local_ratio) * (misses[0] + misses[1]) / 2


@njit(cache=True)
def speaker_listener(
    positions: Array, velocities: Array, speech: Array, goals: Array, seen: Array, paid: Array
) -> None:
    for env, p in enumerate(positions):
        out, goal = seen[env], goals[env, 0]
        at = _put(out, _colour(out, 0, 3, goal, 0.65, 0.15), velocities[env], 1)
        _put(out, _offsets(out, at, p, 1, 2, 5), speech[env], 0)
        paid[env, :] = -(distance(p, 1, 2 + goal) ** 2)


@njit(cache=True)
def spread(positions: Array, velocities: Array, sizes: Array, local_ratio: float, seen: Array, paid: Array) -> None:
    n = paid.shape[1]
    for env, p in enumerate(positions):
        out, at, uncovered = seen[env], 0, 0.0
        for landmark in range(n, 2 * n):
            uncovered += _nearest(p, landmark, 0, n)
        for i in range(n):
            at = _put(out, _put(out, at, velocities[env], i), p, i)
            at = _offsets(out, _offsets(out, at, p, i, n, 2 * n), p, i, 0, n) + 2 * (n - 1)  # the others say nothing
            paid[env, i] = -(1 - local_ratio) * uncovered - local_ratio * _touching(p, sizes, i, 0, n)


@njit(cache=True)
def thin_out(positions: Array, streams: Array, restart: Array, fewest: int, counts: Array) -> None:
    """Draw how many agents and landmarks each new episode has. The rest are nowhere, and so touch nothing."""
    n = positions.shape[1] // 2
    for env in np.flatnonzero(restart):
        counts[env] = n if fewest == n else fewest + int(uniform(streams, env) * (n + 1 - fewest))
        positions[env, counts[env] : n] = np.nan
        positions[env, n + counts[env] :] = np.nan


@njit(cache=True)
def spread_sets(
    positions: Array, velocities: Array, sizes: Array, counts: Array, local_ratio: float, seen: tuple, paid: Array
) -> None:
    own, landmarks, mates = seen
    n = paid.shape[1]
    for env, p in enumerate(positions):
        count, uncovered = counts[env], 0.0
        for landmark in range(n, n + count):
            uncovered += _nearest(p, landmark, 0, count)
        paid[env] = 0
        for i in range(count):
            _put(own[env, i], _put(own[env, i], 0, velocities[env], i), p, i)
            for j in range(count):
                landmarks[env, i, j, 0] = 1
                _offsets(landmarks[env, i, j], 1, p, i, n + j, n + j + 1)
                if j != i:
                    mates[env, i, j - (j > i), 0] = 1
                    _offsets(mates[env, i, j - (j > i)], 1, p, i, j, j + 1)
            paid[env, i] = -(1 - local_ratio) * uncovered - local_ratio * _touching(p, sizes, i, 0, count)


@njit(cache=True)
def tag(positions: Array, velocities: Array, sizes: Array, chasers: int, seen: Array, paid: Array) -> None:
    n = paid.shape[1]
    for env, p in enumerate(positions):
        out, v, at, tags = seen[env], velocities[env], 0, 0
        for i in range(n):
            at = _put(out, _put(out, at, v, i), p, i)
            at = _offsets(out, _offsets(out, at, p, i, n, len(p)), p, i, 0, n)
            for runner in range(chasers, n):
                at = at if runner == i else _put(out, at, v, runner)
        for runner in range(chasers, n):
            tagged = _touching(p, sizes, runner, 0, chasers)
            paid[env, runner], tags = -10 * tagged - _straying(p, runner), tags + tagged
        paid[env, :chasers] = 10 * tags


@njit(cache=True)
def _shows(inside: Array, me: int, other: int) -> bool:
    """The leader sees everyone. The rest see those in a forest with them or, from the open, those in the open."""
    shared, covered = False, False
    for forest in range(inside.shape[1]):
        shared |= inside[me, forest] and inside[other, forest]
        covered |= inside[me, forest] or inside[other, forest]
    return me == 0 or shared or not covered


@njit(cache=True)
def world_comm(
    positions: Array, velocities: Array, speech: Array, sizes: Array, counts: tuple, seen: Array, paid: Array
) -> None:
    n, (chasers, obstacles, food, forests) = paid.shape[1], counts
    first_food, first_forest = n + obstacles, n + obstacles + food
    inside, signs = np.zeros((n, forests), np.bool_), np.zeros((n, forests))
    for env, p in enumerate(positions):
        out, v, at, tags = seen[env], velocities[env], 0, 0
        for i in range(n):
            for forest in range(forests):
                inside[i, forest] = _touching(p, sizes, i, first_forest + forest, first_forest + forest + 1)
                signs[i, forest] = 1 if inside[i, forest] else -1
        out[:] = 0
        for i in range(n):
            at = _offsets(out, _put(out, _put(out, at, v, i), p, i), p, i, n, len(p))
            for other in range(n):
                if other != i:
                    at = _offsets(out, at, p, i, other, other + 1) if _shows(inside, i, other) else at + 2
            if i >= chasers:
                at = _put(out, at, signs, i)
            for runner in range(chasers, n):
                if runner != i:
                    at = _put(out, at, v, runner) if _shows(inside, i, runner) else at + 2
            if i < chasers:
                at = _put(out, _put(out, at, signs, i), speech[env], 0)
        for runner in range(chasers, n):
            tagged, eating = (
                _touching(p, sizes, runner, 0, chasers),
                _touching(p, sizes, runner, first_food, first_forest),
            )
            hunger, tags = _nearest(p, runner, first_food, first_forest), tags + tagged
            paid[env, runner] = -5 * tagged - 2 * _straying(p, runner) + 2 * eating - 0.05 * hunger
        for chaser in range(chasers):
            paid[env, chaser] = 5 * tags - 0.1 * _nearest(p, chaser, chasers, n)
