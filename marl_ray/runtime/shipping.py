"""Takes a user's env, model and algorithm, and the files beside them, to nodes that share no file system.

Ray's `runtime_env` cannot do this job: `ray job submit --working-dir` and `ray.init` may not both set a field.
"""

import hashlib
import io
import os
import sys
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import ray

from marl_ray.config.schema import Config
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import SCRIPT, PackedCode, file_of, is_installed, relocate, split_name

MAX_DATA_FILE_BYTES = 10 * 2**20
MAX_BYTES = 100 * 2**20
MAX_FILES = 20_000


@dataclass(frozen=True)
class UserCode:
    node: str  # the driver's
    cwd: str
    import_path: tuple[str, ...]
    archives: tuple[
        tuple[Path, list[ray.ObjectRef]], ...
    ]  # each folder that is sent, with a reference to its zip in a list
    packed: PackedCode

    def install(self, node: str) -> None:
        """Let this process find the user's code as the driver does."""
        self.packed.open()
        if node == self.node:
            os.chdir(self.cwd)
            sys.path.extend(entry for entry in self.import_path if entry not in sys.path)
            return
        for root, archive in reversed(self.archives):  # the env's is the first, and has the last word
            copy = _unpack(ray.get(archive[0]))
            relocate(root, copy)
            sys.path.insert(0, str(copy))
            here = Path(self.cwd)
            if root.is_relative_to(here) and root != here:  # keep paths such as envs/map.txt working
                link = Path(f"{copy}-cwd") / root.relative_to(here)
                link.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    link.symlink_to(copy)
                os.chdir(f"{copy}-cwd")
            else:
                os.chdir(copy)


def gather_code(config: Config, packed: PackedCode, other_nodes: bool) -> UserCode:
    """Call it once the user's code has been imported. With `other_nodes`, its folders are packed too."""
    names = [config.env, *config.other_code] if other_nodes else []
    archives = tuple((root, [ray.put(pack(root))]) for root in dict.fromkeys(map(source_root, names)) if root)
    return UserCode(ray.get_runtime_context().get_node_id(), str(Path.cwd()), tuple(sys.path), archives, packed)


def source_root(name: str) -> Path | None:
    """The folder from which the name is imported, or None if it is an installed package or a built-in name."""
    if file := file_of(name):
        return file.parent
    if name.startswith(SCRIPT):
        return _script_folder()
    module = sys.modules.get(split_name(name.removeprefix("gym:"))[0].partition(":")[0].partition(".")[0])
    if module is None:
        return None
    root = Path(next(iter(getattr(module, "__path__", [module.__file__])))).resolve().parent
    return None if is_installed(root) else root


def _script_folder() -> Path | None:
    """That of a script or a notebook, if a module has been imported from it."""
    folder = Path(getattr(sys.modules["__main__"], "__file__", "notebook")).resolve().parent
    tops = {name.partition(".")[0] for name in sys.modules} - {"__main__", "marl_ray"}
    return (
        folder
        if any((folder / f"{name}.py").exists() or (folder / name / "__init__.py").exists() for name in tops)
        else None
    )


def pack(root: Path) -> bytes:
    buffer, size = io.BytesIO(), 0
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for count, file in enumerate(_files(root), 1):
            size += file.stat().st_size
            if size > MAX_BYTES or count > MAX_FILES:
                raise InputError(
                    f"the folder {root} is copied to every node, and it holds more than the limit of "
                    f"{MAX_BYTES >> 20} MB or {MAX_FILES:,} files. Put your code in a folder of its own."
                )
            archive.write(file, file.relative_to(root))
    return buffer.getvalue()


def _files(root: Path) -> Iterator[Path]:
    """All but hidden files, large data files, caches, virtual environments and run folders."""
    for folder, subfolders, names in os.walk(root):
        if folder != str(root) and {"pyvenv.cfg", "conda-meta", "metrics.jsonl"} & {*names, *subfolders}:
            subfolders.clear()
            continue
        subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name != "__pycache__")
        for file in (Path(folder, name) for name in sorted(names) if name[0] != "."):
            if file.is_file() and (file.suffix in (".py", ".so") or file.stat().st_size <= MAX_DATA_FILE_BYTES):
                yield file


def _unpack(data: bytes) -> Path:
    """Once per node and job."""
    context = ray.get_runtime_context()
    home = Path(tempfile.gettempdir(), f"marl_ray-{context.get_node_id()[:16]}-{context.get_job_id()}")
    home.mkdir(mode=0o700, exist_ok=True)
    target = home / hashlib.sha256(data).hexdigest()[:16]
    if not target.exists():
        draft = Path(tempfile.mkdtemp(dir=home))
        zipfile.ZipFile(io.BytesIO(data)).extractall(draft)
        with suppress(OSError):  # another actor on this node was quicker
            draft.rename(target)
    return target
