"""`predator_prey`: the hunt with punishment of Boehmer et al. 2020, as Rashid et al. 2020 use it.

Predators move on a grid, one after another in random order, and may try a catch while they stand beside a prey. Two or
more that try on one prey earn `catch_reward` between them, and leave the grid with it. A lone try costs `punishment`.
Prey that are left then move at random to a free cell beside them.
"""

from collections.abc import Sequence
from typing import Self

import numpy as np
from gymnasium import spaces
from numba import njit
from pydantic import Field, model_validator

from marl_ray.data.spec import Group, Spec
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR, Step
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.native.streams import uniform
from marl_ray.support.settings import Count, NonNegative, Settings

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])  # actions 0 to 3: right, down, left, up
STAY, CATCH = 4, 5
EMPTY, WALL = -1, -2  # other cells hold an animal's number: predators first, then prey
ACTIVE, TRUNCATED, TERMINATED = Status.ACTIVE.value, Status.TRUNCATED.value, Status.TERMINATED.value
CELL_PIXELS = 24
GROUND, LINE, PREDATOR, PREY = (245, 245, 240), (215, 215, 210), (200, 60, 40), (30, 110, 190)


class HuntOptions(Settings):
    size: Count = Field(10, le=128)
    predators: Count = Field(8, ge=2, le=1024)
    prey: Count = 8
    sight: Count = Field(2, le=32)  # cells in each direction
    catch_reward: NonNegative = 10.0
    punishment: NonNegative = 2.0
    max_cycles: Count = 200

    @model_validator(mode="after")
    def _room(self) -> Self:
        if self.predators + self.prey > self.size**2:
            raise ValueError(f"{self.predators + self.prey} animals do not fit on a grid of size {self.size}")
        return self


class PredatorPrey(BatchedEnv):
    """A predator sees two planes around itself, of predators and of prey. The state is the same of the whole grid."""

    divides_reward = True

    def __init__(self, count: int, **given: object) -> None:
        options = self.options = HuntOptions.parse(given, "env_kwargs.")
        agents = tuple(f"predator_{index}" for index in range(options.predators))
        seen = spaces.Box(0, 1, (2 * (2 * options.sight + 1) ** 2,))
        group = Group("predator", agents, seen, spaces.Discrete(6), masked=True, interchangeable=True)
        self.spec = Spec(
            (group,), state_size=2 * options.size**2, teams=(agents,), native=True, horizon=options.max_cycles
        )
        # A wall as thick as a predator sees lies around the grid, so that nothing needs a bounds check.
        self.grids = np.full((count, *[options.size + 2 * options.sight] * 2), WALL)
        self.places = np.zeros((count, options.predators + options.prey, 2), np.int64)  # -1 once an animal has left
        self._ages = np.zeros(count, np.int64)
        self._streams = np.zeros(count, np.uint64)

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._streams[:] = seeds
        self.step([np.zeros((len(seeds), self.options.predators), np.int64)], np.ones(len(seeds), bool), out)

    def step(self, actions: Sequence[np.ndarray], restart: np.ndarray, out: Step) -> None:
        options, group = self.options, out.groups[0]
        rules = (options.sight, options.catch_reward, options.punishment, options.max_cycles)
        filled = (group.observations[VECTOR], group.masks, group.rewards, group.status, out.state, out.status)
        _step_all(actions[0], restart, rules, (self.grids, self.places, self._ages, self._streams), filled)

    def render(self, copy: int) -> np.ndarray:
        """Predators are red squares, and prey are blue discs."""
        y, x = np.abs(np.mgrid[:CELL_PIXELS, :CELL_PIXELS] - (CELL_PIXELS - 1) / 2) / CELL_PIXELS
        tiles = np.full((3, CELL_PIXELS, CELL_PIXELS, 3), GROUND, np.uint8)
        tiles[:, np.maximum(y, x) > 0.47] = LINE
        tiles[1, np.maximum(y, x) < 0.36], tiles[2, np.hypot(y, x) < 0.33] = PREDATOR, PREY
        inside = slice(self.options.sight, -self.options.sight)
        grid = self.grids[copy, inside, inside]
        picture = tiles[(grid >= 0).astype(int) + (grid >= self.options.predators)]
        return picture.swapaxes(1, 2).reshape(len(grid) * CELL_PIXELS, -1, 3)


@njit(cache=True)
def _shuffled(count: int, streams: np.ndarray, env: int) -> np.ndarray:
    order = np.arange(count)
    for index in range(1, count):
        other = int(uniform(streams, env) * (index + 1))
        order[index], order[other] = order[other], order[index]
    return order


@njit(cache=True, inline="always")
def _beside(grid: np.ndarray, places: np.ndarray, animal: int, move: int) -> int:
    return grid[places[animal, 0] + MOVES[move, 0], places[animal, 1] + MOVES[move, 1]]


@njit(cache=True)
def _put(grid: np.ndarray, places: np.ndarray, animal: int, row: int, column: int) -> None:
    """Move an animal, which leaves if `row` is -1."""
    if places[animal, 0] >= 0:
        grid[places[animal, 0], places[animal, 1]] = EMPTY
    places[animal, 0], places[animal, 1] = row, column
    if row >= 0:
        grid[row, column] = animal


@njit(cache=True)
def _walk(grid: np.ndarray, places: np.ndarray, animal: int, move: int) -> None:
    if _beside(grid, places, animal, move) == EMPTY:
        _put(grid, places, animal, places[animal, 0] + MOVES[move, 0], places[animal, 1] + MOVES[move, 1])


@njit(cache=True)
def _scatter(grid: np.ndarray, places: np.ndarray, sight: int, streams: np.ndarray, env: int) -> None:
    size = len(grid) - 2 * sight
    grid[sight:-sight, sight:-sight], places[:] = EMPTY, -1
    for animal, cell in enumerate(_shuffled(size * size, streams, env)[: len(places)]):
        _put(grid, places, animal, sight + cell // size, sight + cell % size)


@njit(cache=True)
def _hunt(
    actions: np.ndarray,
    rules: tuple,
    grid: np.ndarray,
    places: np.ndarray,
    streams: np.ndarray,
    env: int,
    paid: np.ndarray,
) -> None:
    _, catch_reward, punishment, _ = rules
    predators, found = len(actions), np.empty(4, np.int64)
    for predator in _shuffled(predators, streams, env):
        if places[predator, 0] >= 0 and actions[predator] < STAY:
            _walk(grid, places, predator, actions[predator])
    for prey in predators + _shuffled(len(places) - predators, streams, env):
        if places[prey, 0] < 0:
            continue
        count = 0
        for move in range(4):
            other = _beside(grid, places, prey, move)
            if 0 <= other < predators and actions[other] == CATCH:
                found[count], count = other, count + 1
        if count >= 2:
            for predator in found[:count]:
                paid[predator] += catch_reward / count
                _put(grid, places, predator, -1, -1)
            _put(grid, places, prey, -1, -1)
            continue
        if count == 1:
            paid[found[0]] -= punishment
        count = 0
        for move in range(4):
            if _beside(grid, places, prey, move) == EMPTY:
                found[count], count = move, count + 1
        if count:
            _walk(grid, places, prey, found[int(uniform(streams, env) * count)])


@njit(cache=True)
def _draw_planes(grid: np.ndarray, top: int, left: int, side: int, predators: int, out: np.ndarray) -> None:
    for row in range(side):
        for column in range(side):
            animal = grid[top + row, left + column]
            if animal >= 0:
                out[((animal >= predators) * side + row) * side + column] = 1


@njit(cache=True)
def _step_all(actions: np.ndarray, restart: np.ndarray, rules: tuple, world: tuple, filled: tuple) -> None:
    sight, _, _, max_cycles = rules
    grids, all_places, ages, streams = world
    observations, masks, rewards, agent_status, states, episode_status = filled
    count, predators = actions.shape
    for env in range(count):
        grid, places = grids[env], all_places[env]
        if restart[env]:
            _scatter(grid, places, sight, streams, env)
        was_there = places[:predators, 0] >= 0
        ages[env] = 0 if restart[env] else ages[env] + 1
        if not restart[env]:
            _hunt(actions[env], rules, grid, places, streams, env, rewards[env])
        over = places[:predators, 0].max() < 0 or places[predators:, 0].max() < 0
        episode_status[env] = TERMINATED if over else TRUNCATED if ages[env] >= max_cycles else ACTIVE
        _draw_planes(grid, sight, sight, len(grid) - 2 * sight, predators, states[env])
        for predator in range(predators):
            row, column = places[predator, 0], places[predator, 1]
            if row < 0:
                if was_there[predator]:
                    agent_status[env, predator] = TERMINATED
                continue
            agent_status[env, predator] = episode_status[env]
            _draw_planes(grid, row - sight, column - sight, 2 * sight + 1, predators, observations[env, predator])
            masks[env, predator, CATCH] = False
            for move in range(4):
                other = _beside(grid, places, predator, move)
                masks[env, predator, move] = other == EMPTY
                masks[env, predator, CATCH] |= other >= predators
