"""Observations in any unit, grids in any layout, and actions of any size."""

import numpy as np
import onnxruntime
import pytest
import torch
from gymnasium.spaces import Box, MultiBinary

from marl_ray import load_policy
from marl_ray.cli.main import main
from marl_ray.data.spaces import grid_shape
from marl_ray.models.normaliser import InputNormaliser
from marl_ray.models.vision import GridCnn
from marl_ray.optim.optimiser import Optimiser
from tests.making import plan, train
from tests.toys import toy

ALL = torch.ones(1000, 1, dtype=torch.bool)
KINDS = {
    "normal": lambda rng: rng.normal(3, 2, 1000),
    "flag": lambda rng: 1.0 * (rng.random(1000) < 0.3),
    "rare flag": lambda rng: 1.0 * (rng.random(1000) < 0.03),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("code", [1e9, -9999, 1e30])
@pytest.mark.parametrize("faults", ["scattered", "a first batch", "a later burst"])
def test_rare_huge_values_stay_out_of_the_moments(kind, code, faults):
    rng, normaliser, clean = np.random.default_rng(0), InputNormaliser(1), []
    for batch in range(30):
        clean.append(values := KINDS[kind](rng))
        share = {"scattered": 0.002, "a first batch": 0.2 * (batch == 0), "a later burst": 0.2 * (batch == 20)}[faults]
        normaliser.update(torch.tensor(np.where(rng.random(1000) < share, code, values)).float()[:, None], ALL)
    assert normaliser.scale.item() == pytest.approx(np.std(clean), rel=0.05)
    assert normaliser.shift.item() == pytest.approx(np.mean(clean), abs=0.05 * np.std(clean))


def test_a_lasting_change_of_scale_is_followed():
    normaliser, generator = InputNormaliser(1), torch.Generator().manual_seed(0)
    for size in [1] * 10 + [1e4] * 40:
        normaliser.update(size * torch.randn(1000, 1, generator=generator), ALL)
    assert 0.7e4 < normaliser.scale.item() < 1e4


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-20), (0, 1e20), (1.7e9, 1e-2)])
def test_a_cue_comes_out_the_same_in_any_unit(offset, unit):
    normaliser, cues = InputNormaliser(1, doubles=True), torch.arange(1000).double()[:, None] % 2
    normaliser.update(offset + unit * cues, ALL)
    torch.testing.assert_close(normaliser.bounded(offset + unit * cues), 2 * cues.float() - 1, atol=1e-3, rtol=0)


@pytest.mark.parametrize("isolated", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_cue_on_a_large_constant_reaches_every_path(tmp_path, isolated):
    settings = {"env": toy("demands:Gauge"), "env_kwargs": {"offset": 1.7e9}, "isolate_envs": isolated}
    assert train(tmp_path, steps=2500, batch={"envs": 4, "length": 24}, **settings)["evaluation_score"] == 20
    cues, policy = 1.7e9 + np.eye(3), load_policy(tmp_path)
    assert [policy.act({"agent_0": cue})["agent_0"] for cue in cues] == [0, 1, 2]
    assert main(["export", str(tmp_path), "--onnx", str(tmp_path / "it.onnx")]) == 0
    feed = {"agent.observation": np.stack([cues, cues], 1), "agent.mask": np.ones((3, 2, 3), bool)}
    assert onnxruntime.InferenceSession(tmp_path / "it.onnx").run(None, feed)[0][:, 0].tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    ("space", "shape"),
    [
        (Box(0, 1, (3, 3, 2)), (2, 3, 3)),
        (Box(0, 1, (2, 3, 3)), (2, 3, 3)),
        (Box(0, 1, (3, 6, 7)), (3, 6, 7)),
        (Box(0, 1, (6, 7, 12)), (12, 6, 7)),
        (Box(0, 1, (20, 8, 8)), (20, 8, 8)),
        (Box(-1, 1, (6, 7), np.int8), (1, 6, 7)),
        (MultiBinary((5, 5)), (1, 5, 5)),
        (Box(-np.inf, np.inf, (5, 5)), None),  # a table
        (Box(0, 1, (2, 9)), None),
        (Box(0, 255, (32, 32, 3), np.uint8), None),  # an image
    ],
)
def test_a_grid_is_known_by_its_space(space, shape):
    assert grid_shape(space) == shape


@pytest.mark.parametrize("first", [True, False])
def test_a_pattern_reads_the_same_wherever_it_lies(first):
    boards = torch.zeros(3, 2, 11, 13)
    for board, (y, x, gap) in zip(boards, [(4, 4, 1), (6, 7, 1), (4, 4, 2)], strict=True):
        board[0, y, x] = board[1, y, x + gap] = 1
    boards = boards if first else boards.permute(0, 2, 3, 1)
    vectors = torch.cat([torch.randn(3, 5), boards.flatten(1)], 1)[:, None]
    here, there, other = GridCnn(5, Box(0, 1, tuple(boards.shape[1:])), 8, 1)(vectors)
    torch.testing.assert_close(here, there)
    assert not torch.allclose(here, other, atol=1e-3)


@pytest.mark.parametrize("algo", ["mappo", "masac"])
@pytest.mark.parametrize(("beyond", "inward"), [(50.0, 1), (-50.0, -1)])
def test_a_deviation_beyond_its_bound_gets_only_the_gradient_that_leads_back(algo, beyond, inward):
    head = plan(algo=algo, env=toy("tasks:Aim")).algorithm.make_policy().actors[0].head
    outputs = torch.full((1, 4 if algo == "masac" else 2), beyond, requires_grad=True)
    source = outputs if algo == "masac" else head.spread
    source.data.fill_(beyond)
    for sign in (1, -1):
        (gradient,) = torch.autograd.grad(sign * head.distribution(outputs, None)._log_std.sum(), source)
        assert bool(gradient.any()) == (sign == inward)


def test_one_groups_large_gradient_does_not_shorten_anothers_step():
    steps = []
    for size in (1.0, 1e6):
        networks = torch.nn.ModuleList(torch.nn.Linear(1, 1, bias=False) for _ in range(2))
        optimiser = Optimiser(networks, "adam", apart=list(networks))
        optimiser.step(0.5 * networks[0].weight.sum() + size * networks[1].weight.sum(), 0.1)
        steps.append([it.item() for it in optimiser.first.tensors()])
    assert steps[0] == steps[1] == pytest.approx([0.05, 0.1])
