import re

import pytest

from marl_ray import Config
from marl_ray.algorithms.registry import ONLINE
from marl_ray.cli.main import main
from marl_ray.launch.probe import probe
from tests.making import launched
from tests.toys import toy


def test_it_describes_a_sound_env(capsys):
    assert main(["check", toy("tasks:Shifts")]) == 0
    shown = capsys.readouterr().out
    for part in (
        "porter: porter_0, porter_1",
        "Discrete(3, start=5)",
        "masks     yes",
        "steps/s",
        "qmix",
        "none found",
    ):
        assert part in shown


def test_it_lists_only_the_algorithms_that_fit(capsys):
    assert main(["check", "tennis"]) == 0
    assert (
        "algorithms  mappo, ippo, happo, mat, maa2c, ia2c, a3c, maddpg, iddpg, matd3, masac, isac\n"
        in capsys.readouterr().out
    )


@pytest.mark.parametrize("settings", [{}, {"rnn": "gru"}, {"workers": 64, "step_cost": "quick"}])
@pytest.mark.slow
def test_it_prints_the_defaults_that_each_algorithm_would_get(capsys, settings):
    env, words = toy("tasks:Shifts"), [f"{name}={value}" for name, value in settings.items()]
    assert main(["check", env, "--set", "seed=0", *words]) == 0
    rows = re.findall(r"defaults +(.*): (.*)", capsys.readouterr().out)
    shown = {name: text.split(", ") for names, text in rows for name in names.split(", ")}
    assert shown.keys() == set(ONLINE)
    traits = probe(Config(env=env, **settings)).traits
    for name, (batch, *values) in shown.items():
        (probed := probe(Config(env=env, algo=name, **settings), measured=False)).traits = traits
        plan = launched(probed)
        assert batch == f"{plan.config.batch.envs} envs x {plan.config.batch.length} steps"
        values = {key: float(value) for key, value in map(str.split, values)}
        assert "gamma" in values
        assert values == {key: plan.config.algorithm[key] for key in values}


@pytest.mark.parametrize(
    ("how", "status", "message"),
    [
        ("nan observation", 1, "'agent_1' has NaN, at step 3"),
        ("out of space", 1, "'agent_1' is out of its space: 7 is not in Box(0.0, 1.0, (3,), float32), at step 3"),
        ("no legal action", 1, "'agent_1' allows no action, at step 3"),
        ("float64", 0, "'agent_1' has dtype float64 for float32, at step 3"),
    ],
)
def test_it_names_each_breach_once_with_agent_and_step(capsys, how, status, message):
    assert main(["check", toy("faulty:Breach"), "--env-kwargs", f'{{"how": "{how}"}}']) == status
    assert capsys.readouterr().out.count(message) == 1


@pytest.mark.parametrize(
    ("env", "status", "message"),
    [("Unseeded", 0, "ignores its seed"), ("Broken", 1, "step 1 raised: KeyError"), ("Endless", 0, "had not ended")],
)
def test_it_names_what_is_wrong_with_the_whole_env(capsys, env, status, message):
    assert main(["check", toy(f"faulty:{env}"), "--episodes", "1"]) == status
    assert message in capsys.readouterr().out


@pytest.mark.slow
@pytest.mark.parametrize(("render_mode", "warned"), [("null", True), ('"rgb_array"', False)])
def test_it_notices_images_that_are_never_drawn(capsys, render_mode, warned):
    kwargs = f'{{"n_pistons": 4, "max_cycles": 4, "render_mode": {render_mode}}}'
    assert main(["check", "pettingzoo.butterfly.pistonball_v6", "--env-kwargs", kwargs, "--episodes", "1"]) == 0
    assert ("never changed within an episode" in capsys.readouterr().out) == warned
