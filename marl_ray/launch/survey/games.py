"""Whether a game in turns hides nothing, so that its best play needs no chance."""

from contextlib import closing

import numpy as np

from marl_ray.data.spec import Spec
from marl_ray.data.status import acts
from marl_ray.data.trajectory import Step, blank_step, leaves
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.envs.stepper import Stepper

GAMES, MOST_MOVES, FEWEST_FORKS = 32, 40, 8


def hides_nothing(recipe: EnvRecipe, spec: Spec) -> bool:
    """Two copies with other seeds get the same moves, and must look alike. Then two moves, and must look different."""
    if not all(group.discrete for group in spec.groups):
        return False
    policy, rng, forks = RandomPolicy(spec, 0), np.random.default_rng(0), 0
    with closing(Stepper(recipe, 2)) as stepper:
        for game in range(GAMES):
            stepper.reset([2 * game, 2 * game + 1], row := blank_step(spec, 2))
            fork_from = rng.integers(MOST_MOVES) // rng.choice([1, 4, 16])  # short games need forks too
            for move in range(MOST_MOVES):
                if not _look_alike(row):
                    return False
                actions = [choice.env_actions for choice in policy.act(row)]
                if move < fork_from:
                    actions = [it[[0, 0]] for it in actions]
                forked = any(((it[0] != it[1]) & mover).any() for it, mover in zip(actions, _movers(row), strict=True))
                stepper.step(actions, row := blank_step(spec, 2))
                if stepper.ended.any():
                    break
                if forked:
                    if _look_alike(row):
                        return False
                    forks += 1
                    break
    return forks >= FEWEST_FORKS


def _movers(row: Step) -> list[np.ndarray]:
    return [acts(step.status[0]) for step in row.groups]


def _look_alike(row: Step) -> bool:
    """To those who move next."""
    for step, movers in zip(row.groups, _movers(row), strict=True):
        seen = [it[:, movers] for it in leaves((step.observations, step.masks))]
        if not all(np.array_equal(*it) for it in (acts(step.status), *seen)):
            return False
    return True
