"""Images travel and are replayed in few bytes, and come back as the env gave them."""

import pickle

import numpy as np
import pytest
import torch

from marl_ray import Config
from marl_ray.buffers.images import restore
from marl_ray.buffers.sampling import Replay
from marl_ray.data.trajectory import map_arrays
from marl_ray.launch.probe import probe
from marl_ray.rollout.worker import Worker
from tests.buffers.test_replay import evenly
from tests.making import SMALL, collect, launched, rolled_out, said_in_training, tensors, without_processes
from tests.toys import toy

FILM = toy("spaces:Film")
KINDS = [
    # the env's arguments, the depth that is found, and whether floats become bytes
    ({}, 4, False),
    ({"depth": 3, "colours": 3}, 3, False),
    ({"first": True, "scale": 1 / 255}, 4, True),
    ({"depth": 1, "colours": 4, "scale": 2 / 255, "low": -1}, 1, True),
    ({"scale": 1 / 255, "smooth_after": 0}, 4, False),
]


def planned(env_kwargs, wrappers=(), **algorithm):
    algorithm = {"replay_size": 3 * 96, "replay_warmup": 1} | algorithm
    settings = {"algo": "iql", "env": FILM, "env_kwargs": env_kwargs, "wrappers": wrappers, "algorithm": algorithm}
    with pytest.MonkeyPatch.context() as patch:
        without_processes(patch)
        return launched(probe(Config.parse(SMALL | settings), surveyed=False))


def filled(plan, batches):
    """A replay, and the images [T+1, slots, ...] that went into it."""
    replay, worker = Replay(plan.buffer.replay), Worker(plan.worker, (0,))
    given = [tensors(rolled_out(worker, 8)) for _ in range(batches)]
    for serial, batch in enumerate(given):
        replay.insert(batch, (0, serial))
    return replay, torch.cat([images(it) for it in given], 1)


def images(batch):
    return batch.steps.groups[0].observations["image_0"]


def everything(replay):
    return images(replay.draw(evenly(replay.rows // 12), 0.0).batch)


@pytest.mark.parametrize(("env_kwargs", "depth", "as_bytes"), KINDS)
def test_a_replay_gives_back_the_envs_images_from_a_fraction_of_their_bytes(env_kwargs, depth, as_bytes):
    plan = planned(env_kwargs, replay_size=6 * 96)
    (coding,) = plan.buffer.replay.codings[0].values()
    assert (coding.depth, coding.grid is not None) == (depth, as_bytes)
    replay, given = filled(plan, 9)
    assert replay.rows >= 5.5 * 96
    torch.testing.assert_close(everything(replay), given[:, -(replay.rows // 12) :], atol=1e-6, rtol=0)
    whole = planned(env_kwargs, replay_size=6 * 96, compact_images=False).buffer.replay.bytes
    assert replay._store.nbytes == pytest.approx(plan.buffer.replay.bytes, rel=0.001)
    assert plan.buffer.replay.bytes < whole / (4 if as_bytes else 1) * (1.4 / depth)


def test_a_stack_that_supersuit_makes_is_found():
    plan = planned({"depth": 1}, wrappers=["frame_stack_v1"])
    assert plan.buffer.replay.codings[0]["image_0"].depth == 4


@pytest.mark.parametrize("exponent", [0, 0.6])
def test_where_short_episodes_use_up_the_frames_the_oldest_slots_go_and_none_is_wrong(exponent):
    plan = planned({"length": 2}, replay_size=6 * 96, priority_exponent=exponent)
    assert plan.buffer.replay.codings[0]["image_0"].depth == 4
    replay, given = filled(plan, 9)
    assert 96 <= replay.rows < 5 * 96
    drawn, kept = everything(replay), given[:, -(replay.rows // 12) :]
    assert {it.numpy().tobytes() for it in drawn.unbind(1)} == {it.numpy().tobytes() for it in kept.unbind(1)}


@pytest.mark.parametrize("batches", [1, 7])
@pytest.mark.parametrize(("before", "after"), [(True, True), (False, True), (True, False)])
def test_a_saved_replay_opens_however_its_images_were_held(before, after, batches):
    replay, _ = filled(planned({"scale": 1 / 255}, compact_images=before), batches)
    again = Replay(planned({"scale": 1 / 255}, compact_images=after).buffer.replay)
    again.restore(replay.arrays())
    assert again.rows >= 0.9 * replay.rows
    torch.testing.assert_close(everything(again), everything(replay)[:, -(again.rows // 12) :], atol=1e-6, rtol=0)


@pytest.mark.parametrize(("env_kwargs", "depth", "as_bytes"), KINDS[2:])
def test_float_images_travel_as_bytes_only_where_nothing_is_lost(env_kwargs, depth, as_bytes):
    plan = planned(env_kwargs)
    worker, twin = Worker(plan.worker, (0,)), Worker(plan.worker, (0,))
    sent, whole = collect(worker).payload, rolled_out(twin, 8)
    assert (len(pickle.dumps(sent)) < 0.3 * len(pickle.dumps(whole))) == as_bytes
    for arrived in (restore(sent), restore(map_arrays(torch.from_numpy, sent))):
        assert np.asarray(images(arrived)).dtype == np.float32
        np.testing.assert_allclose(images(arrived), images(whole), atol=1e-6)


def test_a_run_says_how_its_images_are_held_and_when_it_comes_to_round_them(tmp_path, capsys):
    settings = {"env": FILM, "env_kwargs": {"scale": 1 / 255, "smooth_after": 110}, "steps": 700}
    said = said_in_training(capsys, tmp_path, algo="iql", algorithm={"replay_size": 960, "sample_size": 4}, **settings)
    assert "images as bytes, each frame of a stack once" in said
    assert said.count("are being rounded to steps of 0.00392") == 1
