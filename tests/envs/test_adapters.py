"""What is particular to each library's API. test_conformance has what they share."""

import sys

import numpy as np
import pytest

from marl_ray import InputError
from marl_ray.data.episodes import episode_metrics
from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR
from marl_ray.envs.loading import EnvRecipe
from tests.envs.test_conformance import play
from tests.envs.test_parallel import LETTERS
from tests.making import played_at_random
from tests.toys import toy


def letters(steps):
    return ["".join(LETTERS[row]) for row in np.concatenate([group.status[:, 0] for group in steps.groups], -1).T]


def test_in_a_turn_based_game_one_agent_acts_and_the_rest_wait():
    steps, stepper = play(EnvRecipe(toy("apis:Bet")), [0], rows=9)
    assert stepper.spec.turn_based
    assert letters(steps) == ["AWWAWWATA", "WAWWAWWTW", "WWAWWAWTW"]


def test_an_rllib_agent_that_skips_steps_waits_with_its_last_observation():
    steps, _ = play(EnvRecipe(toy("apis:Relay"), {"length": 4}), [0], rows=6)
    assert letters(steps) == ["AAAATA", "AWWATA"]
    seen = steps.groups[1].observations[VECTOR][:, 0, 0]
    assert (seen[0] == seen[1:3]).all()


def test_a_time_limit_that_lbforaging_calls_terminated_is_truncated():
    steps, stepper = play(EnvRecipe("gym:lbforaging:Foraging-8x8-2p-2f-coop-v3"), [0], rows=51)
    assert (stepper.spec.agents, steps.status[50, 0]) == (("agent_0", "agent_1"), Status.TRUNCATED)


def test_one_gymnasium_agent_with_tuple_spaces_stays_one_agent():
    (group,) = EnvRecipe(toy("apis:OneWithTuples")).probe().groups
    assert (group.agents, group.observation_size, group.choices) == (("agent_0",), 3, (2, 2))


def test_a_smac_env_has_its_state_masks_team_reward_time_limit_and_win_rate():
    steps, stepper = play(EnvRecipe(toy("apis:Skirmish")), [0], rows=400)
    assert (stepper.spec.teams, stepper.spec.state_size) == ((("agent_0", "agent_1"),), 3)
    assert set(steps.groups[0].rewards.sum(-1).ravel()) == {0, -0.25, 0.75}
    won, late = steps.state[steps.status == Status.TERMINATED], steps.state[steps.status == Status.TRUNCATED]
    assert (set(late[:, 2]), late[:, 1].max()) == ({6}, 2)
    win_rate = episode_metrics(stepper.spec, stepper.take_episodes(), "sum")["env/win_rate"]
    assert 0 < win_rate == len(won) / (len(won) + len(late))


@pytest.mark.slow
def test_smax_units_die_one_by_one_and_random_play_seldom_wins():
    steps, stepper = play(EnvRecipe("smax:3m", {"max_steps": 20}), [0, 1], rows=200)
    status = steps.groups[0].status
    assert ((status == Status.ABSENT).any(-1) & (status == Status.ACTIVE).any(-1)).any()
    assert not steps.groups[0].masks[status == Status.ACTIVE].all()
    assert episode_metrics(stepper.spec, stepper.take_episodes(), "sum")["env/win_rate"] < 0.2


def test_vmas_copies_that_end_restart_while_the_others_go_on():
    _, episodes = played_at_random("vmas:balance", 12, max_steps=150)
    assert len(set(episodes.lengths)) > 1


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "vmas", None)
    monkeypatch.delitem(sys.modules, "marl_ray.envs.adapters.vmas", raising=False)
    with pytest.raises(InputError, match=r"pip install 'marl-ray\[vmas\]'"):
        EnvRecipe("vmas:balance").probe()


def test_groups_can_be_split_and_joined_without_changing_the_env():
    plain, _ = play(EnvRecipe("simple_spread"), [0], rows=1)
    split, stepper = play(EnvRecipe("simple_spread", groups={"pair": ["agent_2", "agent_0"]}), [0], rows=1)
    assert {it.name: it.agents for it in stepper.spec.groups} == {"pair": ("agent_2", "agent_0"), "agent": ("agent_1",)}
    np.testing.assert_array_equal(
        split.groups[0].observations[VECTOR], plain.groups[0].observations[VECTOR][:, :, [2, 0]]
    )
    assert len(EnvRecipe(toy("tasks:Sacrifice"), groups={"both": ["scout", "runner"]}).probe().groups) == 1
    with pytest.raises(InputError, match="joins 'clerk' and 'porter_0', whose observation_space differ"):
        EnvRecipe(toy("tasks:Shifts"), groups={"all": ["clerk", "porter_0"]}).probe()
