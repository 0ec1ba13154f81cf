"""Two learners, in processes of their own and over gloo, against one."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import psutil
import pytest
import torch

from marl_ray import InputError
from marl_ray.buffers.sampling import Replay
from marl_ray.buffers.shards import join_shards
from marl_ray.learner.learner import Learner
from marl_ray.learner.peers import LOOPBACK, Peers, open_store
from marl_ray.runs.replay_file import read_replay, write_replay
from tests.buffers.test_replay import ENDLESS, evenly, numbered, numbers
from tests.learner import in_pairs
from tests.making import plan
from tests.toys import toy


@pytest.mark.slow
def test_two_learners_take_the_gradients_of_one_and_keep_equal_weights():
    store = open_store(LOOPBACK, 0, 60)
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        (first, first_runs), (second, second_runs) = pool.map(in_pairs.as_one_of_two, [0, 1], [store.port] * 2)

    np.testing.assert_equal(first, second)
    for name in in_pairs.ON_ONE_BATCH:
        gradients, state = in_pairs.alone(name)
        assert min(np.abs(it).max() for it in gradients) > 1e-3, name
        torch.testing.assert_close(first[name][0], gradients, atol=1e-5, rtol=1e-6, msg=f"{name}: {{}}".format)
        torch.testing.assert_close(first[name][1], state, atol=1e-4, rtol=1e-4, msg=f"{name}: {{}}".format)

    for name, (history, differed) in first_runs.items():
        np.testing.assert_equal(history, second_runs[name][0], name)
        assert differed == (name == "batch norm")  # whose statistics are the first learner's
        assert [update.learned for update, _ in history] == [True] * 8 + [False]
        assert history[0][0].env_steps > 4 * 12  # those of both


@pytest.mark.parametrize("learners", [1, 2, 3, 5])
def test_shards_are_dealt_evenly_to_any_number_of_learners(tmp_path, learners):
    shards = [numbered(batches).arrays() for batches in (2, 1)]
    shards[1]["2"] += 50  # its rewards
    file = tmp_path / "replay.safetensors"
    write_replay(file, [shards[0]] * 3)  # of an earlier run, which had three
    write_replay(file, shards)
    np.testing.assert_equal(saved := read_replay(file), join_shards(shards))
    firsts = []
    for rank in range(learners):
        replay = Replay(plan(**ENDLESS, learners=learners).buffer.replay)
        replay.restore(saved, rank, learners)
        assert replay.rows == 24 // learners * 12
        firsts += numbers(replay.draw(evenly(24 // learners), 0.0))[0].tolist()
    everything = [start + 100 * env for start in (0, 1000, 50) for env in range(8)]
    assert firsts == everything[24 % learners :]


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"local": True}, "cannot go with local"),
        ({"algo": "a3c"}, "a3c takes its gradients on the workers"),
        ({"compile": "graphs"}, "needs one learner"),
        ({"batch": {"envs": 4}, "algorithm": {"minibatches": 4}}, "has only 2 envs"),
    ],
)
def test_what_several_learners_cannot_do_is_refused(settings, said):
    with pytest.raises(InputError, match=said):
        plan(learners=2, **settings)


def test_an_algorithm_that_steps_by_other_means_is_refused():
    two = Peers()
    two.size = 2
    with pytest.raises(InputError, match=r"marl_ray\.Optimiser"):
        Learner(plan(algo=toy("algorithms:ByHand"), learners=2).learner, torch.device("cpu"), None, peers=two)


@pytest.mark.slow
def test_learners_meet_on_one_address_and_one_without_the_secret_cannot_join():
    store = open_store(LOOPBACK, 0, 60)
    listening = [it.laddr for it in psutil.Process().net_connections() if it.status == "LISTEN"]
    assert [ip for ip, port in listening if port == store.port] == [LOOPBACK]
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        first, _ = pool.map(in_pairs.joining, [0, 1], [store.port] * 2)
    assert first == "what came in the place of learner 1 is not one of this run's"
