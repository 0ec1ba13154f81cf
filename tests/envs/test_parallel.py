import re

import numpy as np
import pytest

from marl_ray.data.status import Status
from marl_ray.data.trajectory import VECTOR
from marl_ray.envs.loading import EnvRecipe
from marl_ray.support.errors import RunError
from tests.envs.test_conformance import play
from tests.making import collect, pair, played_at_random
from tests.toys import toy

LETTERS = np.array(list("AWtT-"))  # in the order of Status


def test_agents_that_come_and_go_keep_their_slots():
    steps, stepper = play(EnvRecipe(toy("tasks:Shifts")), [0], rows=12)
    status = np.concatenate([group.status[:, 0] for group in steps.groups], -1)
    assert dict(zip(stepper.spec.agents, map("".join, LETTERS[status.T]), strict=True)) == {
        "porter_0": "AAAAT--AAATA",
        "porter_1": "--AAAAAAAAT-",
        "clerk": "AAAAAAT----A",
    }


def test_the_reward_and_observation_of_an_agents_last_step_are_kept():
    steps, _ = play(EnvRecipe("mpe2.simple_v3", {"max_cycles": 3}), [0], rows=4)
    (group,) = steps.groups
    assert group.status[3, 0, 0] == steps.status[3, 0] == Status.TRUNCATED
    assert group.rewards[3, 0, 0] == pytest.approx(-np.square(group.observations[VECTOR][3, 0, 0, 2:]).sum())


def test_terminated_wins_over_truncated_and_over_the_time_limit():
    steps, _ = play(EnvRecipe(toy("faulty:BothFlags"), max_episode_steps=10), [0], rows=11)
    assert [steps.status[10, 0], *steps.groups[0].status[10, 0]] == [Status.TERMINATED] * 3


def test_a_restart_is_not_counted_as_a_step():
    assert collect(pair()[1]).env_steps == 8 * 11  # 12 rows, of which one follows an episode's end


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("nan observation", "observation of 'agent_1' has NaN"),
        ("infinite reward", "reward of 'agent_1' has an infinity"),
        ("reward vector", "reward of 'agent_1' is array([0., 0.]), not one number"),
        ("shape", "'agent_1' has shape (4,), but its space has shape (3,)"),
        ("scalar", "'agent_1' has shape (), but its space has shape (3,)"),
        ("missing", "'agent_1' is in env.agents but has no observation"),
        ("no legal action", "mask of 'agent_1' allows no action"),
        ("mask shape", "'agent_1' has an action mask of shape (2,), but there are 3 actions"),
    ],
)
def test_a_breach_names_the_agent_and_the_step(how, message):
    with pytest.raises(RunError, match=re.escape(f"{message}, at step 3 ")):
        play(EnvRecipe(toy("faulty:Breach"), {"how": how}), [0])


@pytest.mark.parametrize(
    "name",
    [
        "mpe2.simple_spread_v4",
        "mpe2.simple_spread_v4:parallel_env",
        "mpe2.simple_spread_v4:env",
        "mpe/simple_spread-v4",
    ],
)
def test_every_way_to_name_an_env_gives_the_same_one(name):
    spec = EnvRecipe(name, {"N": 2}).probe()
    assert (spec.agents, spec.teams, spec.state_size) == (("agent_0", "agent_1"), (("agent_0", "agent_1"),), None)


def test_wrappers_apply_innermost_first():
    wrappers = [{"frame_stack_v1": {"stack_size": 2}}, "agent_indicator_v0"]
    assert EnvRecipe("mpe2.simple_spread_v4", wrappers=wrappers).probe().groups[0].observation_size == 2 * 18 + 3


def test_seeds_fit_a_simulator_that_takes_signed_32_bit_ones():
    _, episodes = played_at_random("classic/hanabi-v5", 8)
    assert len(episodes.lengths) == 8


def test_an_attribute_called_state_is_no_global_state():
    spec, _ = played_at_random("classic/rps-v2", 1)
    assert spec.state_size is None
