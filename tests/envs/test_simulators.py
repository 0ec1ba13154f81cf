"""Copies that need a number, a process or a lot of room of their own."""

import json
from contextlib import closing

import numpy as np
import psutil
import pytest

from marl_ray import Config, InputError, RunError
from marl_ray.cli.main import main
from marl_ray.data.status import Status
from marl_ray.data.trajectory import blank_step, leaves
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import find_factory
from marl_ray.envs.process import IsolatedEnvError
from marl_ray.envs.stepper import Stepper
from marl_ray.launch.plan import make_plan
from tests.envs.test_conformance import play
from tests.live import free_ports
from tests.making import plan, train
from tests.toys import toy


@pytest.fixture
def held(tmp_path):
    (tmp_path / "held").mkdir()
    return tmp_path / "held"


@pytest.mark.parametrize("name", ["Logged", "logged_by_config"])
def test_each_live_copy_has_its_own_number_and_is_closed(tmp_path, held, name):
    train(tmp_path / "run", env=toy(f"as_written:{name}"), env_kwargs={"folder": str(held)}, workers=2)
    assert len(set(held.with_suffix(".made").read_text().split())) >= 8 + 4
    assert not list(held.iterdir())


def test_copies_of_another_run_on_this_machine_get_other_numbers(held):
    recipe = EnvRecipe(toy("as_written:Logged"), {"folder": str(held)})
    with closing(recipe.make(2)), closing(recipe.make(2)):
        assert len(list(held.iterdir())) == 4


def test_envs_are_closed_when_a_run_fails(tmp_path, held):
    with pytest.raises(RunError, match="3 times in a row"):
        train(tmp_path / "run", env=toy("as_written:Logged"), env_kwargs={"folder": str(held), "fail_at": 3})
    assert not list(held.iterdir())


def test_copies_that_were_made_are_closed_when_the_next_cannot_be():
    closed = []

    class Scarce(find_factory(toy("as_written:Cue"))):
        made = 0

        def __init__(self):
            Scarce.made += 1
            assert Scarce.made < 3

        def close(self):
            closed.append(self)

    with pytest.raises(AssertionError):
        EnvRecipe(Config(env=Scarce).env).make(4)
    assert len(closed) == 2


@pytest.mark.parametrize(
    ("name", "words", "status", "message"),
    [
        ("SharedWorld", ["--set", "isolate_envs=false"], 1, "share state"),
        ("SharedWorld", ["--episodes", "1"], 0, "(isolate_envs), because copies share state"),
        ("SharedWorld", ["--set", "isolate_envs=true", "--episodes", "1"], 0, "none found"),
        ("GloballyRandom", [], 0, "none found"),
        ("Simulator", ["--episodes", "1"], 0, "the engine is already running"),
        ("OnlyOnce", ["--episodes", "1"], 0, "cannot be started again"),
    ],
)
@pytest.mark.slow
def test_check_plays_two_copies_side_by_side(capsys, name, words, status, message):
    kwargs = json.dumps({"port": free_ports()} if name == "Simulator" else {})
    assert main(["check", toy(f"as_written:{name}"), "--env-kwargs", kwargs, *words]) == status
    shown = capsys.readouterr().out
    assert message in shown
    assert ("isolate_envs=true" in shown) == bool(status)


@pytest.mark.parametrize("name", ["tasks:Shifts", "spaces:Console", "apis:Skirmish"])
def test_isolated_copies_play_exactly_as_the_others_and_leave_no_process(name):
    before = set(psutil.Process().children())
    with closing(Stepper(recipe := EnvRecipe(toy(name), isolated=True), 2)) as stepper:
        apart, _ = play(recipe, [5, 6], stepper=stepper)
    together, plain = play(EnvRecipe(toy(name)), [5, 6])
    np.testing.assert_equal(leaves(apart), leaves(together))
    np.testing.assert_equal(stepper.take_episodes(), plain.take_episodes())
    assert not set(psutil.Process().children()) - before


def test_a_crashed_copy_is_replaced_and_its_episode_is_cut_short_and_not_scored(tmp_path):
    (wire := tmp_path / "wire").touch()
    recipe = EnvRecipe(toy("as_written:Simulator"), {"port": free_ports(), "wire": str(wire)}, isolated=True)
    with closing(Stepper(recipe, 1)) as stepper:
        steps, _ = play(recipe, [0], rows=10, stepper=stepper)
        assert "SIGKILL" in stepper.env.notices[0]
    assert np.flatnonzero(steps.status[:, 0] != Status.ACTIVE).tolist() == [3, 9]
    assert (steps.groups[0].status[3, 0].tolist(), steps.groups[0].rewards[3].any()) == ([Status.TRUNCATED] * 2, False)
    assert stepper.take_episodes().lengths.tolist() == [5]


def test_a_copy_that_always_crashes_is_given_up():
    with closing(Stepper(EnvRecipe(toy("as_written:Doomed"), isolated=True), 1)) as stepper:
        stepper.reset([0], blank_step(stepper.spec, 1))
        with pytest.raises(IsolatedEnvError, match="3 times in a row, lastly with status 3"):
            for _ in range(6):
                stepper.step([np.zeros((1, 2), int)], blank_step(stepper.spec, 1))


def test_a_batched_env_cannot_be_isolated():
    with pytest.raises(InputError, match="cannot go with isolate_envs"):
        plan(env="matrix_game", isolate_envs=True)


@pytest.mark.parametrize(
    ("settings", "batch"),
    [
        ({}, (8, 128)),
        ({"workers": 32, "step_cost": "slow", "steps": 10**6}, (32, 64)),
        ({"algo": "qmix"}, (8, 16)),
        ({"algo": "a3c"}, (2, 128)),
        ({"batch": {"envs": 20}}, (20, 32)),
        ({"copy_cost": "light"}, (64, 32)),
    ],
)
def test_an_env_that_starts_a_program_gets_few_copies(settings, batch):
    made = make_plan(Config(env=toy("as_written:Launcher"), **settings))
    assert (made.config.batch.envs, made.config.batch.length) == batch
    assert made.config.stored()["copy_cost"] == settings.get("copy_cost", "heavy")
