"""Where runs are: in a folder that is given, or by their names under one root, which may be in object storage."""

import os
import re
import secrets
import time
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from marl_ray.config.schema import RUN_NAME, Config
from marl_ray.runs.remote import Mirror, is_remote
from marl_ray.support.user_code import in_job_folder, portable


def runs_root() -> str:
    return os.environ.get("MARL_RAY_RUNS", "").rstrip("/") or "runs"


def within(folder: str, name: str) -> str:
    """An address keeps its options."""
    root, mark, options = folder.partition("?") if is_remote(folder) else (folder, "", "")
    return f"{root.rstrip('/')}/{name}{mark}{options}"


def under_root(name: str) -> str:
    return within(runs_root(), name)


def last_name(location: str) -> str:
    return (location.partition("?")[0] if is_remote(location) else location).rstrip("/").rpartition("/")[2]


def impermanence(location: str) -> str:
    """A warning if the run's folder will not outlive its cluster or its job, or ''."""
    if is_remote(location):
        return ""
    if in_job_folder(Path(location).expanduser().absolute()):
        why = "lies in the job's working folder, which Ray deletes"
    elif is_remote(runs_root()):
        why = f"is on this machine's disk, which `ray down` may delete, and not under {runs_root()}"
    else:
        return ""
    return f"warning: {location} {why}. To keep the run, give --name in place of --run-dir, or an s3:// address."


def new_location(config: Config) -> str:
    if config.name:
        return under_root(config.name)
    algo, env = (
        re.split(r"[/\\]|^__main__:", portable(name))[-1].partition(".py")[0] for name in (config.algo, config.env)
    )
    name = re.sub(r"[^\w-]+", "_", f"{algo[:20]}-{env[:40]}")
    return under_root(f"{name}-{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}")


def locate(location: str | os.PathLike[str]) -> str:
    """A bare name that is no folder here is a run's --name."""
    location = os.fspath(location)
    if re.fullmatch(RUN_NAME, location) and not Path(location).exists():
        location = under_root(location)
    return location if is_remote(location) else str(Path(location).expanduser())


def on_this_machine(location: str, scratch: Path, wanted: Callable[[PurePosixPath], bool]) -> Path:
    """The folder itself or, of one in object storage, the `wanted` files, which are fetched to below `scratch`."""
    if not is_remote(location):
        return Path(location).expanduser()
    (folder := scratch / last_name(location)).mkdir(parents=True)
    Mirror(location, folder).download(wanted)
    return folder
