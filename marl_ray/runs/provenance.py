"""What a run was made with."""

import os
import platform
import subprocess
import time
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import torch

from marl_ray.support.machine import memory
from marl_ray.support.values import Values

PACKAGES = ("marl-ray", "torch", "ray", "numpy", "numba", "gymnasium", "pettingzoo", "supersuit", "mpe2")
ENV_PACKAGES = ("vmas", "jaxmarl", "lbforaging", "rware")


def provenance() -> Values:
    versions = {"python": platform.python_version()}
    for name in PACKAGES + ENV_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    hardware = {
        "system": platform.platform(),
        "cpu": _cpu(),
        "cores": os.cpu_count(),
        "memory_bytes": memory().total,
        "gpus": torch.cuda.device_count(),
    }
    package = Path(__file__).parents[2]
    commits = {
        "working_folder": _commit(Path.cwd()),
        "marl_ray": _commit(package) if (package / ".git").exists() else None,
    }
    return {"started": time.strftime("%Y-%m-%dT%H:%M:%S%z"), "versions": versions, "git": commits, "hardware": hardware}


def _commit(folder: Path) -> str | None:
    """It ends in -dirty if tracked files have changed."""
    command = ["git", "-C", str(folder), "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*"]
    try:
        return subprocess.run(command, capture_output=True, text=True, timeout=5, check=True).stdout.strip()
    except (OSError, subprocess.SubprocessError):
        return None


def _cpu() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines() if Path("/proc/cpuinfo").exists() else []
    return next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
