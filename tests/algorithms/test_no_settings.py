"""Given only an env, an algorithm and a budget, a run gets nine tenths of the way from random play to the best."""

import pytest

from marl_ray import Config, Trainer
from marl_ray.envs.naming import find_factory
from tests.toys import toy

CONTINUOUS = {"continuous": True}
CASES = [
    ("mappo", "Harvest", 20_000, {}),
    ("mappo", "Annuity", 40_000, {}),
    ("mappo", "Debt", 80_000, {}),
    ("a3c", "Harvest", 20_000, {}),
    ("qmix", "Harvest", 30_000, {}),
    ("pqn", "Harvest", 30_000, {}),
    ("masac", "Harvest", 12_000, CONTINUOUS),
    ("matd3", "Harvest", 12_000, CONTINUOUS),
    ("mappo", "Behind", 80_000, {}),
    ("vdn", "Behind", 80_000, {}),
    ("mappo", "Lock", 80_000, {}),
    ("mappo", "Lock", 80_000, CONTINUOUS),
    ("iql", "Lock", 80_000, {}),
    ("mappo", "Touching", 30_000, {"layout": "first"}),
    ("mappo", "Gauge", 12_000, {"offset": 1.7e9, "declared": "float32"}),
    ("mappo", "Gauge", 12_000, {"offset": 1, "unit": 1e-9}),
    ("mappo", "Gauge", 12_000, {"unit": 1e-9}),
    ("qmix", "Gauge", 12_000, {"faults": 0.005, "code": -9999}),
    ("mappo", "Reach", 40_000, {}),
    ("iddpg", "Reach", 20_000, {}),
    ("isac", "Reach", 20_000, {}),
]


@pytest.mark.slow
@pytest.mark.parametrize(("algo", "task", "steps", "kwargs"), CASES, ids=str)
def test_it_learns(tmp_path, algo, task, steps, kwargs):
    env, evaluation = toy(f"demands:{task}"), {"seconds": 1000}
    settings = {"env_kwargs": kwargs, "local": True, "learner_threads": 1, "evaluation": evaluation}
    score = Trainer(Config(algo=algo, env=env, steps=steps, run_dir=tmp_path, **settings), True).run()[
        "evaluation_score"
    ]
    known = find_factory(env)
    assert score >= known.random + 0.9 * (known.best - known.random)
