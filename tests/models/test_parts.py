import math
from copy import deepcopy
from itertools import pairwise

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from marl_ray.data.spec import Group
from marl_ray.data.status import Status
from marl_ray.models.actions import Actions
from marl_ray.models.critics import PooledCritic
from marl_ray.models.distributions import Categorical, Gaussian
from marl_ray.models.gru_kernel import FEWEST_NUMBERS
from marl_ray.models.kernels import FEWEST_ROWS, FEWEST_SPARED
from marl_ray.models.layers import Dense, through
from marl_ray.models.memory import Recurrent
from marl_ray.models.normaliser import Normaliser
from marl_ray.models.vision import Cnn, GridCnn, Pixels
from marl_ray.optim.optimiser import Optimiser, orthogonalise, orthogonalise_all
from tests.making import shake

ACTIVE, WAITING, TRUNCATED, TERMINATED, ABSENT = Status


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def row_by_row(core, x, status, memory):
    outputs = []
    for t in range(len(x)):
        output, memory = core(x[t : t + 1], status[t : t + 1], memory)
        outputs.append(output)
    return torch.cat(outputs), memory


def test_samples_follow_the_probabilities_and_are_never_illegal():
    logits, masks = torch.tensor([9.0, 0.0, 9.0, math.log(3), 9.0]), torch.tensor([False, True, False, True, False])
    distribution = Categorical(logits.expand(20_000, 5), masks)
    counts = distribution.sample(torch.Generator().manual_seed(0)).bincount(minlength=5)
    assert counts[~masks].sum() == 0
    assert (counts[masks] / 20_000).tolist() == pytest.approx([0.25, 0.75], abs=0.01)
    assert distribution.mode()[0] == 3
    assert distribution.entropy()[0] == pytest.approx(-0.25 * math.log(0.25) - 0.75 * math.log(0.75))


def test_the_gaussian_equals_torchs():
    mean, log_std, actions = torch.randn(6, 2, 3), torch.randn(2, 3), torch.randn(6, 2, 3)
    ours, theirs = Gaussian(mean, log_std), torch.distributions.Normal(mean, log_std.exp())
    torch.testing.assert_close(ours.log_prob(actions), theirs.log_prob(actions).sum(-1))
    torch.testing.assert_close(ours.entropy(), theirs.entropy().sum(-1))


def test_continuous_actions_span_lopsided_bounds_and_stay_inside():
    space = Box(np.float32([10, -np.inf, 5]), np.float32([250, np.inf, np.inf]))
    head = Actions(Group("arm", ("arm",), space, space))
    actions = torch.tensor([[-1.0] * 3, [0.0] * 3, [7.0] * 3, [-7.0] * 3])
    assert head.to_env(actions).tolist() == [[10, -1, 5], [130, 0, 6], [250, 7, 13], [10, -7, 5]]


def test_separate_weights_serve_only_their_own_agent():
    layer, x = Dense(4, 5, copies=3), torch.randn(2, 3, 4)
    nn.init.normal_(layer.bias)
    for agent in range(3):
        expected = x[:, agent] @ layer.weight[agent].T + layer.bias.view(3, 5)[agent]
        torch.testing.assert_close(layer(x)[:, agent], expected)


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.parametrize(
    ("status", "kept"), [(ACTIVE, True), (WAITING, True), (TRUNCATED, False), (TERMINATED, False), (ABSENT, False)]
)
def test_each_status_decides_whether_memory_is_kept(kind, status, kept):
    core = Recurrent(kind, 4, 1)
    x, rows = torch.randn(3, 1, 1, 4), torch.tensor([ACTIVE, status, ACTIVE]).view(3, 1, 1)
    blank = torch.zeros(1, 1, core.memory_size)
    assert torch.allclose(core(x, rows, blank)[0][2], core(x[2:], rows[2:], blank)[0][0]) != kept


@given(
    st.sampled_from(["gru", "lstm"]),
    st.sampled_from([1, 2]),
    st.lists(st.sampled_from([ACTIVE] * 12 + [*Status]), min_size=24, max_size=24),
)
def test_one_pass_over_time_equals_row_by_row(kind, copies, statuses):
    core, status = Recurrent(kind, 4, copies), torch.tensor(statuses).view(6, 2, 2)
    x, memory = torch.randn(6, 2, 2, 4), torch.randn(2, 2, core.memory_size)
    outputs, last = core(x, status, memory)
    by_row, memory = row_by_row(core, x, status, memory)
    torch.testing.assert_close(by_row[status != ABSENT], outputs[status != ABSENT])
    torch.testing.assert_close(memory, last)


@given(
    st.sampled_from([1, 2]),
    st.lists(st.sampled_from([ACTIVE] * 4 + [*Status]), min_size=28, max_size=28),
)
@pytest.mark.parametrize(("kind", "way"), [("gru", "all_at_once"), ("lstm", "all_at_once"), ("gru", "scanned")])
def test_a_fused_call_has_the_values_and_gradients_of_one_row_at_a_time(kind, way, copies, statuses):
    core, status = Recurrent(kind, 4, copies), torch.tensor(statuses).view(7, 2, 2)
    shake(core)
    x, first = torch.randn(7, 2, 2, 4, requires_grad=True), torch.randn(2, 2, core.memory_size, requires_grad=True)
    found = []
    for outputs, last in [getattr(core, way)(x, status, first), row_by_row(core, x, status, first)]:
        gradients = torch.autograd.grad(outputs.sin().sum() + last.cos().sum(), [x, first, *core.parameters()])
        found.append((outputs, last, gradients))
    torch.testing.assert_close(*found, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("envs", "size"), [(3, 1), (3, 30), (3, 1e4), (FEWEST_NUMBERS // 37 + 1, 1)])
def test_the_compiled_gru_equals_torchs_in_float64_with_few_or_many_envs_and_saturated_gates(envs, size):
    shake(core := Recurrent("gru", 37, 1))
    status = torch.tensor([ACTIVE] * 6 + [*Status])[torch.randint(11, (5, envs, 1))]
    x, first, found = size * torch.randn(5, envs, 1, 37), torch.randn(envs, 1, 37), []
    for run, own, kind in [(Recurrent.scanned, core, torch.float32), (row_by_row, deepcopy(core), torch.float64)]:
        given = [it.to(kind).requires_grad_() for it in (x.clone(), first.clone())]
        outputs, last = run(own.to(kind), given[0], status, given[1])
        gradients = torch.autograd.grad(outputs.sin().sum() + last.cos().sum(), [*given, *own.parameters()])
        found.append([outputs, last, *gradients])
    for ours, exact in zip(*found, strict=True):  # float32 rounds a gate's sum by its size
        assert (ours - exact).abs().max() <= 3e-6 * size * exact.abs().max().clamp(min=1)


def test_a_nan_shows_in_the_compiled_grus_outputs():
    (x := torch.randn(3, 2, 1, 37))[1, 0, 0, 5] = math.nan
    outputs, _ = Recurrent("gru", 37, 1).scanned(x, torch.full((3, 2, 1), ACTIVE), torch.zeros(2, 1, 37))
    assert outputs.isnan().all(-1)[..., 0].tolist() == [[False, False], [True, False], [True, False]]


@pytest.mark.parametrize("copies", [1, 2])
@pytest.mark.parametrize("shape", [(20, 16, 3), (3, 20, 16), (20, 16)])
def test_pictures_that_are_read_in_pieces_give_what_each_would_alone(monkeypatch, copies, shape):
    monkeypatch.setattr("marl_ray.models.pieces.CACHED_NUMBERS", 3000)
    pixels, stored = Pixels(Box(0, 255, shape, np.float32), (10, 200)), 10 + 190 * torch.rand(3, 5, 2, *shape)
    shake(cnn := Cnn(pixels.shape, (4, 6), 8, copies))

    def alone(row):
        x = (row[:, None] if len(shape) == 2 else row.movedim(-1, 1) if shape[-1] == 3 else row).sub(10) / 190 - 0.5
        x = x.reshape(2 // copies, -1, 20, 16)
        for layer in cnn.layers:
            x = layer(x).relu()
        return nn.functional.layer_norm(cnn.dense(x.reshape(2, -1)), [8]).tanh()

    before, expected = stored.clone(), torch.stack([alone(it) for it in stored.flatten(0, 1)]).view(3, 5, 2, 8)
    found = [(it, torch.autograd.grad(it.sin().sum(), [*cnn.parameters()])) for it in (cnn(stored, pixels), expected)]
    torch.testing.assert_close(*found, atol=1e-4, rtol=1e-4)
    assert stored.equal(before)


@pytest.mark.parametrize("copies", [1, 2])
def test_grids_that_are_read_in_pieces_give_what_they_would_at_once(monkeypatch, copies):
    grid, vectors = GridCnn(1, Box(0, 1, (5, 6, 3)), 4, copies), torch.rand(3, 5, 2, 92)
    at_once = grid(vectors)
    monkeypatch.setattr("marl_ray.models.pieces.CACHED_NUMBERS", 500)
    torch.testing.assert_close(grid(vectors), at_once)


def test_matrices_that_are_orthogonalised_together_get_what_each_would_alone():
    stacks = [torch.randn(shape) for shape in [(1, 64, 18), (3, 20, 64), (1, 192, 64), (2, 192, 64), (1, 64, 64)]]
    torch.testing.assert_close(orthogonalise_all(stacks), list(map(orthogonalise, stacks)), atol=1e-4, rtol=0)


@pytest.mark.parametrize("lr", [0.01, torch.tensor(0.01)])
def test_rmsprop_steps_as_torchs_does(lr):
    x, ours = torch.randn(50, 4), nn.Linear(4, 3)
    theirs = deepcopy(ours)
    optimiser, torchs = Optimiser(ours, "rmsprop", 1e9), torch.optim.RMSprop(theirs.parameters(), 0.01, eps=1e-5)
    for _ in range(4):
        optimiser.step(ours(x).square().mean(), lr)
        theirs.zero_grad()
        theirs(x).square().mean().backward()
        torchs.step()
    torch.testing.assert_close(list(ours.parameters()), list(theirs.parameters()))


def test_the_normaliser_has_the_moments_of_all_rows_that_counted():
    x, counts = 5000 + torch.randn(4, 50, 3) * torch.tensor([1, 10, 0]), torch.rand(4, 50, 1) < 0.7
    counts[1] = False
    normaliser = Normaliser(3)
    for part, counted in zip(x, counts, strict=True):
        normaliser.update(part * counted, counted)
    seen = x[counts[..., 0]]
    expected = (seen.double() - seen.double().mean(0)) / seen.double().std(0, correction=0).clamp(min=1e-9)
    torch.testing.assert_close(normaliser(seen)[:, :2], expected.float()[:, :2], atol=2e-3, rtol=0)
    assert normaliser(seen)[:, 2].abs().max() < 0.2


@pytest.mark.parametrize("shape", [(32, 16), (16, 32)])
def test_the_optimiser_steps_as_torchs_muon_and_adam_do(shape):
    def network():
        torch.manual_seed(0)
        return nn.ModuleDict({"body": nn.Linear(*shape), "head": nn.Linear(shape[1], 1)})

    def loss(net):
        return (net.head(net.body(x).relu()) - x[:, :1]).square().mean() * 50

    x, ours, theirs, start = torch.randn(200, shape[0]), network(), network(), network()
    optimiser = Optimiser(ours, "muon", max_grad_norm=0.5, muon_lr_scale=0.01 / 0.003)
    muon = torch.optim.Muon([theirs.body.weight], lr=0.01, weight_decay=0)
    adam = torch.optim.Adam([theirs.body.bias, *theirs.head.parameters()], lr=0.003, eps=1e-5)
    for _ in range(4):
        norm = optimiser.step(loss(ours), lr=0.003)
        theirs.zero_grad()
        loss(theirs).backward()
        assert norm == pytest.approx(nn.utils.clip_grad_norm_(theirs.parameters(), 0.5).item(), rel=0.02)
        muon.step()
        adam.step()
    for a, b, origin in zip(ours.parameters(), theirs.parameters(), start.parameters(), strict=True):
        assert (a - b).norm() < 0.06 * (b - origin).norm()  # torch orthogonalises in bfloat16


@pytest.mark.parametrize("relu", [False, True])
@pytest.mark.parametrize("outputs", [1, 40])
def test_the_fast_kernel_has_torchs_values_and_gradients(relu, outputs):
    layer, wide = Dense(7, outputs), torch.randn(3, 300, 9, requires_grad=True)
    ours, theirs = layer(wide[..., 2:], relu), wide[..., 2:] @ layer.weight[0].T + layer.bias
    results = [ours, theirs.relu() if relu else theirs]
    torch.testing.assert_close(*results)
    for loss in (torch.sum, lambda y: y.movedim(-1, 0).square().mean()):
        gradients = (torch.autograd.grad(loss(y), [wide, *layer.parameters()], retain_graph=True) for y in results)
        torch.testing.assert_close(*gradients, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("learned", [False, True])
@pytest.mark.parametrize("widths", [(20,), (70, 3)])
def test_a_part_that_all_agents_share_is_multiplied_once_and_changes_no_result(widths, learned):
    rows, agents, shared = (2, FEWEST_ROWS // 2), 3, FEWEST_SPARED // 2
    layers = [Dense(*pair) for pair in pairwise((4 + shared + 2 + 5, *widths))]
    parameters = [torch.nn.init.normal_(it, std=0.1) for layer in layers for it in layer.parameters()]
    state, action = torch.randn(*rows, 1, shared, requires_grad=learned), torch.randn(*rows, agents, 2).requires_grad_()
    parts = [torch.randn(*rows, agents, 4), state, action, torch.randn(*rows, 1, 5)]
    parts = [it.expand(*rows, agents, -1) for it in parts]
    with torch.profiler.profile(record_shapes=True) as profile:
        ours = through(layers, parts, relu=False)
    products = [it.input_shapes[0] for it in profile.events() if it.name == "mkldnn::_linear_pointwise"]
    assert products[:2] == [[FEWEST_ROWS, shared + 5], [FEWEST_ROWS * agents, 4 + 2]]
    plain = torch.cat(parts, -1)
    for layer in layers:
        plain = plain @ layer.weight[0].T + layer.bias
        plain = plain if layer is layers[-1] else plain.clamp(min=0)
    wanted, upstream = [action, *parameters] + [state] * learned, torch.randn_like(plain)
    found = [(it, *torch.autograd.grad(it, wanted, upstream, retain_graph=True)) for it in (ours, plain)]
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("rows", [4, FEWEST_ROWS])
@pytest.mark.parametrize(("relu", "fixed"), [(False, False), (True, False), (False, True)])
@pytest.mark.parametrize("widths", [(9, 20), (9, 20, 3), (9, 4, 20, 1)])
def test_a_stack_of_layers_and_its_gradients_equal_the_formula(widths, relu, fixed, rows):
    layers = [Dense(*pair) for pair in pairwise(widths)]
    parameters = [torch.nn.init.normal_(it, std=0.5) for layer in layers for it in layer.parameters()]
    first, last = torch.randn(rows, 2, 3, requires_grad=True), torch.randn(rows, 1, 2, requires_grad=True)
    parts = [first, torch.randn(rows, 2, 4), torch.randn(rows, 2, 0), last.expand(-1, 2, -1)]
    plain = torch.cat(parts, -1)
    for layer in layers:
        plain = plain @ layer.weight[0].T + layer.bias
        plain = plain.clamp(min=0) if relu or layer is not layers[-1] else plain
    upstream = torch.randn_like(plain)
    ours, given = through(layers, parts, relu, fixed), upstream.clone()
    wanted = torch.autograd.grad(plain, [first, last, *parameters], upstream, retain_graph=True)
    found = torch.autograd.grad(ours, [first, last, *parameters], given, allow_unused=True)
    wanted = wanted[:2] + (None,) * len(parameters) if fixed else wanted
    torch.testing.assert_close((ours, given, *found), (plain, upstream, *wanted), atol=1e-3, rtol=1e-4)


def test_the_pooled_critic_equals_its_formula():
    torch.manual_seed(0)
    shares = torch.tensor([[1.0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]])
    critic, h, present = PooledCritic([3], 0, shares, [8], torch.nn.Identity()), torch.randn(4, 8), [0, 2, 3]
    mean, count, others = critic.summarise(h, torch.tensor([[1.0, 0, 1, 1]]))
    keys, values = critic.show(h).chunk(2, -1)

    def f(x):
        return torch.nn.functional.elu(x) + 1

    assert count.flatten().tolist() == [1, 1, 1]
    torch.testing.assert_close(mean, h[present])
    for own, found in zip(mean, others, strict=True):
        weights = [f(critic.ask(own[None])[0]) @ f(keys[it]) for it in present]
        expected = sum(weight * values[it] for weight, it in zip(weights, present, strict=True)) / sum(weights)
        torch.testing.assert_close(found, expected)
