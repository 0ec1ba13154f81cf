"""What the supervisor asks of a runtime, and what a runtime offers the roles that it hosts."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Generic, Literal, NamedTuple, Protocol, TypeVar

from marl_ray.data.trajectory import Arrays
from marl_ray.rollout.messages import Ticket
from marl_ray.runtime.roles.messages import Push, Reply, Underway

if TYPE_CHECKING:  # actors import this file before they first answer
    from marl_ray.launch.resolve import Resolved

RoleName = Literal["learner", "worker", "evaluator"]
BEATS_PER_HANG = 6  # how often a heartbeat is given and looked at, within the time that makes a hang


Handle = TypeVar("Handle")  # of a host
Token = TypeVar("Token")  # of a call that is under way


class Cause(Enum):
    RAISED = "raised"
    DIED = "died"
    HUNG = "hung"
    PEER_LOST = "peer lost"  # not this actor's fault
    FATAL = "fatal"  # a replacement would fail in the same way


@dataclass(frozen=True)
class Failure:
    """The reply to a call that failed. It is plain text, because a user's exception may not survive pickling."""

    cause: Cause
    summary: str
    details: str = ""
    bad_input: bool = False


class Wire(Protocol):
    """How bulk data passes between roles without going through the driver."""

    blocking: bool  # whether a role may wait for another. In one process they take turns, and it may not.
    address: str  # of this machine, as other nodes reach it

    def share(self, value: Arrays, lasting: bool = False) -> Ticket:
        """A ticket with which any role can `fetch` the value. A `lasting` one is sent often, so it never holds it."""

    def fetch(self, ticket: Ticket) -> Arrays: ...

    def push(self, learner: object, message: Push | Underway) -> Reply | Failure:
        """Call the learner's `push` beside whatever it is doing, and wait for the reply."""


class Role:
    """Its methods are what the driver calls. One that is a generator is a loop, and yields between its turns."""

    def __init__(self, wire: Wire) -> None:
        self._wire = wire

    def close(self) -> None:
        pass


class Threads(NamedTuple):
    """A learner's."""

    own: int
    most: int  # with the cores of the workers beside it, while they all wait for it

    def __str__(self) -> str:
        borrowed = f", and up to {self.most} while workers wait" if self.most > self.own else ""
        return f"{self.own} thread{'s' * (self.own > 1)}{borrowed}"


@dataclass(frozen=True)
class Capacity:
    wanted: int  # workers to ask for; those beyond `fit` wait for the cluster to grow
    fit: int  # workers that have room now; a learner that would have none gets one that reserves nothing
    why: str
    learner_threads: Threads
    cpus: int  # in the whole cluster
    memory: float  # of the node that has the most
    possible: int = 1  # workers that could run, if the recipe had a use for them


class Runtime(ABC, Generic[Handle, Token]):
    capacity: Capacity
    gpu: bool  # whether each learner gets one
    gpu_works: bool  # and whether torch can use it, which decides the recipe
    where: str  # for the start-up lines
    dashboard: str | None = None
    report_seconds = 0.0  # between two of the driver's calls for the learner's report

    @abstractmethod
    def fit(self, run: "Resolved") -> None:
        """Work out `capacity`. It is called again, before any spawn, if the settings change."""

    @abstractmethod
    def spawn(self, role: RoleName, name: str, reserve: bool) -> Handle:
        """A handle to a new host. With `reserve` it waits, for as long as it takes, for room of its own."""

    @abstractmethod
    def submit(self, handle: Handle, method: str, args: tuple[object, ...], aside: bool) -> Token:
        """Start a call and return a token for it. Calls run in order, but the learner's `aside` ones do not queue."""

    @abstractmethod
    def wait(self, tokens: Collection[Token], timeout: float) -> list[tuple[Token, object]]:
        """Finished calls, each with its value or a Failure."""

    @abstractmethod
    def beats(self, handle: Handle) -> object:
        """A value that changes for as long as the host makes progress."""

    @abstractmethod
    def kill(self, handle: Handle) -> None: ...

    @abstractmethod
    def close(self) -> None: ...

    def room(self) -> int:
        """How many more workers' reservations are free now."""
        return 0

    def publish(self, line: Mapping[str, float]) -> None:
        """Offer a metrics line to the runtime's own monitoring."""
