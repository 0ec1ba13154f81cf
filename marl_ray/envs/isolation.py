"""`isolate_envs`: each copy in a process of its own, which Gymnasium's AsyncVectorEnv starts and talks to."""

import os
import signal
import threading
import time
import traceback
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import gymnasium
import loky  # noqa: F401  (it adds a start method that neither forks nor runs the user's script again)
import numpy as np
import psutil
from gymnasium.vector import AsyncVectorEnv

from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.status import Array, Status, alive, cut_short
from marl_ray.data.trajectory import VECTOR, Step, blank_step, leaves, map_arrays
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import pack_names
from marl_ray.support import heartbeat
from marl_ray.support.errors import InputError, RunError, describe, install_hint
from marl_ray.support.user_code import PackedCode

MOST_CRASHES = 3  # of one copy, with no whole episode between them
CLOSING_SECONDS, ORPHAN_SECONDS = 5.0, 1.0
_CRASHED = (EOFError, ConnectionError)


class IsolatedEnvError(Exception):
    """What an env raised, as text, because a user's exception may not survive pickling."""


class _Row(NamedTuple):
    arrays: list[bytes]  # the leaves of a Step of one copy, which pickle several times faster like this
    metrics: Mapping[str, np.ndarray]
    notices: Sequence[str]
    divides_reward: bool


class _Guest(gymnasium.Env):
    """The copy's side. AsyncVectorEnv also makes one in the parent, so it holds no env until it is told to."""

    observation_space = action_space = gymnasium.spaces.Discrete(1)
    _env: BatchedEnv | None = None

    def do(self, method: str, *args: Any) -> Any:
        try:
            return getattr(self, f"_{method}")(*args)
        except (InputError, RunError) as error:
            return type(error)(str(error))
        except (Exception, SystemExit) as error:
            relayed = IsolatedEnvError(describe(error) + install_hint(error))
            relayed.add_note(traceback.format_exc())
            return relayed

    def close(self) -> None:
        env, self._env = self._env, None
        if env is not None:
            env.close()

    def _make(self, recipe: EnvRecipe, packed: PackedCode, seed: int) -> Spec:
        for number in (signal.SIGINT, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else [])):
            signal.signal(number, signal.SIG_IGN)  # a terminal sends these to the run as well, which closes us
        threading.Thread(target=_end_with, args=(os.getppid(),), daemon=True).start()
        packed.open()
        seed_globals(seed)
        self._env = recipe.make(1)
        return self._env.spec

    def _reset(self, seed: int, labels: tuple[tuple[str, int], ...], doubles: bool) -> _Row:
        assert self._env is not None
        self._spec = replace(self._env.spec, labels=labels, doubles=doubles)
        seed_globals(seed)
        self._env.reset([seed], out := blank_step(self._spec, 1))
        return self._row(out)

    def _step(self, actions: Sequence[Array], restart: bool) -> _Row:
        assert self._env is not None
        self._env.step(actions, np.array([restart]), out := blank_step(self._spec, 1))
        return self._row(out)

    def _row(self, out: Step) -> _Row:
        assert self._env is not None
        return _Row(
            [array.tobytes() for array in leaves(out)], self._env.metrics(), self._env.notices, self._env.divides_reward
        )

    def _render(self) -> np.ndarray | None:
        return self._env.render(0) if self._env else None

    def _living(self) -> Any:
        return getattr(getattr(self._env, "env", self._env), "living", [{}])[0]

    def _ask(self, method: str) -> Any:
        return getattr(self._env, method)(0)

    def _close(self) -> None:
        self.close()


def _end_with(parent: int) -> None:
    """An idle copy closes when its pipe does. This ends one that hangs, with whatever it has started."""
    while os.getppid() == parent:
        time.sleep(ORPHAN_SECONDS / 5)
    time.sleep(ORPHAN_SECONDS)
    _kill(os.getpid())


def _kill(pid: int) -> None:
    with suppress(psutil.NoSuchProcess):
        for process in [*(top := psutil.Process(pid)).children(recursive=True), top]:
            with suppress(psutil.NoSuchProcess):
                process.kill()


class _Copy:
    """One process, as its owner sees it."""

    def __init__(self, recipe: EnvRecipe, packed: PackedCode) -> None:
        self._vector = AsyncVectorEnv([_Guest], shared_memory=False, context="loky", daemon=False)
        self._busy = False
        self.ask("make", recipe, packed, int(np.random.randint(2**31)))

    def ask(self, method: str, *args: Any) -> None:
        with suppress(*_CRASHED):  # `answer` finds that out
            self._vector.call_async("do", method, *args)
            self._busy = True

    def answer(self, seconds: float | None = None) -> Any:
        """Raises EOFError or ConnectionError if the process has died."""
        if not self._busy:
            raise EOFError
        self._busy = False
        (reply,) = self._vector.call_wait(seconds)
        heartbeat.beat()
        if isinstance(reply, Exception):
            raise reply
        return reply

    @property
    def fate(self) -> str:
        (process := self._vector.processes[0]).join(CLOSING_SECONDS)
        code = process.exitcode or 0
        return signal.Signals(-code).name if code < 0 else f"status {code}"

    def close(self) -> None:
        with suppress(Exception):
            if self._busy:
                self.answer(CLOSING_SECONDS)
        with suppress(Exception):  # it may have died, or hang
            self.ask("close")
            self.answer(CLOSING_SECONDS)
        if (process := self._vector.processes[0]).is_alive():
            _kill(process.pid)
        process.join()
        self._vector.parent_pipes[0].close()
        self._vector.closed = True


class Isolated(BatchedEnv):
    """The copies step at the same time. If one's process dies, its episode is cut short and a new one takes over."""

    def __init__(self, recipe: EnvRecipe, count: int) -> None:
        self._recipes = [replace(recipe, isolated=False, first_copy=recipe.first_copy + copy) for copy in range(count)]
        self._packed, self._copies = pack_names(recipe.name), list[_Copy]()
        self._rows: list[_Row] = []
        self._crashes = np.zeros(count, int)
        self.spoiled: np.ndarray = np.zeros(count, bool)
        self.notices: list[str] = []
        with ExitStack() as stack:
            stack.callback(self.close)
            for own in self._recipes:  # one by one, so that they take their numbers in order
                self._copies.append(copy := _Copy(own, self._packed))
                try:
                    self.spec = copy.answer()
                except _CRASHED:
                    raise IsolatedEnvError(f"its process ended with {copy.fate} while it was being made") from None
            stack.pop_all()

    @property
    def living(self) -> list[Any]:
        for copy in self._copies:
            copy.ask("living")
        return [copy.answer() for copy in self._copies]

    def reset(self, seeds: Sequence[int], out: Step) -> None:
        self._seeds = list(seeds)
        labels = tuple((name, label.shape[-1]) for name, label in out.groups[0].labels.items())
        self._form = labels, out.groups[0].observations[VECTOR].dtype == np.float64  # of the rows that are wanted
        for copy, seed in zip(self._copies, seeds, strict=True):
            copy.ask("reset", seed, *self._form)
        self._rows = [self._started(index) for index in range(len(seeds))]
        self.spoiled[:] = False
        self._fill(out)

    def step(self, actions: Sequence[Array], restart: np.ndarray, out: Step) -> None:
        for index, copy in enumerate(self._copies):
            if self.spoiled[index]:
                copy.ask("reset", self._seeds[index], *self._form)
            else:
                copy.ask("step", map_arrays(partial(_row_of, index), tuple(actions)), bool(restart[index]))
        self.spoiled = np.zeros(len(restart), bool)
        for index, copy in enumerate(self._copies):
            if restart[index]:
                self._rows[index] = self._started(index)
                continue
            try:
                self._rows[index] = copy.answer()
            except _CRASHED:
                self._replace(index)
                self.spoiled[index] = True
        self._fill(out)
        self._crashes[~alive(out.status) & ~self.spoiled] = 0
        if self.spoiled.any():  # their rows are the last ones again, as the best guess to bootstrap from
            out.status[self.spoiled] = Status.TRUNCATED
            for step in out.groups:
                step.rewards[self.spoiled] = 0
                step.status[self.spoiled] = _at_a_crash(step.status[self.spoiled])

    def metrics(self) -> Mapping[str, np.ndarray]:
        shapes = {name: np.shape(values) for row in self._rows for name, values in row.metrics.items()}
        return {
            name: np.concatenate([row.metrics.get(name, np.full(shape, np.nan)) for row in self._rows])
            for name, shape in shapes.items()
        }

    def as_reported(self, copy: int) -> tuple[dict, dict] | None:
        self._copies[copy].ask("ask", "as_reported")
        return self._copies[copy].answer()

    def own_ids(self, copy: int) -> Mapping[AgentId, AgentId]:
        self._copies[copy].ask("ask", "own_ids")
        return self._copies[copy].answer()

    def render(self, copy: int) -> np.ndarray | None:
        self._copies[copy].ask("render")
        return self._copies[copy].answer()

    def close(self) -> None:
        while self._copies:
            self._copies.pop().close()

    def _started(self, index: int) -> _Row:
        """The first row of the episode that a copy has been asked to start."""
        while True:
            try:
                return self._copies[index].answer()
            except _CRASHED:
                self._replace(index)
                self._copies[index].ask("reset", self._seeds[index], *self._form)

    def _replace(self, index: int) -> None:
        while True:
            fate = self._copies[index].fate
            self._copies[index].close()
            self._crashes[index] += 1
            if self._crashes[index] >= MOST_CRASHES:
                raise IsolatedEnvError(f"the env's process ended {MOST_CRASHES} times in a row, lastly with {fate}")
            self._notice(f"an env's process ended with {fate}, and was replaced. Such episodes are left out of scores.")
            self._seeds[index] = draw_seeds(self._seeds[index], Stream.WORKER)[0]
            self._copies[index] = _Copy(self._recipes[index], self._packed)
            with suppress(*_CRASHED):
                self._copies[index].answer()
                return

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
