"""What the real learner can take from the mpe2 workers of a recipe, when light stand-ins push their parts.

A stand-in follows a worker's protocol, but sends one recorded part over and over. Several share a process.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import psutil
import ray

from benchmarks.harness import MPE2, bare_rate, describe_machine, processor_seconds, scratch, verdict
from marl_ray import Config
from marl_ray.config.plan import Plan
from marl_ray.config.planning import make_plan
from marl_ray.engine.parts import Part, Permit
from marl_ray.engine.permits import Roster
from marl_ray.engine.worker import Worker
from marl_ray.runtime.actors import RayWire
from marl_ray.runtime.on_ray import RayRuntime
from marl_ray.runtime.roles.learner_messages import Spent, Start
from marl_ray.runtime.roles.messages import Push

PROCESSES, SECONDS = 2, 10


class Costs(NamedTuple):
    """Processor seconds for each env step."""

    learner: float
    pushing: float  # on a worker
    bare: float  # of one bare env, just before and after
    standing: float  # not for a step: the cores that the driver and Ray's own processes keep busy


@ray.remote(num_cpus=0)
class StandIns:
    def push(self, learner, part: Part, places: list) -> None:
        with ThreadPoolExecutor(len(places)) as pool:
            list(pool.map(lambda place: self._loop(learner, part, place), places))

    def _loop(self, learner, part: Part, place: tuple) -> None:
        wire, version, sent, serial = RayWire(), -1, None, 0
        while True:
            grant, sent, serial = wire.push(learner, Push(place, version, sent)).grant, None, serial + 1
            if grant and grant.weights:
                version, _ = grant.weights.version, wire.fetch(grant.weights.ticket)
            if grant:
                sent = part._replace(permit=grant.permit, version=version, origin=(*place, serial))


def recipe(algo: str, workers: int) -> Plan:
    return make_plan(Config(algo=algo, env=MPE2, workers=workers, step_cost="quick", steps=10**12, address="local"))


def _process(actor) -> psutil.Process:
    return psutil.Process(ray.get(actor.__ray_call__.remote(lambda _: psutil.Process().pid)))


def measure(plan: Plan) -> Costs:
    """Ray must be running."""
    workers, runtime = plan.config.workers, RayRuntime(plan, "wire")
    part = Worker(plan, (0,)).collect(Permit(0, 0, plan.part_envs(workers)))
    roster = Roster(tuple((0, slot, 0) for slot in range(workers)), workers)
    learner = runtime.spawn("learner", "learner", False)
    stand_ins = [StandIns.remote() for _ in range(min(PROCESSES, workers))]
    seat = ray.get(learner.call.remote("start", plan, 0, False))
    ray.get(learner.call.remote("build", [seat], 1, Start()))
    processes, before = [_process(it) for it in (learner, *stand_ins)], bare_rate(2)
    others = [it for it in (psutil.Process(), *psutil.Process().children(recursive=True)) if "ray::" not in it.name()]
    learner.call.remote("learn", Spent(0.0, 0.0, 0))
    for index, actor in enumerate(stand_ins):
        actor.push.remote(learner, part, roster.places[index :: len(stand_ins)])
    marks = []  # as updates end, once the first two have warmed the learner up
    while not marks or marks[-1][0] < marks[0][0] + SECONDS:
        time.sleep(runtime.report_seconds)
        updated = ray.get(learner.aside.remote("report", roster, False, {})).updated
        if updated and updated[-1].update.version > 2:
            own, *theirs = map(processor_seconds, processes)
            marks.append(
                (time.monotonic(), updated[-1].update.env_steps, own, sum(theirs), sum(map(processor_seconds, others)))
            )
    for actor in (learner, *stand_ins):
        ray.kill(actor)
    seconds, steps, own, theirs, standing = np.subtract(marks[-1], marks[0])
    return Costs(own / steps, theirs / steps, 2 / (before + bare_rate(2)), standing / seconds)


def start_ray() -> None:
    ray.init("local", log_to_driver=False)


def main() -> None:
    describe_machine()
    checks = {}
    with scratch():
        start_ray()
        for algo, least in (("mappo", 20), ("qmix", 10)):
            costs = measure(recipe(algo, 64))
            cores = costs.bare / costs.learner
            print(f"{algo}: {1 / costs.learner:,.0f} steps a processor second, at a bare rate of {1 / costs.bare:,.0f}")
            checks[f"{algo}'s learner takes {least} bare cores' steps ({cores:.1f})"] = cores >= least
        ray.shutdown()
    verdict(checks)


if __name__ == "__main__":
    main()
