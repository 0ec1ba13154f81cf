"""What the learner can take in, and what a weight sync costs, with 1 to 64 senders that do nothing else.

The learner is the real actor. It unpacks and copies each delivery, and then drops it as late, so that none piles up.
"""

import time
from statistics import fmean
from typing import NamedTuple

import numpy as np
import psutil
import ray

from benchmarks.harness import describe_machine, scratch
from marl_ray import Config
from marl_ray.config.planning import make_plan
from marl_ray.data.trajectory import leaves
from marl_ray.engine.parts import Permit
from marl_ray.engine.worker import Worker
from marl_ray.runtime.actors import RayWire
from marl_ray.runtime.on_ray import RayRuntime

SECONDS, SYNCS = 4, 20
WIDTHS = (1, 256)  # envs in a delivery: the fewest, and the whole default batch


class Flood(NamedTuple):
    """Times are processor seconds for each message."""

    bytes: int
    rate: float
    learner: float
    sender: float
    daemons: float


class Sync(NamedTuple):
    seconds: float  # by the clock, from publishing weights until every sender has them
    driver: float  # processor seconds for each sender: to call it, and to take its reply
    sender: float
    daemons: float


class Costs(NamedTuple):
    small: Flood
    large: Flood
    sync: Sync


@ray.remote(num_cpus=0)
class Sender:
    def send(self, learner, delivery, until: float) -> int:
        wire, count = RayWire(), 0
        while time.time() < until:
            wire.send(learner, "receive", delivery)
            count += 1
        return count

    def sync(self, ticket) -> None:
        for array in RayWire().fetch(ticket).values():
            array.copy()

    def spent(self) -> float:
        return time.process_time()


def _spent(senders: list, process: psutil.Process) -> np.ndarray:
    """Processor seconds so far of `process`, of the senders, and of Ray's own processes."""
    daemons = [it for it in psutil.Process().children(recursive=True) if it.name() in ("raylet", "gcs_server")]
    theirs = sum(ray.get([it.spent.remote() for it in senders]))
    return np.array([sum(process.cpu_times()[:2]), theirs, sum(sum(it.cpu_times()[:2]) for it in daemons)])


def flood(senders: list, learner, process: psutil.Process, delivery) -> Flood:
    before, began = _spent(senders, process), time.time()
    sent = sum(ray.get([it.send.remote(learner, delivery, began + SECONDS) for it in senders]))
    rate, size = sent / (time.time() - began), sum(it.nbytes for it in leaves(delivery.payload))
    return Flood(size, rate, *((_spent(senders, process) - before) / sent).tolist())


def sync(senders: list, runtime: RayRuntime, weights: dict) -> Sync:
    before, spans = _spent(senders, psutil.Process()), []
    for _ in range(SYNCS):
        began, ticket = time.perf_counter(), RayWire().share(weights)
        pending = {it.sync.options(name="sync").remote(ticket) for it in senders}
        while pending:
            pending -= {token for token, _ in runtime.wait(pending, 1)}
        spans.append(time.perf_counter() - began)
    return Sync(fmean(spans), *((_spent(senders, psutil.Process()) - before) / (SYNCS * len(senders))).tolist())


def measure() -> Costs:
    """Prints a row for each number of senders. Returns the last one's costs."""
    plan, senders = make_plan(Config(address="local")), []
    deliveries = [Worker(plan, (0,)).collect(Permit(-1, 0, envs)) for envs in WIDTHS]
    with scratch():
        runtime = RayRuntime(plan, "wire")
        learner = runtime.spawn("learner", "learner", True)
        weights = ray.get(learner.call.remote("start", plan, 1, False, None, {})).snapshot.policy
        process = psutil.Process(ray.get(learner.__ray_call__.remote(lambda _: psutil.Process().pid)))
        print(f"the weights are {sum(it.nbytes for it in weights.values()) / 1e3:.0f} kB")
        for count in (1, 4, 16, 64):
            senders += [Sender.remote() for _ in range(count - len(senders))]
            ray.get([it.send.remote(learner, deliveries[0], 0) for it in senders])
            small, large = (flood(senders, learner, process, it) for it in deliveries)
            synced = sync(senders, runtime, weights)
            cells = [f"{it.rate:,.0f}/s, {it.rate * it.bytes / 1e6:,.0f} MB/s" for it in (small, large)]
            print(f"| {count} | {' | '.join(cells)} | {synced.seconds * 1e3:.0f} ms |", flush=True)
        runtime.close()
    print(small, large, synced, sep="\n")
    return Costs(small, large, synced)


if __name__ == "__main__":
    describe_machine()
    measure()
