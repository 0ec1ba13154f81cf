"""The roles as Ray actors, on a cluster that is running or on one started for the run."""

import logging
import os
import secrets
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
import ray
from ray.actor import ActorHandle
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from marl_ray.envs.from_config import packed_code
from marl_ray.envs.naming import remember_rllib_ids
from marl_ray.launch.resolve import Resolved
from marl_ray.learner.devices import why_no_gpu
from marl_ray.monitoring.prometheus import Gauges
from marl_ray.runtime.actors import ACTORS, ASIDE, PUSHES
from marl_ray.runtime.base import BEATS_PER_HANG, Cause, Failure, RoleName, Runtime
from marl_ray.runtime.capacity import WORKER_BYTES, Node, plan_capacity
from marl_ray.runtime.health import Health
from marl_ray.runtime.shipping import gather_code
from marl_ray.runtime.signals import ignoring_hangups
from marl_ray.support.errors import InputError, RunError, describe
from marl_ray.support.values import Values

SPARE_THREADS, GPU_TRIAL_SECONDS, RELEASE_SECONDS = 2, 60, 5


def connect(address: str | None, echo: bool = True, actors: int = 0) -> tuple[str | None, bool]:
    """Join or start a cluster. Returns its dashboard's address, and whether it was started.

    With `echo`, what actors print is shown here as well as in the dashboard. `actors` is how many there may be.
    """
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    # By default the head remembers 100,000 calls for the dashboard, and grows for as long as that takes to fill.
    os.environ.setdefault("RAY_task_events_max_num_task_in_gcs", "2000")
    cpus = os.cpu_count() or 1
    if actors > 4 * cpus:  # Ray warns, over and over, once it has started four times this many processes
        os.environ.setdefault("RAY_worker_maximum_startup_concurrency", str(min(actors // 4 + 2, 10 * cpus)))
    remember_rllib_ids()
    before = set(psutil.Process().children())
    try:
        with ignoring_hangups():
            context = ray.init(address, logging_level=logging.WARNING, log_to_driver=echo)
    except (ConnectionError, ValueError, RuntimeError, RayError) as error:
        if address is None and not isinstance(error, ConnectionError):
            raise
        raise InputError(
            f"cannot join the Ray cluster at {address or 'the address that Ray remembers'}: "
            f"{describe(error).rstrip('.')}. Check --address, or give --address local to start a new one."
        ) from None
    dashboard = context.dashboard_url and f"http://{context.dashboard_url}"
    return dashboard, any(child.name() == "gcs_server" for child in set(psutil.Process().children()) - before)


class RayRuntime(Runtime[ActorHandle, ray.ObjectRef]):
    report_seconds = 0.25

    def __init__(self, run: Resolved, run_name: str) -> None:
        self._config, self._run_name = run.config, run_name
        self._packed = packed_code(run.config)  # first, so that what cannot be sent is refused before Ray starts
        self._connected_here = not ray.is_initialized()
        self._gauges: Gauges | None = None
        self._borrowed: dict[str, float] = {}  # what was free of a cluster that outlasts the run
        self.dashboard, started, before = None, False, set(psutil.Process().children())
        if self._connected_here:
            self.dashboard, started = connect(
                run.config.address, actors=(run.config.workers or 0) + run.config.learners + 1
            )
        self._daemons = set(psutil.Process().children()) - before if started else set()
        self._group = ray.util.get_current_placement_group()  # a sweep's trial has its room reserved
        try:
            self._survey(run, started)
        except BaseException:
            self.close()
            raise

    def _survey(self, run: Resolved, started: bool) -> None:
        self._node = ray.get_runtime_context().get_node_id()
        self._health, self._lost = Health(self._node), False
        alive = sorted((node for node in ray.nodes() if node["Alive"]), key=lambda node: node["NodeID"] != self._node)
        nodes = [Node(node["Resources"].get("CPU", 0), node["Resources"].get("memory", 0)) for node in alive]
        total = ray.cluster_resources()
        free = total if started else ray.available_resources()
        if self._group:
            bundles = self._group.bundle_specs[1:]
            free = {kind: sum(bundle.get(kind, 0) for bundle in bundles) for kind in ("CPU", "GPU")}
        gpus, learners = int(free.get("GPU", 0)), self._config.learners
        self.gpu = self._config.device != "cpu" and gpus >= 1
        if self._config.device == "cuda" and not self.gpu:
            state = "all of the cluster's GPUs are in use" if total.get("GPU") else "the cluster has no GPU"
            raise InputError(f"--device cuda was given, but {state}. Use --device cpu or auto.")
        if self.gpu and gpus < learners:
            raise InputError(
                f"each of {learners} learners needs a GPU of its own, but only {gpus} of the cluster's "
                f"{total['GPU']:g} {'is' if gpus == 1 else 'are'} free. Use --learners {gpus}, or --device cpu."
            )
        self.gpu_works = self.gpu and (self._config.device == "cuda" or _gpu_works())  # `cuda` is refused if not
        can_grow = not started and not self._group
        self._borrowed = {kind: free.get(kind, 0) for kind in ("CPU", "GPU") if can_grow}
        self._room = (nodes, free.get("CPU", 0), can_grow, can_grow and _has_autoscaler())
        self.fit(run)
        self.where = (
            f"on {'a new local' if started else 'a running'} Ray with {len(nodes)} node{'s' * (len(nodes) > 1)}, "
            f"{total.get('CPU', 0):g} CPUs and {total.get('GPU', 0):g} GPUs"
        )
        self._code = gather_code(self._config, self._packed, other_nodes=not started)
        self._gauges = Gauges(self._run_name)

    def fit(self, run: Resolved) -> None:
        self.capacity = plan_capacity(run, *self._room)
        # A push holds one of the learner's threads while its worker waits for a permit.
        groups = {"learner": {"concurrency_groups": {ASIDE: 1, PUSHES: self.capacity.wanted + SPARE_THREADS}}}
        self._classes = {
            role: ray.remote(num_cpus=0, **groups.get(role, {}))(actor)  # type: ignore[call-overload]
            for role, actor in ACTORS.items()
        }

    def spawn(self, role: RoleName, name: str, reserve: bool) -> ActorHandle:
        options: Values = {"num_cpus": 0}
        gpu = role == "learner" and self.gpu
        if gpu:
            options["num_gpus"] = 1
        elif role == "learner" and self._config.learners > 1 and not self._group:
            # Together they would crowd one node. Ray spreads only actors that reserve something.
            options |= {"memory": WORKER_BYTES, "scheduling_strategy": "SPREAD"}
        elif reserve:
            options |= {"num_cpus": self._config.worker_cpus, "memory": 0 if self._group else WORKER_BYTES}
        else:  # the driver's node is the one that is not taken away
            # Not softly: Ray then puts an actor that reserves nothing on a node at random.
            options["scheduling_strategy"] = NodeAffinitySchedulingStrategy(self._node, soft=False)
        # Names must be unique among live actors, and a killed one can take a moment to give its name up.
        unique = f"{self._run_name}/{name}#{secrets.token_hex(2)}"
        beat_seconds = self._config.hang_seconds / BEATS_PER_HANG
        return self._classes[role].options(name=unique, **options).remote(role, name, self._code, gpu, beat_seconds)

    def submit(self, handle: ActorHandle, method: str, args: tuple[object, ...], aside: bool) -> ray.ObjectRef:
        if aside:
            return handle.aside.remote(method, *args)
        # The task's name is what the dashboard shows the actor doing.
        shown = {"enable_task_events": False} if method == "ping" else {"name": method}
        return handle.call.options(**shown).remote(method, *args)

    def beats(self, handle: ActorHandle) -> object:
        return None if self._lost else self._health.stored(handle._actor_id.hex())

    def wait(self, tokens: Collection[ray.ObjectRef], timeout: float) -> list[tuple[ray.ObjectRef, object]]:
        self._check_health()
        if self._health.node_lost:
            return [(token, Failure(Cause.DIED, "was lost with the node")) for token in tokens]
        pending = list(tokens)
        ready, _ = ray.wait(pending, timeout=timeout)
        if ready and len(pending) > 4:
            ready, _ = ray.wait(pending, num_returns=len(pending), timeout=0)
        self._check_health()  # before actors that died with Ray are replaced
        return [(token, _reply(token)) for token in ready]

    def _check_health(self) -> None:
        if not self._lost and (what := self._health.look()):
            self._lost = True
            raise RunError(f"{what}, so the run cannot go on. Start Ray again if it was yours, and add --resume.")

    def kill(self, handle: ActorHandle) -> None:
        if not self._lost:  # else it would wait for an answer. Actors end with their driver all the same.
            ray.kill(handle)
            self._health.stored(handle._actor_id.hex(), remove=True)

    def room(self) -> int:
        return 0 if self._group else int(ray.available_resources().get("CPU", 0) / self._config.worker_cpus + 1e-6)

    def publish(self, line: Mapping[str, float]) -> None:
        if self._gauges:
            self._gauges.set(line)

    def _await_release(self) -> None:
        """Ray frees what actors held a moment after they end. A run that began then would find no GPU, and few CPUs."""
        deadline = time.monotonic() + RELEASE_SECONDS  # others may have taken it meanwhile
        while self._borrowed and not (self._lost or self._health.look()) and time.monotonic() < deadline:
            free = ray.available_resources()
            if all(free.get(kind, 0) >= amount for kind, amount in self._borrowed.items()):
                return
            time.sleep(0.05)

    def close(self) -> None:
        self._await_release()
        if not self._connected_here:
            return
        ours = set(self._daemons)
        for daemon in self._daemons:
            with suppress(psutil.NoSuchProcess):
                ours.update(daemon.children(recursive=True))
        ray.shutdown()
        for process in ours if self._lost else ():  # without their head, they would linger for a minute
            with suppress(psutil.NoSuchProcess):
                process.kill()


def _gpu_works() -> bool:
    """By a trial where a learner would run. One that gives no answer leaves it to the learner to find out."""
    trial = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(why_no_gpu).remote()
    try:
        return not ray.get(trial, timeout=GPU_TRIAL_SECONDS)
    except RayError:
        ray.cancel(trial, force=True)
        return True


def _has_autoscaler() -> bool:
    """On Kubernetes, or on a head that `ray up` has started, which keeps the cluster's file in its home."""
    file = Path.home() / "ray_bootstrap_config.yaml"
    return "KUBERNETES_SERVICE_HOST" in os.environ or (file.is_file() and b"max_workers" in file.read_bytes())


def _reply(token: ray.ObjectRef) -> object:
    try:
        return ray.get(token)
    except RayError as error:  # a dead actor, a lost node, a lost object or the memory monitor
        return Failure(Cause.DIED, f"died ({type(error).__name__})", str(error))
