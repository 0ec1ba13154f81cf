import numpy as np
import pytest

from marl_ray import Config, InputError, RunError
from marl_ray.launch.inheritance import inherit, with_widths_of
from marl_ray.launch.plan import make_plan
from marl_ray.runs.folder import find_checkpoint
from tests.making import train
from tests.runs.test_checkpoints import FORMATS

SOON = {"algorithm": {"replay_warmup": 1, "sample_size": 32, "replay_ratio": 8, "sample_length": 12}}


def weights(folder, group):
    policy = find_checkpoint(folder).snapshot.policy
    return {name: it for name, it in policy.items() if name.startswith(f"groups.{group}.") and it.ndim}


@pytest.mark.parametrize("settings", [{}, {"algo": "a3c"}, {"algo": "iql", **SOON}, {"algo": "maddpg", **SOON}])
def test_a_frozen_group_stays_as_it_came_while_the_other_learns_from_its_start(tmp_path, settings):
    train(tmp_path / "first", env="simple_push", seed=1)
    model = {"hidden": [16], "frozen": "adversary"}
    train(tmp_path / "second", env="simple_push", init_from=tmp_path / "first", model=model, steps=200, **settings)
    np.testing.assert_equal(weights(tmp_path / "second", 0), weights(tmp_path / "first", 0))
    before, after = (
        weights(tmp_path / run, 1)["groups.1.encoder.layers.0.weight"].ravel() for run in ("first", "second")
    )
    assert 0.9 < np.corrcoef(before, after)[0, 1] < 1 - 1e-7


def test_critics_come_along_and_targets_start_as_copies(tmp_path):
    train(tmp_path / "first", algo="maddpg", **SOON)
    with pytest.raises(RunError, match="before the first gradient step"):
        unlearned = {"steps": 1, "algorithm": {"replay_warmup": 5000, "replay_size": 10_000}}
        train(tmp_path / "second", algo="maddpg", init_from=tmp_path / "first", seed=1, **unlearned)
    first, second = (find_checkpoint(tmp_path / run).snapshot.learner for run in ("first", "second"))
    for name in ("critics.0.heads.0.weight", "target_critics.0.heads.0.weight"):
        np.testing.assert_allclose(second[name], first["critics.0.heads.0.weight"], atol=1e-7)
    assert not second["critic_optimiser.first.0"].any()


def test_a_critic_keeps_the_inputs_that_it_was_trained_on_or_starts_afresh():
    source, inherited = find_checkpoint(FORMATS / "1-matd3"), {}  # from before `whole_joint_action`
    task = {name: source.config[name] for name in ("algo", "env", "env_kwargs")}
    for name, given in {"unset": {}, "other": {"algorithm": {"whole_joint_action": True}}}.items():
        config = with_widths_of(source, Config.parse(task | given))
        assert config.algorithm["whole_joint_action"] == bool(given)
        inherited[name] = "critics.0.heads.0.weight" in inherit(make_plan(config), source)[0]
    assert inherited == {"unset": True, "other": False}


def test_shapes_that_do_not_fit_are_named(tmp_path):
    train(tmp_path / "first")
    with pytest.raises(InputError, match=r"encoder.layers.0.weight is \[1, 16, 5\] there and \[1, 8, 5\] here"):
        train(tmp_path / "second", init_from=tmp_path / "first", model={"hidden": [8]})
    assert not (tmp_path / "second").exists()


def test_widths_that_are_not_set_are_those_of_the_run_that_it_starts_from(tmp_path):
    train(tmp_path / "first", algorithm={"critic_hidden": [12]})
    train(tmp_path / "second", init_from=tmp_path / "first", model={})
    config = find_checkpoint(tmp_path / "second").config
    assert (config["model"]["hidden"], config["algorithm"]["critic_hidden"]) == ([16], [12])
