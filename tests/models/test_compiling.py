import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from marl_ray import Config, InputError
from marl_ray.optim.acceleration import compile_step
from tests.gpu.cases import fed, named, update

CPU = torch.device("cpu")
QMIX = {"algo": "qmix", "algorithm": {"replay_warmup": 1, "replay_ratio": 8}}


def learned(learner, parts):
    metrics = [update(learner, part, index / 5).metrics for index, part in enumerate(parts[:3])]
    return metrics, dict(learner.algorithm.state_dict())


def assert_alike(found, wanted):
    assert found[0] == [pytest.approx(it, rel=1e-3, abs=1e-4) for it in wanted[0]]
    torch.testing.assert_close(found[1], wanted[1], atol=1e-3, rtol=1e-3)


@pytest.mark.parametrize(("settings", "method"), [({"algo": "mappo"}, "step"), (QMIX, "learn")])
def test_a_step_is_one_graph_that_is_compiled_once_and_equals_the_eager_one(settings, method):
    (learner, parts), counter = fed(settings | {"compile": "off"}, CPU), CompileCounterWithBackend("aot_eager")
    step = compile_step(getattr(learner.algorithm, method), CPU, fullgraph=True, backend=counter)
    setattr(learner.algorithm, method, step)
    assert_alike(learned(learner, parts), learned(*fed(settings, CPU)))
    assert counter.frame_count == 1


@pytest.mark.slow
@pytest.mark.timeout(900)
@pytest.mark.parametrize("settings", [{"algo": "mappo"}, QMIX], ids=named)
def test_the_compiled_program_learns_what_the_eager_one_does(settings):
    assert_alike(learned(*fed(settings | {"compile": "torch"}, CPU)), learned(*fed(settings, CPU)))


@pytest.mark.parametrize(
    ("settings", "on_gpu", "on_cpu"),
    [
        ({"compile": False}, "off", "off"),
        ({"compile": "Graphs"}, "graphs", "off"),
        ({"compile": "torch"}, "torch", "torch"),
        ({}, "graphs", "background"),
        ({"max_lag": 0}, "graphs", "off"),
        ({"rnn": "gru"}, "graphs", "off"),
        ({"learners": 2}, "off", "off"),
        ({"profile": True}, "off", "off"),
        ({"algo": "a=mine.py:Mine,b=ippo"}, "off", "off"),
        ({"groups": {"a": {"model": {"custom": "mine.py:Mine"}}}}, "off", "off"),
    ],
)
def test_how_updates_are_launched_on_each_device(settings, on_gpu, on_cpu):
    config = Config.parse(settings)
    assert (config.launch_on_gpu, config.launch_on_cpu(has_sets=False)) == (on_gpu, on_cpu)
    assert config.launch_on_cpu(has_sets=True) == on_cpu.replace("background", "off")


@pytest.mark.parametrize("settings", [{"rnn": "gru"}, {"profile": True}, {"algo": "mine.py:Mine"}])
def test_what_cannot_be_compiled_is_refused(settings):
    with pytest.raises(InputError, match="compile=torch"):
        Config.parse(settings | {"compile": "torch"})
