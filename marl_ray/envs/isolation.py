"""`isolate_envs` and `--env-python`: each copy of an env in a process of its own."""

import math
import pickle
import sys
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import psutil

from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import Array, Status, alive, cut_short
from marl_ray.data.trajectory import VECTOR, Step, blank_step, leaves, map_arrays
from marl_ray.envs.api import Foreign, Observation
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import pack_names
from marl_ray.envs.process import IsolatedEnvError, Process, ProcessEndedError
from marl_ray.support.user_code import PackedCode

MOST_CRASHES = 3  # of one copy, with no whole episode between them
LEAKED_BYTES, WEIGHING_SECONDS = 512 * 2**20, 2.0  # a copy is renewed once it has doubled, and grown by this much
Form = tuple[tuple[tuple[str, int], ...], bool]  # of the rows that are wanted: their labels, and whether float64


class _Row(NamedTuple):
    arrays: list[bytes]  # the leaves of a Step of one copy, which pickle several times faster like this
    metrics: Mapping[str, np.ndarray]
    notices: Sequence[str]
    divides_reward: bool


class Single:
    """One copy behind the batched interface, wherever its adapter runs."""

    env: BatchedEnv

    def do(self, request: bytes) -> bytes:
        """Both ends are this package, so they can pickle its records."""
        method, arguments = pickle.loads(request)
        return pickle.dumps(getattr(self, method)(*arguments))

    def make(self, recipe: EnvRecipe, packed: PackedCode | None, seed: int) -> Spec:
        if packed:
            packed.open()
            seed_globals(seed)
        self.env = recipe.make(1)
        return self.env.spec

    def reset(self, seed: int, form: Form) -> _Row:
        self._spec = replace(self.env.spec, labels=form[0], doubles=form[1])
        self.env.reset([seed], out := blank_step(self._spec, 1))
        return self._row(out)

    def step(self, actions: Sequence[Array], restart: bool) -> _Row:
        self.env.step(actions, np.array([restart]), out := blank_step(self._spec, 1))
        return self._row(out)

    def ask(self, method: str) -> Foreign:
        return getattr(self.env, method)(0)

    def close(self) -> None:
        if env := vars(self).pop("env", None):
            env.close()

    def _row(self, out: Step) -> _Row:
        env = self.env
        return _Row([array.tobytes() for array in leaves(out)], env.metrics(), env.notices, env.divides_reward)


class _Own:
    """A copy under this Python. Its adapter runs beside it, so several step at the same time."""

    def __init__(self) -> None:
        serving = (
            f"from {__name__} import Single; from marl_ray.envs.guest import serve; serve(int(sys.argv[1]), Single())"
        )
        self._process = Process(sys.executable, f"import sys; sys.path[:] = {sys.path!r}; {serving}")
        self.pid, self.close = self._process.pid, self._process.close

    def ask(self, method: str, *arguments: object) -> None:
        self._process.ask(0, "do", ((pickle.dumps((method, arguments)),), {}))

    def answer(self) -> Foreign:
        return pickle.loads(self._process.answer())

    @cached_property
    def as_made(self) -> object:
        return self._process.call("ask", "as_made")


class _Foreign:
    """A copy under another Python, whose adapter runs here."""

    def __init__(self) -> None:
        self._single = Single()
        self.close = self._single.close

    def ask(self, method: str, *arguments: object) -> None:
        self.answer = partial(getattr(self._single, method), *arguments)

    @property
    def as_made(self) -> Foreign:
        return self._single.ask("as_made")

    @property
    def pid(self) -> int:
        return self.as_made.process.pid


class Isolated(BatchedEnv):
    """If a copy's process dies, its episode is cut short and a new one takes over. One that leaks is renewed."""

    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        self._recipes = [replace(recipe, isolated=False, first_copy=recipe.first_copy + copy) for copy in range(count)]
        self._packed = None if recipe.python else pack_names(recipe.name)
        self._kind: type[_Own | _Foreign] = _Foreign if recipe.python else _Own
        self._copies, self._rows = list[_Own | _Foreign](), list[_Row]()
        self._crashes = np.zeros(count, int)
        self._weighed: dict[int, tuple[int, float]] = {}  # by process: its first size, and when it was last looked at
        self.spoiled: np.ndarray = np.zeros(count, bool)
        self.notices: list[str] = []
        with ExitStack() as stack:
            stack.callback(self.close)
            self._copies.extend(self._kind() for _ in range(count))  # they import at the same time
            try:
                for index in range(count):  # one by one, so that they take their numbers in order
                    self.spec = self._make(index)
            except ProcessEndedError as error:
                raise IsolatedEnvError(f"its process ended with {error} while it was being made") from None
            stack.pop_all()

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._seeds = list(seeds)
        labels = tuple((name, label.shape[-1]) for name, label in out.groups[0].labels.items())
        self._form = labels, bool(out.groups[0].observations[VECTOR].dtype == np.float64)
        for index, seed in enumerate(seeds):
            self._renew_if_leaking(index)
            self._copies[index].ask("reset", seed, self._form)
        self._rows = [self._started(index) for index in range(len(seeds))]
        self.spoiled[:] = False
        self._fill(out)

    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        for index in range(len(self._copies)):
            if self.spoiled[index] or (restart[index] and self._renew_if_leaking(index)):
                self._copies[index].ask("reset", self._seeds[index], self._form)
            else:
                own = map_arrays(partial(_row_of, index), tuple(actions))
                self._copies[index].ask("step", own, bool(restart[index]))
        self.spoiled = np.zeros(len(restart), bool)
        for index, copy in enumerate(self._copies):
            try:
                self._rows[index] = self._started(index) if restart[index] else copy.answer()
            except ProcessEndedError as error:
                self._replace(index, error)
                self.spoiled[index] = True
        self._fill(out)
        self._crashes[~alive(out.status) & ~self.spoiled] = 0
        if self.spoiled.any():  # their rows are the last ones again, as the best guess to bootstrap from
            out.status[self.spoiled] = Status.TRUNCATED
            for step in out.groups:
                step.rewards[self.spoiled] = 0
                step.status[self.spoiled] = _at_a_crash(step.status[self.spoiled])

    def as_made(self, copy: int) -> object:
        return self._copies[copy].as_made

    def as_reported(self, copy: int) -> tuple[dict, dict] | None:
        return self._ask(copy, "as_reported")

    def as_observed(self, copy: int) -> Mapping[AgentId, Observation]:
        return self._ask(copy, "as_observed")

    def own_ids(self, copy: int) -> Mapping[AgentId, AgentId]:
        return self._ask(copy, "own_ids")

    def render(self, copy: int) -> np.ndarray | None:
        return self._ask(copy, "render")

    def close(self) -> None:
        while self._copies:
            self._copies.pop().close()

    def _ask(self, copy: int, method: str) -> Foreign:
        self._copies[copy].ask("ask", method)
        return self._copies[copy].answer()

    def _make(self, index: int) -> Spec:
        self._copies[index].ask("make", self._recipes[index], self._packed, int(np.random.randint(2**31)))
        return self._copies[index].answer()

    def _started(self, index: int) -> _Row:
        """The first row of the episode that a copy has been asked to start."""
        while True:
            try:
                return self._copies[index].answer()
            except ProcessEndedError as error:
                self._replace(index, error)
                self._copies[index].ask("reset", self._seeds[index], self._form)

    def _replace(self, index: int, fate: ProcessEndedError) -> None:
        self._crashes[index] += 1
        if self._crashes[index] >= MOST_CRASHES:
            raise IsolatedEnvError(f"the env's process ended {MOST_CRASHES} times in a row, lastly with {fate}")
        self._notice(f"an env's process ended with {fate}, and was replaced. Such episodes are left out of scores.")
        self._renew(index)

    def _renew(self, index: int) -> None:
        self._copies[index].close()
        self._seeds[index], self._copies[index] = draw_seeds(self._seeds[index], Stream.WORKER)[0], self._kind()
        try:
            self._make(index)
        except ProcessEndedError as error:
            self._replace(index, error)

    def _renew_if_leaking(self, index: int) -> bool:
        """Between two episodes."""
        pid, now = self._copies[index].pid, time.monotonic()
        if not self._rows or now - self._weighed.get(pid, (0, -math.inf))[1] < WEIGHING_SECONDS:
            return False
        size = 0
        with suppress(psutil.Error):  # if it has died, its next call says so
            top = psutil.Process(pid)
            size = sum(it.memory_info().rss for it in [top, *top.children(recursive=True)])
        first, _ = self._weighed[pid] = self._weighed.get(pid, (size,))[0], now
        if leaks := size > first + max(first, LEAKED_BYTES):
            self._notice("the env leaks memory, so its processes are renewed between episodes.")
            self._renew(index)
        return leaks

    def metrics(self) -> Mapping[str, np.ndarray]:
        shapes = {name: np.shape(values) for row in self._rows for name, values in row.metrics.items()}
        return {
            name: np.concatenate([row.metrics.get(name, np.full(shape, np.nan)) for row in self._rows])
            for name, shape in shapes.items()
        }

    def _fill(self, out: Step) -> None:
        for array, *pieces in zip(leaves(out), *(row.arrays for row in self._rows), strict=True):
            array[:] = np.frombuffer(b"".join(pieces), array.dtype).reshape(array.shape)
        for row in self._rows:
            self.divides_reward |= row.divides_reward
            for notice in row.notices:
                self._notice(notice)

    def _notice(self, text: str) -> None:
        if text not in self.notices:
            self.notices.append(text)


def _at_a_crash(status: np.ndarray) -> np.ndarray:
    return np.where(alive(status), cut_short(status, True, keep_turn=True), Status.ABSENT)


def _row_of(index: int, array: np.ndarray) -> np.ndarray:
    return array[index : index + 1]
