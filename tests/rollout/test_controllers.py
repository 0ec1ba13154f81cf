"""A controller with state scores what it does in a plain loop."""

import json

import numpy as np
import pytest

from marl_ray.cli.main import main
from marl_ray.data.trajectory import blank_step
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.envs.stepper import Stepper
from marl_ray.rollout.mapping import PolicyMapping
from marl_ray.rollout.players import Entrant
from tests.making import train
from tests.toys import toy

KEEPING_TIME = ["Ticking", "ticking", "Planning", "planning", "Peeking", "Informed"]


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    return train(tmp_path_factory.mktemp("run"), env=toy("scored:Phases"))["run_dir"]


@pytest.mark.parametrize("name", KEEPING_TIME)
def test_evaluate_resets_it_for_each_episode(run, capsys, name):
    assert main(["evaluate", run, "--json", "--episodes", "9", "--play", f"light={toy(f'scored:{name}')}"]) == 0
    assert json.loads(capsys.readouterr().out)["scores"] == [20] * 9


@pytest.mark.parametrize("name", KEEPING_TIME)
def test_each_of_many_copies_has_its_own(name):
    stepper = Stepper(EnvRecipe(toy("scored:Phases")), 3)
    for copy in range(3):
        stepper.env.as_made(copy).length = 4 + copy  # so that their episodes fall out of step
    mapping = PolicyMapping(spec := stepper.spec, 3, RandomPolicy(spec, 0), None, stepper.env)
    mapping.seat(Entrant(toy(f"scored:{name}")).player(spec, 0), slice(None), np.ones(2, bool))
    stepper.reset([0, 1, 2], row := blank_step(spec, 3))
    for _ in range(30):
        stepper.step([it.env_actions for it in mapping.act(row)], row := blank_step(spec, 3))
    episodes = stepper.take_episodes()
    assert episodes.returns.sum(1).tolist() == (2 * episodes.lengths).tolist() != []


def test_one_that_leaves_an_agent_out_or_wants_an_env_that_it_cannot_have_is_refused(run, tmp_path, capsys):
    assert main(["evaluate", run, "--play", f"light={toy('scored:Forgetful')}"]) == 2
    assert "no action for 'light_1'" in capsys.readouterr().err
    train(tmp_path, env="simple_spread")
    assert main(["evaluate", str(tmp_path), "--play", f"agent={toy('scored:Peeking')}"]) == 2
    assert "no object for one copy" in capsys.readouterr().err
