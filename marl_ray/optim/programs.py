"""Compiled programs: the folder that keeps them from run to run, the process that adds one, and calling one."""

import ctypes
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from ctypes import c_size_t, c_void_p
from pathlib import Path

import torch
from platformdirs import user_cache_path
from torch import Tensor

from marl_ray.optim.calls import Call

MOST_KEPT = 40  # of about 3 MB each
STALE_SECONDS, NICENESS = 24 * 3600, 19
_address = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(("PyCapsule_GetPointer", ctypes.pythonapi))
_capsule = ctypes.PYFUNCTYPE(ctypes.py_object, c_void_p, ctypes.c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


def kept_at(key: str) -> Path:
    return user_cache_path("marl_ray") / "programs" / f"{key}.so"


def keep(built: Path, path: Path) -> None:
    """And forget those that were used longest ago, and the scratch folders of compilers that were killed."""
    with built.open("rb") as file:
        os.fsync(file)
    built.replace(path)
    for scratch in path.parent.glob("*/"):
        if time.time() - scratch.stat().st_mtime > STALE_SECONDS:
            shutil.rmtree(scratch, ignore_errors=True)
    for old in sorted(path.parent.glob("*.so"), key=os.path.getmtime)[:-MOST_KEPT]:
        old.unlink(missing_ok=True)


class Program:
    """Called through AOTInductor's C interface. Torch's own runner holds the GIL, and workers' pushes would wait."""

    def __init__(self, path: Path) -> None:
        self._library, self._handle, outputs = ctypes.CDLL(str(path)), c_void_p(), c_size_t()
        self._call("CreateWithDevice", ctypes.byref(self._handle), c_size_t(1), b"cpu", None)
        self._call("GetNumOutputs", self._handle, ctypes.byref(outputs))
        self._outputs = outputs.value
        os.utime(path)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Their shapes, strides and types must be those that it was built for. It does not check."""
        handles = [_address(it, None) for it in torch._C._aoti.unsafe_alloc_void_ptrs_from_tensors(list(tensors))]
        given, found = (c_void_p * len(handles))(*handles), (c_void_p * self._outputs)()
        self._call("Run", self._handle, given, c_size_t(len(given)), found, c_size_t(len(found)), None, None)
        return torch._C._aoti.alloc_tensors_by_stealing_from_void_ptrs([_capsule(it, None, None) for it in found])

    def _call(self, name: str, *args: object) -> None:
        if getattr(self._library, f"AOTInductorModelContainer{name}")(*args):
            raise RuntimeError("a compiled program failed as it ran (the setting is compile)")


class Building:
    """A compiler at work, at the lowest priority. It ends with this process, however that ends."""

    def __init__(self, call: Call, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self._scratch = tempfile.TemporaryDirectory(dir=path.parent, ignore_cleanup_errors=True)
        folder = Path(self._scratch.name)
        (folder / "call").write_bytes(pickle.dumps(call))
        program = f"import sys; sys.path[:] = {sys.path!r}; from marl_ray.optim.compiler import main; main()"
        self._log = (folder / "log").open("w+", errors="replace")
        self._process = subprocess.Popen(
            ["nice", "-n", str(NICENESS), sys.executable, "-c", program, folder, path],
            stdin=subprocess.PIPE,
            stdout=self._log,
            stderr=self._log,
            env=os.environ | dict.fromkeys(("TORCHINDUCTOR_CACHE_DIR", "TMPDIR"), str(folder)),
            process_group=0,
        )

    @property
    def is_over(self) -> bool:
        return self._process.poll() is not None

    def close(self) -> str:
        """End it. Returns the last line that it printed."""
        if not self.is_over:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.communicate()
        with self._scratch, self._log:
            self._log.seek(0)
            return self._log.read().strip().rpartition("\n")[2]
