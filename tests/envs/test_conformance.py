"""What every batched env must do, whether it is native or an adapter."""

import json

import numpy as np
import pytest

from marl_ray.data.spec import Spec
from marl_ray.data.status import Status, alive
from marl_ray.data.trajectory import blank_step, map_arrays
from marl_ray.data.trajectory import rows as at
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import BUILT_IN
from marl_ray.envs.random_play import RandomPlayer
from marl_ray.envs.stepper import Stepper
from tests.toys import toy

RECIPES = [
    *(EnvRecipe(name, max_episode_steps=30) for name in BUILT_IN),
    EnvRecipe("simple_spread", {"continuous_actions": True}),
    EnvRecipe("mpe2.simple_speaker_listener_v4"),
    EnvRecipe("mpe2.simple_v3", wrappers=[{"frame_stack_v1": {"stack_size": 2}}]),
    EnvRecipe(toy("tasks:Shifts")),
    EnvRecipe(toy("tasks:Aim"), max_episode_steps=7),
    EnvRecipe(toy("tasks:Shifts"), groups={"late": ["porter_1"]}),
    EnvRecipe(toy("spaces:Console")),
    EnvRecipe("pettingzoo.classic.tictactoe_v3"),
    EnvRecipe(toy("apis:Relay")),
    EnvRecipe(toy("apis:Skirmish")),
    EnvRecipe("gym:lbforaging:Foraging-8x8-2p-2f-coop-v3", max_episode_steps=20),
    EnvRecipe("gym:rware:rware-tiny-2ag-v2", max_episode_steps=20),
    EnvRecipe("gym:CartPole-v1", max_episode_steps=20),
    EnvRecipe("vmas:navigation", {"max_steps": 12}),
    pytest.param(EnvRecipe("smax:3m", {"max_steps": 20}), marks=pytest.mark.slow),
]
STEPPERS = {}
pytestmark = pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: recipe.name.rpartition("/")[2])


def play(recipe, seeds, rows=70, stepper=None):
    """Random legal actions, which are the same in every copy for as long as the same are legal."""
    stepper = stepper or STEPPERS.get((recipe.name, len(seeds))) or Stepper(recipe, len(seeds))
    if recipe.name.startswith("smax"):  # compiling it takes seconds
        STEPPERS[recipe.name, len(seeds)] = stepper
    steps = blank_step(stepper.spec, rows, len(seeds))
    players = [[RandomPlayer(group, 0) for _ in seeds] for group in stepper.spec.groups]
    stepper.reset(seeds, at(steps, 0))
    for t in range(rows - 1):
        actions = []
        for copies, step in zip(players, at(steps, t).groups, strict=True):
            each = [who.act(at(step, [copy])).env_actions for copy, who in enumerate(copies)]
            actions.append(map_arrays(lambda *arrays: np.concatenate(arrays), *each))
        stepper.step(actions, at(steps, t + 1))
    return steps, stepper


def test_a_copy_depends_on_its_seed_and_on_nothing_else(recipe):
    others = [3, 0] if recipe.name.startswith("vmas") else [5, 0]  # VMAS has one stream for all its copies
    first, second = play(recipe, [3, 0])[0], play(recipe, others)[0]
    map_arrays(lambda a, b: np.testing.assert_array_equal(a[:, 1], b[:, 1]), first, second)


def test_an_episodes_last_observation_has_its_own_row_and_the_next_starts_afresh(recipe):
    steps, _ = play(recipe, [0, 1])
    ended = ~alive(steps.status)
    status = np.concatenate([group.status for group in steps.groups], -1)
    assert ended.sum() >= 4
    assert (alive(status).any(-1) != ended).all()
    assert (steps.status[1:][ended[:-1]] == Status.ACTIVE).all()
    assert np.isin(status[1:][ended[:-1]], [Status.ACTIVE, Status.WAITING, Status.ABSENT]).all()
    assert not any(group.rewards[1:][ended[:-1]].any() for group in steps.groups)


def test_scores_are_the_sums_of_the_rewards(recipe):
    steps, stepper = play(recipe, [0, 1])
    rewards, expected = np.concatenate([group.rewards for group in steps.groups], -1), []
    for t, copy in np.argwhere(~alive(steps.status)):
        start = max(np.flatnonzero(~alive(steps.status[:t, copy])), default=-1) + 1
        expected.append([t - start, *rewards[start : t + 1, copy].sum(0)])
    episodes = stepper.take_episodes()
    np.testing.assert_allclose(np.column_stack([episodes.lengths, episodes.returns]), expected, atol=1e-3)


def test_its_spec_survives_json(recipe):
    spec = recipe.probe()
    assert Spec.from_json(json.loads(json.dumps(spec.to_json(), allow_nan=False))) == spec
