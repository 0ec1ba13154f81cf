"""Logs as people save them give the rows of clean ones, and broken ones name the file and the row."""

import random

import numpy as np
import pyarrow.parquet
import pytest

from marl_ray import InputError
from marl_ray.cli.main import main
from marl_ray.data.spec import TAUGHT
from marl_ray.data.status import Status
from marl_ray.data.trajectory import leaves
from marl_ray.logs.dataset import Dataset, spec_of
from tests.making import plan
from tests.toys import toy

ENV = toy("applied:Lottery")
HEADER = "episode,step,agent,observation_0,observation_1,observation_2,action,reward,terminated,truncated"
ROWS = [
    f"{episode},{t},agent_{agent},{episode}.5,{t},{agent},{(t + agent) % 2},{t}.25,{str(t == 1).lower()},false"
    for episode in (2, 10)
    for t in range(2)
    for agent in range(2)
]
CLEAN = "\n".join([HEADER, *ROWS]) + "\n"


def episodes(location, env=ENV):
    made = plan(env=env, teacher="random")
    dataset = Dataset(str(location), made.spec, made.config.model)
    found = [dataset.episode(it) for it in dataset.episodes]
    dataset.close()
    return found


def saved(folder, text, name="log.csv"):
    (folder / name).write_bytes(text.encode())
    return folder / name


def test_a_reward_and_an_end_follow_their_action(tmp_path):
    first, second = episodes(saved(tmp_path, CLEAN))
    (step,) = first.groups
    assert step.observations["vector"][:2, 1].tolist() == [[2.5, 0, 1], [2.5, 1, 1]]
    assert second.groups[0].observations["vector"][0, 0, 0] == 10.5
    assert step.labels[TAUGHT][:2, :, 0].tolist() == [[0, 1], [1, 0]]
    assert step.rewards[:, 0].tolist() == [0, 0.25, 1.25]
    assert step.status[:, 0].tolist() == [Status.ACTIVE, Status.ACTIVE, Status.TERMINATED]
    (group,) = spec_of(str(tmp_path / "log.csv")).groups
    assert (group.agents, group.observation_size, group.choices) == (("agent_0", "agent_1"), 3, (2,))


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\n".join([HEADER, *random.Random(0).sample(ROWS, 8)]), id="shuffled"),
        pytest.param(CLEAN.upper(), id="capitals"),
        pytest.param(CLEAN.replace(",", ";").replace(".", ","), id="semicolons"),
        pytest.param("\ufeff" + CLEAN.replace("\n", "\r\n\r\n") + ",,,,,,,,,\r\n  \r\n", id="windows"),
        pytest.param(CLEAN.replace("true", "1").replace("false", "0").replace("agent_", ""), id="numbers"),
        pytest.param(CLEAN.replace("\n", ",note\n").replace(",", ", "), id="more columns"),
    ],
)
def test_it_reads_as_the_clean_file_does(tmp_path, text):
    clean, other = episodes(saved(tmp_path, CLEAN)), episodes(saved(tmp_path, text, "other.csv"))
    for ours, theirs in zip(leaves(tuple(clean)), leaves(tuple(other)), strict=True):
        np.testing.assert_array_equal(ours, theirs)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([*ROWS, ROWS[2]], "row 10 repeats the episode, step and agent"),
        ([*ROWS[:7], ROWS[7].replace("10,1,", "10,3,")], "row 9 follows a gap"),
        ([ROWS[0].replace(",0,0.25", ",2,0.25"), *ROWS[1:]], r"row 2 has an action outside Discrete\(2\)"),
        ([ROWS[0], ROWS[1].replace("0.25", "much"), *ROWS[2:]], "row 3 has something other than a number under reward"),
        ([ROWS[0].replace("2.5", ""), *ROWS[1:]], "row 2 does not have the 3 finite numbers"),
    ],
)
def test_a_broken_row_is_named(tmp_path, rows, message):
    with pytest.raises(InputError, match=f"log.csv, {message}"):
        episodes(saved(tmp_path, "\n".join([HEADER, *rows])))


@pytest.mark.slow
def test_a_recording_has_the_same_episodes_on_any_number_of_workers(tmp_path, capsys):
    for workers in "12":
        words = ["--episodes", "5", "--workers", workers, "--out", str(tmp_path / workers)]
        assert main(["record", toy("applied:keen"), "--env", ENV, *words]) == 0
    alone, shared = (pyarrow.parquet.read_table(tmp_path / it).to_pylist() for it in "12")
    assert alone == shared
    returns = [it.groups[0].rewards.sum() for it in episodes(tmp_path / "2")]
    assert f"5 episodes to {tmp_path / '2'}. Their mean return is {np.mean(returns):.2f}." in capsys.readouterr().out
    assert main(["record", "random", "--env", ENV, "--out", str(tmp_path / "1")]) == 2


def test_a_copy_in_a_hidden_folder_is_no_part_of_the_dataset(tmp_path):
    (folder := tmp_path / ".cache" / "logs" / ".ipynb_checkpoints").mkdir(parents=True)
    saved(folder, CLEAN, "log-checkpoint.csv")
    (parts := folder.parent / "spark.csv").mkdir()
    saved(parts, CLEAN, "part-0.csv")
    assert len(episodes(folder.parent)) == 2


def test_the_return_of_a_recording_counts_what_an_agent_earns_without_a_move(tmp_path, capsys):
    game = ["--env", "spiel:nim", "--env-kwargs", '{"pile_sizes": "1;0"}']
    assert main(["record", "random", *game, "--episodes", "3", "--out", str(tmp_path)]) == 0
    assert "mean return is 0.00" in capsys.readouterr().out
