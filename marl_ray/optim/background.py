"""On a CPU, methods that take much time are compiled while training goes on, and kept for later runs.

A program is used only if it is quicker, and only while it does what its method does: the first calls are made both
ways, and then the first with each number of threads, and one now and again. Whatever goes wrong, as where there is no
C++ compiler, the method itself goes on.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import torch
from torch import Tensor, nn

from marl_ray.data.trajectory import leaves, map_arrays
from marl_ray.optim import threads
from marl_ray.optim.acceleration import floats_as_tensors, kind_of, marked
from marl_ray.optim.calls import StandIn, blanks_of, state_of, tensors_in, written
from marl_ray.optim.programs import Building, Program, kept_at
from marl_ray.support import heartbeat
from marl_ray.support.errors import describe
from marl_ray.support.machine import available_bytes

# Compiling takes about 20 s of one core, and saves a third of a call.
WORTH_SECONDS, JUDGED_SECONDS = 60.0, 2.0  # in one kind of call: still to come, and so far
LONGEST_SECONDS = 0.25  # a longer call is nearly all matrix products, which gain nothing
ROOM_BYTES = 2 * 2**30  # of which the compiler takes about half
TRIALS, CHECK_EVERY = 5, 1000  # calls
LEAST_GAIN = 1.05
TOLERANCE = 0.01  # of a result, or of how far a call moves a tensor
ROUNDING, STATE_FLOOR, RESULT_FLOOR = 1e-6, 1e-7, 1e-3  # a result may be a count, which one near tie can move


class Background:
    """Replaces the marked methods of these algorithms. One compiler works at a time."""

    def __init__(self, algorithms: Sequence[nn.Module]) -> None:
        self.kinds: dict[tuple[object, ...], Kind] = {}
        self._at_work: tuple[Building, Kind] | None = None
        self._least_progress = 1.0
        for owner in algorithms:
            for name in marked(owner, "compilable"):
                setattr(owner, name, StandIn(self._call, owner, name))

    @property
    def is_waiting(self) -> bool:
        return self._at_work is not None and not self._at_work[0].is_over

    def tend(self, progress: float) -> tuple[str, ...]:
        """After each update, with the share of the budget that is spent. Returns what the user may like to know."""
        self._least_progress = min(self._least_progress, progress)
        gone = progress - self._least_progress
        ahead = (1 - progress) / gone if gone else 1.0  # with no budget, as long again as it has lasted
        if self._at_work and not self.is_waiting:
            (building, kind), self._at_work = self._at_work, None
            kind.load(why_not=building.close())
        due = [it for it in self.kinds.values() if it.is_due(ahead)]
        if due and not self._at_work and available_bytes() > ROOM_BYTES:
            kind = max(due, key=lambda it: it.seconds)
            with kind.giving_up():
                self._at_work = Building(kind.call, kind.path), kind
        return tuple(it.notices.pop(0) for it in self.kinds.values() if it.notices)

    def close(self) -> None:
        if self._at_work:
            self._at_work[0].close()
            self._at_work = None

    def _call(self, owner: nn.Module, name: str, *args: object) -> object:
        fixed = floats_as_tensors(args, torch.device("cpu"))
        if (index := (owner, name, *kind_of(fixed))) not in self.kinds:
            self.kinds[index] = Kind(owner, name, fixed)
        return self.kinds[index](args, fixed)


class Kind:
    """The calls of one method that have the same shapes and plain values."""

    def __init__(self, owner: nn.Module, name: str, args: tuple[object, ...]) -> None:
        self._owner, self._method = owner, partial(getattr(type(owner), name), owner)
        self._program: Program | None = None
        self._trials: list[tuple[float, float]] = []  # the method's seconds, and the program's
        self._tried_threads: set[int] = set()
        self._calls, self.seconds, self.given_up, self.notices = 0, 0.0, False, list[str]()
        with self.giving_up():
            self.call, key = written(owner, name, _contiguous(args))
            self.path = kept_at(key)
            if self.path.exists():
                self.load()

    def is_due(self, ahead: float) -> bool:
        """The run has `ahead` times as long to go as it has lasted."""
        suits = JUDGED_SECONDS <= self.seconds <= LONGEST_SECONDS * self._calls
        return suits and ahead * self.seconds >= WORTH_SECONDS and not (self._program or self.given_up)

    @property
    def is_compiled(self) -> bool:
        return self._program is not None and len(self._trials) >= TRIALS

    def load(self, why_not: str = "") -> None:
        try:
            self._program = Program(self.path)
        except (OSError, RuntimeError) as error:
            self._give_up(describe(error) if self.path.exists() else why_not or "the compiler was stopped")
            with suppress(OSError):
                self.path.unlink()

    @contextmanager
    def giving_up(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._give_up(describe(error))

    def __call__(self, args: tuple[object, ...], fixed: tuple[object, ...]) -> object:
        """`fixed` has tensors in place of floats."""
        self._calls += 1
        if self._program is None:
            began, results = time.perf_counter(), self._method(*args)
            self.seconds += time.perf_counter() - began
            return results
        given = tensors_in(_contiguous(fixed))
        heartbeat.beat()
        threads.adjust()
        if not (self.is_compiled and self._calls % CHECK_EVERY and torch.get_num_threads() in self._tried_threads):
            self._tried_threads.add(torch.get_num_threads())
            return self._both_ways(self._program, args, given)
        with _drawing_from(args, advance=True):
            found = iter(self._program([*self._state, *given]))
        return map_arrays(lambda it: next(found) if isinstance(it, Tensor) else it, self._results)

    def _both_ways(self, program: Program, args: tuple[object, ...], given: list[Tensor]) -> object:
        """The program works on a copy of the state, so only the method's own work is kept."""
        self._state = state_of(self._owner)
        before, copies = ([it.detach().clone() for it in self._state] for _ in range(2))
        found, began = None, time.perf_counter()
        if blanks_of(self._state) == self.call.blanks[: len(self._state)]:
            with self.giving_up(), _drawing_from(args, advance=False):
                found = program([*copies, *given])
        between, self._results = time.perf_counter(), self._method(*args)
        self._trials.append((time.perf_counter() - between, between - began))
        wanted = tensors_in(self._results)
        if found is None or not (_alike(found, wanted) and _alike(copies, self._state, before)):
            self._give_up("the program did not do the same")
        elif len(self._trials) == TRIALS:
            eager, compiled = map(min, zip(*self._trials, strict=True))
            if LEAST_GAIN * compiled < eager:
                self.notices.append("a part of each update is now compiled, which is quicker.")
            else:
                self._program, self.given_up = None, True
        return self._results

    def _give_up(self, why: str) -> None:
        if not self.given_up:
            self.notices.append(f"a part of each update stays uncompiled, which costs only speed: {why[:200]}")
        self._program, self.given_up = None, True


def _contiguous(args: tuple[object, ...]) -> tuple[object, ...]:
    return map_arrays(lambda it: it.contiguous() if isinstance(it, Tensor) else it, args)


@contextmanager
def _drawing_from(args: tuple[object, ...], advance: bool) -> Iterator[None]:
    """A program draws from torch's own generator, which an env in this process may use too. Lend it the arguments'."""
    generator = next((it for it in leaves(args) if isinstance(it, torch.Generator)), None)
    if generator is None:
        yield
        return
    with torch.random.fork_rng(devices=[]):
        torch.set_rng_state(generator.get_state())
        yield
        if advance:
            generator.set_state(torch.get_rng_state())


@torch.no_grad()
def _alike(found: Sequence[Tensor], wanted: Sequence[Tensor], before: Sequence[Tensor] = ()) -> bool:
    """But for rounding. Each is held to its own size or, if it is known what it was before, to its change."""
    if [(it.shape, it.dtype) for it in found] != [(it.shape, it.dtype) for it in wanted]:
        return False
    for index, pair in enumerate(zip(found, wanted, strict=True)):
        got, want = (it.double().nan_to_num(0, 1e30, -1e30) for it in pair)
        size = (want - before[index].double().nan_to_num(0, 1e30, -1e30) if before else want).norm()
        allowed = TOLERANCE * size + ROUNDING * want.norm() + (STATE_FLOOR if before else RESULT_FLOOR)
        if not (got - want).norm() <= allowed:
            return False
    return True
