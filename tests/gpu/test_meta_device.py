"""What can be checked of the GPU path without one. A meta tensor has no values, so reading one on the host raises."""

import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from marl_ray.data.trajectory import leaves
from marl_ray.optim import optimiser
from marl_ray.rollout.messages import Fragment, Permit
from marl_ray.rollout.on_device import DeviceWorker
from marl_ray.support.turns import to_the_end
from tests.gpu.cases import AT_ONCE, CASES, named
from tests.making import EXAMPLES, collect, pair, plan
from tests.toys import toy

META = torch.device("meta")


class OneDevice(TorchFunctionMode):
    """Refuses, as CUDA does, to mix devices in one operation. The meta device itself lets some mixtures pass."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        given = [it for it in tree_leaves((args, kwargs)) if isinstance(it, torch.Tensor) and it.ndim]
        assert len({it.device for it in given}) <= 1, f"{function} was given a stray CPU tensor"
        self.calls.append(function)
        return function(*args, **kwargs or {})


@pytest.fixture(autouse=True)
def unfused_adam(monkeypatch):
    """Torch has no fused Adam for the meta device."""
    monkeypatch.setattr(optimiser, "adam", lambda *lists, **_: torch.cat([it.flatten() for it in tree_leaves(lists)]))


def on_meta(made):
    algorithm = made.algorithm.make()
    torch.__future__.set_swap_module_params_on_conversion(True)  # a move to CUDA keeps each parameter's identity too
    try:
        return algorithm.to(META), made.buffer.open(META, 0, {}, 0)
    finally:
        torch.__future__.set_swap_module_params_on_conversion(False)


def test_the_check_catches_a_stray_tensor_and_a_wait():
    with OneDevice(), pytest.raises(AssertionError, match="stray"):
        torch.ones(3, device="meta")[torch.tensor([0])]
    with pytest.raises(RuntimeError, match="meta"):
        torch.ones((), device="meta").item()


@pytest.mark.parametrize("settings", CASES, ids=named)
def test_an_update_has_no_stray_cpu_tensor_and_never_waits_for_the_device(settings):
    (algorithm, feed), part = on_meta(plan(**settings)), collect(pair(**settings)[1])
    with OneDevice():
        learned = feed.learn(algorithm, [feed.stage(part)], 96, 0.0, torch.Generator())
    assert learned.stepped
    assert {value.device for value in learned.logged.values()} == {META}


@pytest.mark.parametrize(
    "settings",
    [
        {"env": toy("on_tensors:Echo"), "rnn": "gru", "max_episode_steps": 5},
        {"env": toy("on_tensors:Echo"), "algo": "qmix", "rnn": "gru", "algorithm": AT_ONCE | {"priority_exponent": 1}},
        {"env": f"{EXAMPLES}/tensor_env.py:Flock", "algo": "matd3", "algorithm": AT_ONCE | {"sample_size": 16}},
        {"env": f"{EXAMPLES}/tensor_env.py:Flock", "groups": {"pair": ["bird_2", "bird_0"]}},
    ],
    ids=named,
)
def test_a_rollout_on_the_device_and_its_update_never_wait_for_it(settings):
    made = plan(**settings, rollouts="learner")
    algorithm, feed = on_meta(made)
    worker = DeviceWorker(made.worker, (0,), algorithm.policy, META)
    stepper = worker.prepare(8).stepper
    with OneDevice():
        batch = to_the_end(worker.rolling_out(worker._runner))
        part = feed.stage(Fragment(Permit(0, 0, 8), batch, 0, 96, stepper.take_episodes()))
        learned = feed.learn(algorithm, [part], 96, 0.0, torch.Generator())
    assert learned.stepped
    assert {it.device for it in leaves((batch, learned.logged))} == {META}


def test_each_recurrent_pass_is_two_fused_calls_however_many_episodes_end():
    settings = {"rnn": "gru", "max_episode_steps": 3, "algorithm": {"epochs": 1, "minibatches": 1}}
    (algorithm, feed), part = on_meta(plan(**settings)), collect(pair(**settings)[1])
    with OneDevice() as watched:
        feed.learn(algorithm, [part], 96, 0.0, torch.Generator())
    assert watched.calls.count(torch.gru) == 2 * 2  # for the values, and for the loss
