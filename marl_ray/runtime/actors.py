"""The Ray actors. This file imports little, so that an actor answers as soon as Ray has placed it."""

import os
import pickle
import threading
import time
from typing import Any, cast

import ray
from ray.exceptions import GetTimeoutError, RayError
from ray.experimental import internal_kv

from marl_ray.data.trajectory import Arrays
from marl_ray.rollout.messages import Ticket
from marl_ray.runtime.base import Failure, RoleName
from marl_ray.runtime.host import Host
from marl_ray.runtime.roles.messages import Push, Reply, Underway
from marl_ray.runtime.shipping import UserCode
from marl_ray.runtime.signals import release_sigterm
from marl_ray.support import heartbeat
from marl_ray.support.errors import PeerLostError
from marl_ray.support.importing import begin_imports, end_imports

ASIDE, PUSHES = "aside", "pushes"  # the learner's concurrency groups
HEARTBEATS = "marl_ray"  # a namespace in the head's key-value store
INLINE_BYTES = 90_000  # Ray carries up to 100 KiB inside a call


class RayWire:
    """Values cross as one flat buffer. Ray's own encoding of a tree of arrays costs the receiver a third more."""

    blocking = True
    address = ""
    shares_references = False  # those can cross only in Ray's own encoding

    def share(self, value: Arrays, lasting: bool = False) -> Ticket:
        buffer = _flat(value)
        if len(buffer) <= INLINE_BYTES and not lasting:
            return Ticket(buffer)
        self.shares_references = True
        return Ticket(ray.put(buffer))  # in the object store, it crosses the network once per node

    def fetch(self, ticket: Ticket) -> Arrays:
        return pickle.loads(ticket if isinstance(ticket, bytes) else _get(cast(ray.ObjectRef, ticket)))

    def push(self, learner: Any, message: Push | Underway) -> Reply | Failure:
        reply = _get(learner.push.remote(_flat(message)))
        return pickle.loads(reply) if isinstance(reply, bytes) else reply


def _flat(value: object) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)


def _get(reference: ray.ObjectRef) -> Any:
    while True:
        try:
            return ray.get(reference, timeout=1)
        except GetTimeoutError:
            heartbeat.beat()  # if this is a hang, it is the other side's
        except RayError as error:
            raise PeerLostError(type(error).__name__) from None


class _Actor:
    """Calls run on the main thread, where envs expect to be, unless the class has concurrency groups.

    With those, Ray's idle main thread also wakes 100 times a second, which adds up among many workers. So an actor is
    not asked for its heartbeat: a thread of its own leaves that in the head's key-value store.
    """

    def __init__(self, role: RoleName, name: str, code: UserCode, gpu: bool, beat_seconds: float) -> None:
        if not gpu:
            os.environ["CUDA_VISIBLE_DEVICES"] = ""  # the node's GPUs may be reserved by others
        release_sigterm()
        context = ray.get_runtime_context()
        code.install(context.get_node_id())
        self._name, self._wire = name, RayWire()
        self._wire.address = ray.util.get_node_ip_address()
        self._host = Host(role, self._wire)
        threading.Thread(target=_leave_beats, args=(context.get_actor_id(), beat_seconds), daemon=True).start()
        begin_imports()  # which the plan brings about, as Ray unpickles it for `start`

    def __repr__(self) -> str:
        return getattr(self, "_name", type(self).__name__)

    def call(self, method: str, *args: object) -> Any:
        if method == "start":
            end_imports()
        return self._host.call(method, *args)


def _leave_beats(actor_id: str, seconds: float) -> None:
    left = None
    while True:
        time.sleep(seconds)
        if (beats := heartbeat.beats()) != left:
            internal_kv._internal_kv_put(actor_id, str(left := beats), namespace=HEARTBEATS)


# One class for each role, because the dashboard lists actors by class.
class Learner(_Actor):
    @ray.method(concurrency_group=ASIDE, enable_task_events=False)
    def aside(self, method: str, *args: object) -> Any:
        return self._host.call(method, *args)

    @ray.method(concurrency_group=PUSHES, enable_task_events=False)
    def push(self, buffer: bytes) -> Any:
        reply = self._host.call("push", pickle.loads(buffer))
        return reply if self._wire.shares_references else _flat(reply)


class Worker(_Actor):
    pass


class Evaluator(_Actor):
    pass


ACTORS = {"learner": Learner, "worker": Worker, "evaluator": Evaluator}
