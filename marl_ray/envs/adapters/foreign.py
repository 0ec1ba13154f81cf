"""`--env-python`: an env under another interpreter, standing here as one of its own API."""

import os
import shutil
import socket
from contextlib import ExitStack, closing, suppress
from functools import cache, cached_property, partial
from pathlib import Path

import gymnasium
from gymnasium import spaces
from pettingzoo import AECEnv, ParallelEnv

from marl_ray.data.spec import AgentId
from marl_ray.envs import guest
from marl_ray.envs.api import Action, Foreign, Observation
from marl_ray.envs.process import IsolatedEnvError, Process, ProcessEndedError
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import SCRIPT, file_of, is_installed, located, split_name
from marl_ray.support.values import Section


class _Forwarded:
    """Whatever it lacks is the env's."""

    waiting, turn_based = (), False  # which only shims have, and adapters ask for at every step

    def __init__(self, process: Process) -> None:
        self.process = process
        self.metadata = found if isinstance(found := self._find("metadata"), dict) else {}
        self.render_mode = self._find("render_mode")

    def __getattr__(self, name: str) -> Foreign:
        if name.startswith("__") or name == "process":
            raise AttributeError(name)
        return self.process.call("find", name)

    def reset(self, seed: int | None = None, options: object = None) -> Foreign:
        return self._keeping_agents(*self.process.call("reset", seed))

    def step(self, actions: Action) -> Foreign:
        return self._keeping_agents(*self.process.call("step", actions))

    def render(self) -> Foreign:
        return self.process.call("call", "render")

    def close(self) -> None:
        self.process.close()

    def _keeping_agents(self, result: Foreign, agents: list[AgentId] | None) -> Foreign:
        if agents is not None:
            self.agents = agents
        return result

    def _find(self, name: str) -> Foreign:
        with suppress(AttributeError):
            return self.process.call("find", name)


class _ByAgent(_Forwarded):
    def __init__(self, process: Process) -> None:
        super().__init__(process)
        self._space = cache(partial(process.call, "call"))

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self._space("observation_space", agent)

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self._space("action_space", agent)

    def observe(self, agent: AgentId) -> Observation:
        return self.process.call("call", "observe", agent)

    def state(self) -> Observation:
        return self.process.call("call", "state") if self._has_state else None

    @cached_property
    def _has_state(self) -> bool:
        return callable(self._find("state"))


class ForeignParallel(_ByAgent, ParallelEnv):
    pass


class ForeignAec(_ByAgent, AECEnv):
    pass


class ForeignGym(_Forwarded, gymnasium.Env):
    pass


KINDS = {"parallel": ForeignParallel, "aec": ForeignAec, "gym": ForeignGym}


def open_foreign(python: str, name: str, kwargs: Section, offered: Section, numbers: Section) -> _Forwarded:
    """See `guest.Host.make` for the last two."""
    if name.startswith(SCRIPT):
        raise InputError("with env_python, the env must be in a file or a package, since that Python has to import it.")
    if not shutil.which(python):
        raise InputError(f"env_python is {python}, but there is no such program on {socket.gethostname()}.")
    source, member = name.split(":", 1) if name.lower().startswith("gym:") else split_name(name)
    if file := file_of(name):
        if not (file := located(file)).is_file():
            raise InputError(f"the file {file} does not exist.")
        source = str(file.resolve())
    source = "gym" if name.lower().startswith("gym:") else source
    program = f"import runpy; runpy.run_path({guest.__file__!r}, run_name='__main__')"
    with ExitStack() as stack:
        process = stack.enter_context(closing(Process(python, program, _environment(python))))
        try:
            env = KINDS[process.call("make", source, member, dict(kwargs), dict(offered), dict(numbers))](process)
        except ProcessEndedError as error:
            raise InputError(
                f"{python} ended with {error} while it made the env. It needs Python 3.8 or later, with NumPy."
            ) from None
        except IsolatedEnvError as error:
            if "ImportError" not in error.kinds:
                raise
            raise InputError(f"{python} on {socket.gethostname()} cannot import the env: {error}") from None
        stack.pop_all()
    return env


def _environment(python: str) -> dict[str, str]:
    """Ours, less what would bring our packages into that Python."""
    found = {name: value for name, value in os.environ.items() if name not in ("PYTHONHOME", "VIRTUAL_ENV")}
    paths = [it for it in found.get("PYTHONPATH", "").split(os.pathsep) if it and not is_installed(Path(it).resolve())]
    programs = [str(Path(shutil.which(python) or "").parent), found.get("PATH", "")]
    return found | {"PYTHONPATH": os.pathsep.join(paths), "PATH": os.pathsep.join(programs)}
