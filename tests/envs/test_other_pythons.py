"""Envs under another interpreter, and those that cannot share a process."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil
import pytest

from marl_ray import InputError, Status
from marl_ray.cli.main import main
from marl_ray.data.trajectory import VECTOR, leaves
from marl_ray.envs import isolation
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.stepper import Stepper
from tests.envs.test_conformance import play
from tests.live import until
from tests.making import said_in_training, train
from tests.toys import toy

MATCH = toy("elsewhere:Match")
NUMPY_1 = Path(__file__).parents[2] / ".venv-numpy1" / "bin" / "python"  # `make test-slow` makes it


@pytest.mark.parametrize("name", [MATCH, "pettingzoo.classic.tictactoe_v3", "gym:CartPole-v1"])
def test_it_plays_as_it_does_in_this_python(name):
    with closing(Stepper(recipe := EnvRecipe(name, isolated=True, python=sys.executable), 1)) as stepper:
        apart, _ = play(recipe, [5], stepper=stepper)
    together, plain = play(EnvRecipe(name), [5])
    assert stepper.spec == plain.spec
    np.testing.assert_equal(leaves(apart), leaves(together))


def test_old_gym_is_seeded_and_its_time_limit_is_no_end():
    with closing(Stepper(recipe := EnvRecipe(toy("elsewhere:OldGym"), isolated=True, python=sys.executable), 1)) as it:
        steps, _ = play(recipe, [7], rows=4, stepper=it)
    assert steps.groups[0].observations[VECTOR][:4].ravel().tolist() == [2, 1, 2, 3]
    assert steps.status[3, 0] == Status.TRUNCATED


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"env_python": "/nowhere/python"}, "no such program on"),
        ({"env": "no_such_package:make"}, "cannot import the env: ModuleNotFoundError"),
        ({"env_python": "/bin/false"}, "needs Python 3.8 or later"),
    ],
)
def test_what_is_missing_gets_one_error(tmp_path, settings, message):
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", **{"env": MATCH, "env_python": sys.executable} | settings)


def test_its_prints_and_tracebacks_reach_the_user(capfd):
    recipe = EnvRecipe(MATCH, {"fail": True}, isolated=True, python=sys.executable)
    with (
        closing(Stepper(recipe, 1)) as stepper,
        pytest.raises(Exception, match=r"ValueError: the pump is dry \(.*line"),
    ):
        play(recipe, [0], stepper=stepper)
    assert "about to fail" in capfd.readouterr().out


def test_a_copy_that_leaks_is_renewed_between_episodes_and_loses_none(monkeypatch):
    monkeypatch.setattr(isolation, "LEAKED_BYTES", 0)
    monkeypatch.setattr(isolation, "WEIGHING_SECONDS", 0)
    recipe = EnvRecipe(MATCH, {"leak": 60 * 2**20}, isolated=True, python=sys.executable)
    with closing(Stepper(recipe, 1)) as stepper:
        play(recipe, [0], rows=36, stepper=stepper)
        assert "leaks memory" in stepper.env.notices[0]
    assert stepper.take_episodes().lengths.tolist() == [5] * 6


def test_a_copy_that_hangs_in_c_does_not_outlive_its_killed_owner():
    program = """
import sys
from marl_ray.envs.process import Process
process = Process(sys.executable, "import ctypes; ctypes.PyDLL(None).sleep(1000)")
print(process.pid, flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as owner:
        copy = psutil.Process(int(owner.stdout.readline()))
        owner.kill()
    until(lambda: not copy.is_running() or copy.status() == psutil.STATUS_ZOMBIE)


def test_a_step_that_hangs_once_in_this_process_costs_only_its_worker(tmp_path, capsys):
    (wire := tmp_path / "wire").touch()
    settings = {"env": toy("elsewhere:Stalls"), "env_kwargs": {"wire": str(wire)}, "hang_seconds": 2}
    said = said_in_training(capsys, tmp_path / "run", **settings)
    assert "made no progress for 2 s" in said
    assert "finished" in said


def test_an_env_that_hangs_as_it_is_made_is_refused(tmp_path):
    with pytest.raises(InputError, match="seems to hang"):
        train(tmp_path / "run", env=toy("elsewhere:NeverMade"), isolate_envs=None, hang_seconds=0.5)


@pytest.mark.slow
def test_copies_that_would_hang_together_get_a_process_each_and_learn(tmp_path, capsys):
    settings = {"env": toy("elsewhere:OneClock"), "isolate_envs": None, "steps": 3000, "batch": {"envs": 4}}
    assert "(isolate_envs), because two at once hung" in said_in_training(capsys, tmp_path, **settings)
    assert json.loads((tmp_path / "summary.json").read_text())["evaluation_score"] == 10


@pytest.mark.slow
def test_under_numpy_1_it_trains_through_a_kill_resumes_and_is_evaluated(tmp_path, capsys):
    (wire := tmp_path / "wire").touch()
    settings = {"env": MATCH, "env_kwargs": {"numpy": "1.", "wire": str(wire)}, "batch": {"envs": 4}, "resume": True}
    said = said_in_training(capsys, tmp_path / "run", **settings, env_python=NUMPY_1, steps=1500)
    assert "ended with SIGKILL, and was replaced" in said
    assert train(tmp_path / "run", **settings, steps=3000)["evaluation_score"] == 10
    for players in ([], ["--play", f"a={toy('elsewhere:Peeking')}"]):
        assert main(["evaluate", str(tmp_path / "run"), "--episodes", "3", "--json", *players]) == 0
        assert json.loads(capsys.readouterr().out)["score"] == 10
