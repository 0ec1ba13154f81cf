"""No two draws share a stream."""

import random
from itertools import islice

import numpy as np
import torch

from marl_ray.data.seeds import episode_seeds, seed_globals
from marl_ray.data.trajectory import blank_step
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from tests.toys import toy


def test_the_episodes_of_copies_with_neighbouring_seeds_have_none_in_common():
    seeds = [seed for first in range(20) for seed in islice(episode_seeds(first), 100)]
    assert len(set(seeds)) == 2000
    assert max(seeds) < 2**31


def test_the_global_generators_differ_from_each_other_and_from_one_with_that_seed():
    seed_globals(3)
    ours = [np.random.get_state()[1][0], torch.initial_seed(), random.getstate()[1][1], 3]
    assert len(set(map(int, ours))) == 4


def test_an_action_space_does_not_draw_what_the_env_does():
    env = EnvRecipe(toy("tasks:Aim")).make(1)
    env.reset([7], blank_step(env.spec, 1))
    assert env.as_made(0).action_space("gunner_0").np_random.random() not in np.random.default_rng(7).random(9)


def test_groups_that_play_at_random_draw_apart():
    spec = EnvRecipe(toy("tasks:Sacrifice")).probe()
    players = RandomPolicy(spec, 0)
    scout, runner = players.act(blank_step(spec, 400), players.blank_memory(400), None)
    assert 0.4 < np.mean(scout.env_actions == runner.env_actions) < 0.6
