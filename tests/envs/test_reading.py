"""Envs are read as their authors meant them, or the user is told how they were read."""

import numpy as np
import pytest

from marl_ray import InputError, load_policy
from marl_ray.cli.main import main
from marl_ray.data.status import Status
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import find_factory
from marl_ray.support.errors import EnvBreachError
from tests.envs.test_conformance import play
from tests.making import (
    EXAMPLES,
    plan,
    played_at_random,
    said_in_training,
    train,
)
from tests.toys import toy

ACTIVE, TERMINATED, TRUNCATED, ABSENT = Status.ACTIVE, Status.TERMINATED, Status.TRUNCATED, Status.ABSENT


def written(name):
    return toy(f"as_written:{name}")


def checked(capsys, name, *words, status=0):
    assert main(["check", written(name), *words]) == status
    return capsys.readouterr().out


def test_tuples_with_one_reward_are_one_agent_which_is_said_until_the_setting_decides(tmp_path, capsys):
    assert "split_tuples=true" in checked(capsys, "Pair")
    assert "ONE agent" in said_in_training(capsys, tmp_path, env=written("Pair"))
    whole, split = (EnvRecipe(written("Pair"), split_tuples=it).probe() for it in (False, True))
    assert (len(whole.agents), whole.notes, len(split.agents), split.notes) == (1, (), 2, ())
    _, stepper = play(EnvRecipe(written("Pair"), split_tuples=True), [0], rows=5)
    assert stepper.take_episodes().returns.tolist() == [[4, 4]]
    assert "times the team's" not in checked(capsys, "Pair", "--set", "split_tuples=true")
    with pytest.raises(InputError, match="split_tuples needs Tuple spaces"):
        EnvRecipe("gym:CartPole-v1", split_tuples=True).probe()


def test_each_agent_of_a_gymnasium_env_ends_by_its_own_flag():
    steps, stepper = play(EnvRecipe(written("Arrivals")), [0], rows=4)
    expected = [[ACTIVE, ACTIVE], [TERMINATED, ACTIVE], [ABSENT, ACTIVE], [ABSENT, TERMINATED]]
    assert steps.groups[0].status[:, 0].tolist() == expected
    assert stepper.take_episodes().returns.tolist() == [[1, 1.5]]


@pytest.mark.parametrize(
    ("name", "best"),
    [("Gate", 4), ("wrapped_gate", 4), ("MasksByAgent", 10), ("MasksInRows", 10), ("MasksOnRequest", 10)],
)
def test_an_action_masks_method_is_obeyed(name, best):
    assert played_at_random(written(name), 5)[1].returns.sum(1).tolist() == [best] * 5


def test_the_smac_interface_is_found_under_wrappers_which_still_apply():
    steps, stepper = play(EnvRecipe(written("wrapped_lite")), [0], rows=4)
    assert steps.state[:, 0, 0].tolist() == [0, 1, 2, 3]
    assert (steps.status[-1, 0], stepper.spec.teams) == (TRUNCATED, (("agent_0", "agent_1"),))


@pytest.mark.parametrize(
    ("terminated", "truncated", "expected"),
    [
        ({"__all__": True}, {"__all__": False}, [TERMINATED, TERMINATED]),
        ({"__all__": True}, {"__all__": True}, [TRUNCATED, TRUNCATED]),
        ({"__all__": True, "a": False, "b": True}, {"a": True, "b": False}, [TRUNCATED, TERMINATED]),
        ({"__all__": False, "b": True}, {"__all__": True}, [TRUNCATED, TERMINATED]),
    ],
)
def test_rllibs_time_limit_is_told_from_an_end(terminated, truncated, expected):
    steps, _ = play(EnvRecipe(written("Ending"), {"terminated": terminated, "truncated": truncated}), [0], rows=2)
    assert [group.status[1, 0, 0] for group in steps.groups] == expected


@pytest.mark.parametrize("form", ["tuple", "declared", "dict"])
def test_a_state_in_parts_is_flattened(form):
    assert play(EnvRecipe(written("Stated"), {"form": form}), [0], rows=2)[0].state[0, 0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("how", "message"),
    [("fractions", "0.5, which becomes 0"), ("wrapping", "300, which becomes 44"), ("nested", "2.5, which becomes 2")],
)
def test_a_cast_that_changes_values_is_harmful_and_a_run_says_so(tmp_path, capsys, how, message):
    assert message in checked(capsys, "Cast", "--env-kwargs", f'{{"how": "{how}"}}', status=1).partition("HARMFUL")[2]
    said = said_in_training(capsys, tmp_path, env=written("Cast"), env_kwargs={"how": how}, steps=100)
    assert said.count(message) == 1


def test_a_cast_that_changes_nothing_is_harmless(capsys):
    assert "becomes" not in checked(capsys, "Cast", "--env-kwargs", '{"how": "whole"}')


@pytest.mark.slow
def test_images_that_fill_a_sliver_are_scaled_by_what_they_hold_and_learned(tmp_path, capsys):
    assert "holds 0 to 2" in checked(capsys, "Dim")
    assert "image_bounds" not in checked(capsys, "Dim", "--set", "model.image_bounds=[0,2]")
    assert train(tmp_path, env=written("Dim"), steps=2500)["evaluation_score"] == 10


@pytest.mark.slow
@pytest.mark.parametrize("model", [{}, {"action_bounds": [-5, 5]}])
def test_an_unbounded_action_goes_beyond_1_beside_one_that_keeps_its_bounds(tmp_path, model):
    algorithm = {"replay_warmup": 200, "gamma": 0}
    train(tmp_path, env=written("Reach"), algo="iddpg", algorithm=algorithm, model=model, steps=6000)
    far, near = load_policy(tmp_path).act({"a_0": np.eye(3)[0]})["a_0"]
    assert far == pytest.approx(3, abs=0.5)
    assert 0 <= near <= 1


def test_a_team_reward_that_every_agent_gets_whole_is_pointed_out(tmp_path, capsys):
    remark = "2 times the team's"
    assert remark in checked(capsys, "TeamPaid")
    assert said_in_training(capsys, tmp_path / "sum", env=written("TeamPaid"), workers=2).count(remark) == 1
    assert main(["evaluate", str(tmp_path / "sum"), "--episodes", "4"]) == 0
    assert remark in capsys.readouterr().out
    assert remark not in said_in_training(capsys, tmp_path / "mean", env=written("TeamPaid"), score="mean")
    assert remark not in said_in_training(capsys, tmp_path / "shared out", env=toy("apis:Skirmish"))
    assert remark not in checked(capsys, "Cue")


@pytest.mark.parametrize("ids", ["car", "uuid"])
def test_agents_with_fresh_ids_are_learned_and_played(tmp_path, ids):
    summary = train(tmp_path, env=written("Traffic"), env_kwargs={"ids": ids}, max_agents=3, steps=3000)
    assert summary["evaluation_score"] == 18
    env, policy, total = find_factory(written("Traffic"))(ids), load_policy(tmp_path), 0
    observations, infos = env.reset(seed=0)
    while env.agents:
        actions = policy.act(observations, infos)
        observations, rewards, _, _, infos = env.step({agent: actions[agent] for agent in env.agents})
        total += sum(rewards.values())
    assert total == 18


def test_a_fresh_agent_never_continues_anothers_trajectory():
    status = play(EnvRecipe(written("Traffic"), max_agents=3), [0], rows=7)[0].groups[0].status[:, 0]
    assert status[:, 0].tolist() == [ACTIVE, ACTIVE, TERMINATED, ABSENT, ACTIVE, ACTIVE, TERMINATED]
    assert status[:, 3].tolist() == [ABSENT, ABSENT, ACTIVE, ACTIVE, TERMINATED, ABSENT, ABSENT]


def test_fresh_ids_without_room_name_the_setting():
    with pytest.raises(InputError, match="set max_agents"):
        plan(env=written("Traffic"))
    with pytest.raises(EnvBreachError, match="3 agents at once, but max_agents is 2"):
        plan(env=written("Traffic"), max_agents=2)


def test_another_team_size_is_named_with_the_setting_that_lets_it_start(tmp_path):
    four, six = ({"env": written("Crowd"), "env_kwargs": {"size": size}, "steps": 100} for size in (4, 6))
    train(tmp_path / "told", **four)
    with pytest.raises(InputError, match=r"had 4 agents and now has 6.*model.agent_id=false"):
        train(tmp_path / "refused", init_from=tmp_path / "told", **six)
    train(tmp_path / "blind", model={"agent_id": False}, **four)
    assert (
        train(tmp_path / "on", model={"agent_id": False}, init_from=tmp_path / "blind", **six)["status"] == "finished"
    )


def test_a_vmas_scenario_is_batched_by_its_class_or_by_a_function_that_keeps_its_arguments(tmp_path):
    scenario = f"{EXAMPLES}/vmas_scenario.py:Gather"
    assert len(plan(env=f"vmas:{scenario}", env_kwargs={"agents": 2}).spec.agents) == 2

    def make():
        import vmas

        return vmas.make_env(find_factory(scenario)(), 1, max_steps=7, continuous_actions=False, agents=4)

    steps, stepper = play(EnvRecipe(plan(env=make).config.env), [0, 1, 2], rows=8)
    assert (stepper.spec.native, stepper.spec.groups[0].discrete) == (True, True)
    assert steps.groups[0].status[-1].tolist() == [[TRUNCATED] * 4] * 3


@pytest.mark.slow
def test_a_jaxmarl_env_steps_as_it_does_alone_and_its_time_limit_is_a_truncation():
    name, kwargs = "jaxmarl:MPE_simple_spread_v3", {"max_steps": 5}
    steps, stepper = play(EnvRecipe(name, kwargs), [3, 4], rows=9)
    import jax
    import jaxmarl

    env = jaxmarl.make("MPE_simple_spread_v3", **kwargs)
    first, _ = env.reset(jax.random.split(jax.random.PRNGKey(4))[1])
    np.testing.assert_allclose(steps.groups[0].observations["vector"][0, 1, 2], first["agent_2"], atol=1e-6)
    (last,) = np.flatnonzero(steps.status[:, 0] != ACTIVE)
    assert (steps.status[last, 0], steps.groups[0].rewards[last + 1].any()) == (TRUNCATED, False)
    assert (stepper.take_episodes().returns < 0).all()
    with pytest.raises(InputError, match="Did you mean 'overcooked'"):
        EnvRecipe("jaxmarl:overcoked").probe()


def test_a_module_is_found_under_the_name_that_its_package_gives_it(tmp_path, monkeypatch):
    (tmp_path / "offering.py").write_text("from mpe2 import simple_v3 as easy_v1\nhard_v1 = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert find_factory("offering.easy_v1") is find_factory("mpe2.simple_v3")
    with pytest.raises(InputError, match="unknown env"):
        find_factory("offering.hard_v1")
