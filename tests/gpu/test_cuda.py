"""The learner on a real GPU. Nothing here needs Ray."""

import numpy as np
import pytest
import torch

from marl_ray.engine.learner import Learner
from marl_ray.runs.folder import find_checkpoint
from tests.gpu.cases import CASES, fed
from tests.making import plan, train
from tests.toys import toy

pytestmark = pytest.mark.gpu
CUDA = torch.device("cuda")


@pytest.mark.parametrize(
    "settings", [it for it in CASES if it["algo"] != "matd3"] + [{"algo": "a3c"}]
)  # it draws noise
def test_an_update_on_the_gpu_equals_one_on_the_cpu(settings):
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        on_cpu, on_gpu = (fed(settings, device).update(0.0).metrics for device in (torch.device("cpu"), CUDA))
    assert on_gpu == pytest.approx(on_cpu, rel=0.02, abs=0.02)


@pytest.mark.parametrize("settings", CASES)
def test_the_host_never_waits_inside_a_gradient_step(settings, monkeypatch):
    learner, steps = fed(settings, CUDA), []
    gradient = torch.autograd.grad

    def strict_from_the_first_step(*args, **options):
        steps.append(torch.cuda.set_sync_debug_mode("error"))
        return gradient(*args, **options)

    method = "learn" if learner.algorithm.feed == "replay" else "update"

    def lenient_again(*args, update=getattr(learner.algorithm, method)):  # noqa: B008
        try:
            return update(*args)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(torch.autograd, "grad", strict_from_the_first_step)
    monkeypatch.setattr(learner.algorithm, method, lenient_again)
    assert learner.update(learner.feed.take(), 0.0).metrics
    assert steps


def test_a_checkpoint_moves_between_gpu_and_cpu_unchanged():
    learner = fed(CASES[0], CUDA)
    learner.update(learner.feed.take(), 0.0)
    on_cpu = Learner(plan(**CASES[0]), torch.device("cpu"), learner.snapshot())
    back = Learner(plan(**CASES[0]), CUDA, on_cpu.snapshot())
    np.testing.assert_equal(vars(back.snapshot()), vars(learner.snapshot()))


@pytest.mark.parametrize("bf16", [False, True])
def test_a_run_learns_on_the_gpu_and_goes_on_on_the_cpu(tmp_path, bf16):
    settings = {"env": toy("tasks:Echo"), "algorithm": {"bf16": bf16}}
    assert train(tmp_path, device="cuda", steps=10_000, **settings)["evaluation_return"] == 20
    assert train(tmp_path, device="cpu", steps=11_000, resume=True, **settings)["evaluation_return"] == 20
    assert find_checkpoint(tmp_path).snapshot.env_steps >= 11_000
