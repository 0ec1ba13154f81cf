import platform
import subprocess
import sys
from collections import Counter
from types import SimpleNamespace

import pytest
import torch

from marl_ray.optim.optimiser import Optimiser
from marl_ray.optim.threads import RETRY_EVERY, Borrower

COUNT_FAULTS = """
import resource, threading
from marl_ray.runtime.roles.process import reuse_freed_memory

def update():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    arrays = [b"x" * size for size in [2**20] * 150]
    del arrays
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

reuse_freed_memory()
threading.Thread(target=lambda: print(update(), update(), update())).start()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it is glibc's allocator that is set")
def test_a_thread_other_than_the_main_one_gets_its_freed_memory_back_without_page_faults():
    first, _, third = map(int, subprocess.check_output([sys.executable, "-c", COUNT_FAULTS]).split())
    assert third < first / 20


@pytest.fixture
def update(monkeypatch):
    """One of three gradient steps, by a clock of its own. Workers collect during the first. Gives each's threads."""
    state, before = SimpleNamespace(now=0.0, collecting=True), torch.get_num_threads()
    monkeypatch.setattr("marl_ray.optim.threads.time", SimpleNamespace(monotonic=lambda: state.now))
    borrower, optimiser = Borrower(1, 2, lambda: state.collecting), Optimiser(layer := torch.nn.Linear(2, 2))

    def run(seconds_with_two):
        used, state.collecting = [], True
        with borrower.updating():
            for _ in range(3):
                optimiser.step(layer(torch.ones(2)).sum(), 0.1)
                used.append(torch.get_num_threads())
                state.now, state.collecting = state.now + (seconds_with_two if used[-1] == 2 else 1), False
        return tuple(used)

    yield run
    torch.set_num_threads(before)


def test_the_learner_borrows_cores_only_while_workers_wait_and_for_as_long_as_that_is_quicker(update):
    for seconds, usual, tried in [(0.6, (1, 2, 2), (1, 1, 1)), (2, (1, 1, 1), (1, 2, 2)), (0.6, (1, 2, 2), (1, 1, 1))]:
        ways = [update(seconds) for _ in range(2 * RETRY_EVERY)][RETRY_EVERY:]
        assert Counter(ways) == {usual: RETRY_EVERY - 1, tried: 1}
