"""What can be checked of the GPU path without one. A meta tensor has no values, so reading one on the host raises."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from marl_ray.algorithms.off_policy import Sample
from marl_ray.data.trajectory import map_arrays
from marl_ray.nets import optimiser
from tests.gpu.cases import CASES
from tests.making import collect, pair, tensors


class OneDevice(TorchFunctionMode):
    """Refuses, as CUDA does, to mix devices in one operation. The meta device itself lets some mixtures pass."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = [it for it in tree_leaves((args, kwargs)) if isinstance(it, torch.Tensor) and it.ndim]
        assert len({it.device for it in given}) <= 1, f"{function} was given a stray CPU tensor"
        return function(*args, **kwargs or {})


def test_the_check_catches_a_stray_tensor_and_a_wait():
    with OneDevice(), pytest.raises(AssertionError, match="stray"):
        torch.ones(3, device="meta")[torch.tensor([0])]
    with pytest.raises(RuntimeError, match="meta"):
        torch.ones((), device="meta").item()


@pytest.mark.parametrize("settings", CASES, ids=lambda settings: settings["algo"])
def test_an_update_has_no_stray_cpu_tensor_and_never_waits_for_the_device(settings, monkeypatch):
    learner, worker = pair(**settings)
    on_host = tensors(collect(worker).payload)
    algorithm, batch = learner.algorithm, map_arrays(lambda tensor: tensor.to("meta"), on_host)
    torch.__future__.set_swap_module_params_on_conversion(True)  # a move to CUDA keeps each parameter's identity too
    try:
        algorithm.to("meta")
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)
    monkeypatch.setattr(optimiser, "adam", lambda *lists, **_: torch.cat([it.flatten() for it in tree_leaves(lists)]))
    with OneDevice():
        if algorithm.feed == "replay":
            metrics = algorithm.observe(batch, 0, 0.0)
            metrics |= algorithm.learn(Sample(batch, 0, 12, torch.ones(8, device="meta")), 0.0)[0]
        else:
            metrics = algorithm.update(batch, 0.0, torch.Generator())
    assert {value.device.type for value in metrics.values()} == {"meta"}
