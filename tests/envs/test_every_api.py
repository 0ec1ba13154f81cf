"""The same task is read in the same way through each API."""

from dataclasses import replace

import numpy as np
import pytest

from marl_ray import Config, InputError, Status
from marl_ray.data.status import has_future, waits
from marl_ray.data.trajectory import blank_step
from marl_ray.envs.grouping import stems_of
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.random_play import RandomPlayer
from marl_ray.envs.stepper import Stepper
from marl_ray.launch.plan import make_plan
from tests.making import collect, pair, plan, played_at_random, without_processes
from tests.toys import toy

APIS = ["Rllib", "Tuples", "Dicts", "BlackDeath"]


def first_episode(recipe):
    stepper = Stepper(recipe, 1)
    players, found = [RandomPlayer(group, 0) for group in stepper.spec.groups], [blank_step(stepper.spec, 1)]
    stepper.reset([0], found[0])
    while not stepper.ended[0]:
        actions = [who.act(it).env_actions for who, it in zip(players, found[-1].groups, strict=True)]
        found.append(blank_step(stepper.spec, 1))
        stepper.step(actions, found[-1])
    return found


@pytest.mark.parametrize("api", APIS)
def test_it_gets_the_same_settings(api, monkeypatch):
    without_processes(monkeypatch)
    for algo, steps in [("mappo", 8000), ("qmix", 1000)]:
        ours, theirs = (
            make_plan(
                Config(env=toy(f"alike:{it}"), algo=algo, steps=steps, copy_cost="light"), surveyed=True
            ).config.stored()
            for it in ("Zoo", api)
        )
        assert ours | {"env": ""} == theirs | {"env": ""}


@pytest.mark.parametrize("api", APIS)
def test_its_rows_and_its_time_limit_are_the_same(api):
    ours, theirs = (first_episode(EnvRecipe(toy(f"alike:{it}"))) for it in ("Zoo", api))
    np.testing.assert_equal(theirs, ours)
    assert (len(ours), ours[-1].status[0], *ours[-1].groups[0].status[0]) == (13, *[Status.TRUNCATED] * 3)


def test_dict_spaces_with_one_reward_are_one_agent_unless_they_are_split():
    recipe = EnvRecipe(toy("alike:Dicts"), {"one_reward": True})
    assert "read as ONE agent" in recipe.probe().notes[0]
    assert replace(recipe, split_tuples=True).probe().agents == ("agent_0", "agent_1")


def test_an_rllib_env_in_which_agents_wait_takes_turns():
    assert [EnvRecipe(toy(it)).probe().takes_turns for it in ("apis:Relay", "alike:Rllib")] == [True, False]


def test_a_time_limit_keeps_whose_turn_it_was():
    settings = {"env": toy("apis:Bet"), "algorithm": {"gamma": 0.9}}
    (_, worker), (_, unlimited) = pair(**settings, max_episode_steps=4), pair(**settings)
    cut, whole = (collect(it).payload.steps.groups[0].status[4] for it in (worker, unlimited))
    assert (waits(cut) == waits(whole)).all()
    assert has_future(cut).all()
    assert waits(cut).sum(1).tolist() == [2] * 8
    assert not plan(**settings | {"algo": toy("algorithms:ByHand"), "algorithm": {}}).buffer.shape.keeps_turns


@pytest.mark.parametrize(
    ("agents", "stems"),
    [
        (["car_1a2f", "car_beef", "car_ab12", "car_0042", "bus_9x7k"], ["car"] * 4 + ["bus"]),
        (["red-car-3f2a9c1e-0b1d-4c55-9a77-5e6f7a8b9c0d", "3f2a9c", "ffeedd"], ["red-car", "agent", "agent"]),
        (["agent_a1", "agent_b1", "team1agent2", "x_team1red2"], ["agent_a", "agent_b", "team1agent", "x_team1red"]),
    ],
)
def test_a_code_in_an_id_counts_as_a_number(agents, stems):
    assert stems_of(agents) == stems


def test_fresh_ids_go_to_the_group_of_their_kind():
    from gymnasium.spaces import Box, Discrete

    from marl_ray.data.spec import Group
    from marl_ray.envs.seats import Seats

    groups = [Group(name, (f"{name}_0",), Box(0, 1), Discrete(2)) for name in ("blue_car", "red_car", "cab")]
    found = [Seats(groups).groups_for(it, lambda _: True) for it in ("red_car_1a2f", "red_car_beef", "cab_12")]
    assert [[group.name for group in it] for it in found] == [["red_car"], ["red_car"], ["cab"]]


def test_a_game_that_deals_from_its_own_seed_deals_anew_in_each_copy():
    def deals(name):
        stepper = Stepper(EnvRecipe(name), 6)
        stepper.reset(range(6), row := blank_step(stepper.spec, 6))
        return len({it.tobytes() for it in row.groups[0].observations["vector"]})

    assert deals("spiel:bridge_uncontested_bidding") == 6
    with pytest.raises(InputError, match="no observation as numbers"):
        EnvRecipe("spiel:crossword").probe()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["coin_game", "storm", "storm_2p", "storm_np"])
def test_jaxmarls_games_of_rounds_end_at_a_time_limit(name):
    found = first_episode(EnvRecipe(f"jaxmarl:{name}", {"num_inner_steps": 3, "num_outer_steps": 2}))
    assert (len(found), found[-1].status[0]) == (7, Status.TRUNCATED)


@pytest.mark.slow
def test_jaxmarls_log_wrappers_change_nothing(tmp_path):
    (tmp_path / "logged.py").write_text(
        "import jaxmarl\nfrom jaxmarl.wrappers.baselines import MPELogWrapper\n"
        "def make():\n    return MPELogWrapper(jaxmarl.make('MPE_simple_spread_v3'))\n"
    )
    names = "jaxmarl:MPE_simple_spread_v3", f"{tmp_path}/logged.py:make"
    plain, logged = (first_episode(EnvRecipe(name)) for name in names)
    np.testing.assert_allclose(*(it[-1].groups[0].observations["vector"] for it in (plain, logged)), atol=1e-5)
    assert played_at_random(names[1], 2)[0].teams
