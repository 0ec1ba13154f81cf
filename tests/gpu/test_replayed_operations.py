"""CUDA graphs, acted out on the CPU: operations are recorded once, and then run again on the same memory.

As in a real graph, no Python runs in a replay. So whatever an update wrongly keeps on the host goes stale here too.
"""

from contextlib import nullcontext

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from marl_ray.data.trajectory import leaves, map_arrays
from marl_ray.models.memory import Recurrent
from marl_ray.models.packing import Packing
from marl_ray.optim import acceleration
from marl_ray.rollout.on_device import DeviceWorker
from tests.gpu.cases import AT_ONCE, CASES, fed, named, update
from tests.making import collect, pair, plan, tensors
from tests.toys import toy

CPU = torch.device("cpu")
DELAYED = {"algo": "matd3", "env": toy("tasks:Aim"), "algorithm": AT_ONCE | {"sample_size": 192}}


class Recording(TorchDispatchMode):
    replays = 0

    def __init__(self):
        super().__init__()
        self.operations, self.has_just_run = [], True

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view:
            self.operations.append((function, args, kwargs or {}, result))
        return result

    @torch.no_grad()
    def replay(self):
        for function, args, kwargs, recorded in () if self.has_just_run else self.operations:
            for old, new in zip(tree_leaves(recorded), tree_leaves(function(*args, **kwargs)), strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.copy_(new)
        Recording.replays += not self.has_just_run
        self.has_just_run = False


@pytest.fixture(autouse=True)
def acted_out(monkeypatch):
    stand_ins = {"CUDAGraph": Recording, "graph": lambda graph, **_: graph, "stream": lambda _: nullcontext()}
    stand_ins |= dict.fromkeys(["Stream", "synchronize", "graph_pool_handle"], lambda *_: None)
    for name, stand_in in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(Recording, "replays", 0)
    monkeypatch.setattr(acceleration, "LONGEST_SECONDS", float("inf"))
    monkeypatch.setattr(torch.backends.mkldnn, "enabled", False)  # its LSTM looks at the gradient mode
    monkeypatch.setattr(Recurrent, "scanned", Recurrent.all_at_once)
    in_stretches = Recurrent.in_stretches
    monkeypatch.setattr(
        Recurrent,
        "in_stretches",
        lambda *given: (in_stretches if len(given[1]) == 1 else Recurrent.all_at_once)(*given),
    )


@pytest.mark.parametrize("settings", [*CASES, DELAYED, {"algo": "a3c"}], ids=named)
def test_replayed_updates_learn_what_eager_ones_do(settings, monkeypatch):
    found = []
    for eager_calls in (10**9, acceleration.EAGER_CALLS):
        monkeypatch.setattr(acceleration, "EAGER_CALLS", eager_calls)
        learner, parts = fed(settings, CPU)
        for algorithm in learner.algorithm.each:
            for name in acceleration.marked(algorithm, "capturable"):
                setattr(algorithm, name, acceleration.Graphed(getattr(algorithm, name), algorithm, CPU))
        metrics = [update(learner, part, index / 5).metrics for index, part in enumerate(parts)]
        found.append((metrics, learner.snapshot().policy))
    assert Recording.replays
    np.testing.assert_equal(*found)


def test_replayed_acting_makes_the_trajectories_of_eager_acting():
    made = plan(env=toy("on_tensors:Echo"), rnn="gru", model={"last_action": True})
    policy = made.algorithm.make_policy()
    workers = [DeviceWorker(made.worker, (0,), policy, CPU, graphed) for graphed in (False, True)]
    np.testing.assert_equal(*([map_arrays(np.asarray, collect(it).payload) for _ in range(2)] for it in workers))
    assert Recording.replays


def test_a_part_comes_out_of_one_vector_of_bytes_as_it_went_in():
    given = leaves(tensors(collect(pair(env=toy("tasks:Shifts"))[1]).payload))
    packing = Packing(given)
    vector = torch.empty(packing.size, dtype=torch.uint8)
    for place, tensor in zip(packing.arrays(vector.numpy()), given, strict=True):
        np.copyto(place, tensor.numpy())
    torch.testing.assert_close(packing.tensors(vector), given, atol=0, rtol=0)
