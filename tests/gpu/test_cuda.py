"""The learner on a real GPU."""

import numpy as np
import pytest
import torch

from marl_ray import InputError
from marl_ray.data.status import Status
from marl_ray.learner.learner import Learner
from marl_ray.learner.peers import LOOPBACK, Group, open_store
from marl_ray.maths import across
from marl_ray.models.memory import Recurrent
from marl_ray.rollout.on_device import DeviceWorker
from marl_ray.runs.folder import find_checkpoint
from tests.algorithms import test_learning
from tests.gpu.cases import AT_ONCE, CASES, fed, named, update
from tests.live import LiveRun
from tests.making import collect, plan, rolled_out, shake, train
from tests.toys import toy

pytestmark = pytest.mark.gpu
CPU, CUDA = torch.device("cpu"), torch.device("cuda")
WITHOUT_NOISE = [it for it in CASES if it["algo"] not in ("matd3", "masac", "coma")] + [{"algo": "a3c"}]
GRAPHS = {"compile": "graphs"}
OWN_MODEL = {"model": {"custom": toy("models:Regularised")}}


@pytest.fixture
def exact():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False, deterministic=True):
        yield


@pytest.mark.parametrize("settings", WITHOUT_NOISE, ids=named)
def test_an_update_on_the_gpu_equals_one_on_the_cpu(settings, exact):
    on_cpu, on_gpu = (update(learner, parts[0]).metrics for learner, parts in (fed(settings, it) for it in (CPU, CUDA)))
    assert on_gpu == pytest.approx(on_cpu, rel=0.02, abs=0.02)


def history(settings):
    learner, parts = fed(settings, CUDA)
    return [update(learner, part, index / 5).metrics for index, part in enumerate(parts)], learner


@pytest.mark.parametrize("settings", WITHOUT_NOISE, ids=named)
def test_cuda_graphs_learn_what_eager_updates_do(settings, exact, monkeypatch):
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda graph: replays.append(replay(graph)))
    eager, _ = history(settings | {"compile": "off"})
    assert not replays
    graphed, _ = history(settings | GRAPHS)
    assert replays
    assert graphed == [pytest.approx(it, rel=0.02, abs=0.02) for it in eager]


@pytest.mark.parametrize("settings", [{}, {"algo": "qmix", "algorithm": AT_ONCE}], ids=named)
def test_compiled_updates_learn_what_eager_ones_do(settings, exact):
    eager, compiled = (history(settings | {"compile": it})[0] for it in ("off", "torch"))
    assert compiled == [pytest.approx(it, rel=0.02, abs=0.02) for it in eager]


@pytest.mark.parametrize("launch", ["off", "graphs"])
@pytest.mark.parametrize("settings", CASES, ids=named)
def test_the_host_never_waits_inside_an_update(settings, launch):
    learner, parts = fed(settings | {"compile": launch}, CUDA)
    for part in parts[:4]:
        update(learner, part)
    staged = learner.buffer.stage(parts[4])
    torch.cuda.set_sync_debug_mode("error")
    try:
        assert learner.buffer.learn(learner.algorithm, [staged], 500, 0.5, torch.Generator()).stepped
        with pytest.raises(RuntimeError, match="synchroniz"):
            torch.ones((), device=CUDA).item()
    finally:
        torch.cuda.set_sync_debug_mode("default")


def test_a_graphed_update_that_gives_nan_is_undone():
    learner, parts = fed(GRAPHS, CUDA)
    for part in parts[:3]:
        update(learner, part)
    before = learner.weights()
    parts[3].payload.steps.groups[0].rewards[:] = 3e38
    assert update(learner, parts[3]).metrics is None
    np.testing.assert_equal(learner.weights(), before)
    assert update(learner, parts[4]).metrics


@pytest.mark.parametrize("kind", ["gru", "lstm"])
@pytest.mark.filterwarnings("error:RNN module weights")
def test_cudnn_gives_a_sequence_with_resets_what_the_cpu_does_even_under_autocast(kind, exact):
    torch.manual_seed(0)
    core, found = Recurrent(kind, 32, 1), []
    shake(core, 0.1)
    status = torch.tensor([Status.ACTIVE] * 6 + [*Status])[torch.randint(11, (20, 6, 2))]
    x, memory = torch.randn(20, 6, 2, 32), torch.randn(6, 2, core.memory_size)
    for device in (CPU, CUDA):
        with torch.autocast("cuda", torch.bfloat16):
            outputs, last = core.to(device)(x.to(device), status.to(device), memory.to(device))
        outputs = outputs * (status != Status.ABSENT).to(device)[..., None]
        found.append((outputs, last, torch.autograd.grad(outputs.sin().sum(), list(core.parameters()))))
    torch.testing.assert_close(*found, atol=1e-3, rtol=1e-3, check_device=False)


@pytest.mark.parametrize("bf16", [False, True])
def test_a_model_with_an_rnn_of_its_own_learns_and_its_weights_reach_the_workers(bf16):
    learner, parts = fed(OWN_MODEL | {"algorithm": {"bf16": bf16}}, CUDA)
    rnn, kinds = learner.algorithm.policy.actors[0].custom.model.across_agents, set()
    rnn.register_forward_hook(lambda _, __, output: kinds.add(output[0].dtype))
    name = "groups.0.custom.model.across_agents.weight_hh_l0"
    before = learner.weights()[name]
    assert all(update(learner, part).metrics for part in parts[:2])
    np.testing.assert_equal(learner.weights()[name], rnn.weight_hh_l0.detach().cpu().numpy())
    assert (learner.weights()[name] != before).any()
    assert kinds == {torch.float32}


def test_graphs_are_refused_for_a_model_that_replaces_its_storage():
    learner, _ = fed(GRAPHS, CUDA)
    kept, encoder = [], learner.algorithm.policy.actors[0].encoder

    def move(*_):
        kept.append(encoder.layers[0].bias.data)
        encoder.layers[0].bias.data = kept[-1].clone()

    encoder.register_forward_pre_hook(move)
    with pytest.raises(InputError, match="compile=off"):
        for part in fed({}, CPU)[1]:
            update(learner, part)


def test_a_checkpoint_moves_between_gpu_and_cpu_unchanged():
    settings = CASES[4]
    learner, parts = fed(settings, CUDA)
    update(learner, parts[0])
    on_cpu = Learner(plan(**settings).learner, CPU, learner.snapshot())
    back = Learner(plan(**settings).learner, CUDA, on_cpu.snapshot())
    np.testing.assert_equal(vars(back.snapshot()), vars(learner.snapshot()))


def test_a_replay_that_would_crowd_the_gpu_stays_on_the_host_and_teaches_the_same(monkeypatch):
    roomy, _ = history(CASES[6])
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1000, 1000))
    crowded, learner = history(CASES[6])
    assert (learner.buffer.replay.device, "crowd" in learner.buffer.notice) == (CPU, True)
    assert crowded == [pytest.approx(it, rel=0.02, abs=0.02) for it in roomy]


@pytest.mark.parametrize("bf16", [False, True])
def test_a_run_learns_on_the_gpu_and_goes_on_on_the_cpu(tmp_path, bf16):
    settings = {"env": toy("tasks:Echo"), "algorithm": {"bf16": bf16}}
    assert train(tmp_path, device="cuda", steps=10_000, **settings)["evaluation_return"] == 20
    assert train(tmp_path, device="cpu", steps=11_000, resume=True, **settings)["evaluation_return"] == 20
    assert find_checkpoint(tmp_path).snapshot.env_steps >= 11_000


@pytest.mark.parametrize(("algo", "task", "steps", "share", "settings"), test_learning.CASES)
def test_every_algorithm_reaches_the_best_score(tmp_path, algo, task, steps, share, settings):
    test_learning.test_defaults_reach_the_best_score(tmp_path, algo, task, steps, share, settings | {"device": "cuda"})


@pytest.mark.parametrize("settings", [{"rnn": "gru"}, {"algo": "qmix"}, {"algo": "maddpg"}], ids=named)
def test_an_env_on_tensors_is_learned_with_no_worker(tmp_path, settings):
    summary = train(tmp_path, env=toy("on_tensors:Echo"), steps=15_000, **settings)
    assert (summary["workers"], summary["evaluation_return"]) == (0, 10)


def test_the_host_never_waits_inside_a_rollout():
    made = plan(env=toy("on_tensors:Echo"), rnn="gru", max_episode_steps=5)
    worker = DeviceWorker(made.worker, (0,), made.algorithm.make_policy().to(CUDA), CUDA, graphed=True)
    first = collect(worker).payload
    torch.cuda.set_sync_debug_mode("error")
    try:
        second = rolled_out(worker, 8)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len({row.cpu().numpy().tobytes() for it in (first, second) for row in it.decisions[0].actions}) == 24


@pytest.mark.parametrize("env", ["vmas:balance", "smax:3m", "jaxmarl:MPE_simple_spread_v3"])
def test_other_libraries_envs_run_on_the_gpu(tmp_path, env):
    summary = train(tmp_path, env=env, rollouts="learner", batch={"envs": 64, "length": 26}, steps=10_000)
    assert (summary["status"], summary["workers"]) == ("finished", 0)
    assert summary["episodes"] > 50


def test_an_update_through_nccl_equals_one_without():
    """NCCL takes only one learner on each GPU, so this group has one."""
    settings = CASES[4] | {"compile": "off"}
    alone, parts = fed(settings, CUDA)
    wanted = update(alone, parts[0]).metrics
    group = Group(open_store(LOOPBACK, 0, 60), 0, 1, LOOPBACK, "cpu:gloo,cuda:nccl", 60, b"secret")
    try:
        learner = Learner(plan(**settings).learner, CUDA, None, peers=group)
        group.connect()
        assert update(learner, parts[0]).metrics == pytest.approx(wanted, rel=1e-3, abs=1e-4)
    finally:
        across.connect(None, 1)
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize("env", ["tasks:Echo", "on_tensors:Echo"])
def test_on_ray_the_learner_takes_the_gpu(tmp_path, env):
    workers = 2 if env.startswith("tasks") else 0
    words = ["--env", toy(env), "--address", "local", "--workers", 2, "--steps", 20_000, "--set", "batch.envs=32"]
    with LiveRun(tmp_path / "run", *words) as run:
        assert run.end() == 0, run.output
    assert f"running on {torch.cuda.get_device_name()}, with CUDA graphs" in run.output
    assert (run.summary["workers"], run.summary["evaluation_return"]) == (workers, 20 if workers else 10)
