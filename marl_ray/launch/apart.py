"""A trial run in a process of its own, so that an env that crashes or hangs costs no more than it does on a worker."""

import faulthandler
import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from marl_ray.config.schema import Config
from marl_ray.data.seeds import seed_globals
from marl_ray.envs.from_config import importable
from marl_ray.envs.naming import pack_names

PATIENCE_SECONDS, STARTING_SECONDS = 70.0, 120.0
Result = TypeVar("Result")
_watching: list[tuple[Path, int]] = []  # in a trial's own process: its folder, and the file that tells of a hang


class Stopped(NamedTuple):
    """How a trial ended that gave no result."""

    doing: str  # as it last told `watched`
    hung: bool


def attempt(config: Config, trial: Callable[..., Result], *arguments: object) -> Result | Stopped:
    """What `trial` gives in a process that can find the config's env."""
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as scratch:
        folder, packed = Path(scratch), pack_names(importable(config))
        (folder / "trial").write_bytes(pickle.dumps((trial, arguments, packed)))
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _main; _main(sys.argv[1])"
        command, silent = [sys.executable, "-c", program, scratch], subprocess.DEVNULL
        with subprocess.Popen(command, stdin=silent, stdout=silent, stderr=silent, process_group=0) as process:
            try:
                process.wait()
            finally:  # with any simulator that it has left behind
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        if (folder / "result").exists():
            return pickle.loads((folder / "result").read_bytes())
        doing, hung = (it.read_text() if (it := folder / name).exists() else "" for name in ("doing", "hung"))
        return Stopped(doing, bool(hung))


def apart(config: Config, trial: Callable[..., Result], *arguments: object) -> Result | None:
    """None if it fails or takes too long."""
    return None if isinstance(found := attempt(config, trial, *arguments), Stopped) else found


def watched(doing: str, seconds: float) -> None:
    """From a trial: its process ends unless it calls this again in time, even if it hangs in C."""
    for folder, report in _watching:
        (folder / "doing").write_text(doing)
        faulthandler.dump_traceback_later(seconds, exit=True, file=report)


def _main(scratch: str) -> None:
    folder = Path(scratch)
    _watching.append((folder, os.open(folder / "hung", os.O_WRONLY | os.O_CREAT)))
    watched("", STARTING_SECONDS)
    trial, arguments, packed = pickle.loads((folder / "trial").read_bytes())
    packed.open()
    seed_globals(0)
    watched("", PATIENCE_SECONDS)
    (folder / "result").write_bytes(pickle.dumps(trial(*arguments)))
    os._exit(0)  # a simulator's threads may never end
