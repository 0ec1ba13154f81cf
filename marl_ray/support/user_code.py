"""Users' envs, models and algorithms: `package.module:Name`, `path/to/file.py:Name`, or objects from a script."""

import hashlib
import importlib
import importlib.util
import pickle
import re
import site
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle

from marl_ray.support.errors import InputError, RunError, describe, install_hint, suggest
from marl_ray.support.values import Section, Values

SCRIPT = "__main__:"  # how the name of something that was defined in a script or a notebook starts

_copies: dict[Path, Path] = {}
_held: Values = {}  # by name, what no other process could import. From another process it comes as bytes.


class PackedCode(NamedTuple):
    """What another process needs in order to find the user's code. It is never stored."""

    pickles: dict[str, bytes]
    copies: dict[Path, Path]

    def open(self) -> None:
        _held.update(self.pickles)
        _copies.update(self.copies)


def pack_code(objects: Section) -> PackedCode:
    pickles = {}
    for name, value in objects.items():
        with blaming(f"{portable(name)} cannot be sent to other processes, so put it in a file"):
            pickles[name] = cloudpickle.dumps(value)
    return PackedCode(pickles, dict(_copies))


def name_of(value: object) -> str:
    """The name by which a class or a function is found. One that cannot be imported is held under a new name."""
    module, member = sys.modules.get(getattr(value, "__module__", "")), getattr(value, "__qualname__", "")
    if module and module.__name__ != "__main__" and getattr(module, member, None) is value:
        return f"{module.__file__ if module.__name__.startswith('_user_') else module.__name__}:{member}"
    plain = getattr(getattr(value, "func", value), "__name__", type(value).__name__).strip("<>")
    # Numbered, because a notebook may define one name again while a config still means the first.
    name = next((name for name, it in _held.items() if it is value), f"{SCRIPT}{plain}#{len(_held) + 1}")
    _held[name] = value
    return name


def held(name: str) -> Any:
    """The object that `name_of` or a packed left under this name, or None."""
    if isinstance(_held.get(name), bytes):
        _held[name] = pickle.loads(_held[name])
    return _held.get(name)


def relocate(folder: Path, copy: Path) -> None:
    """In this process, look in `copy` for files that are named in `folder`."""
    _copies[folder] = copy


def located(file: Path) -> Path:
    """Where a user's file is on this node."""
    return _copies.get(file.parent, file.parent) / file.name


def split_name(name: str) -> tuple[str, str]:
    """The module or file, and the function or class in it ('' if none is named)."""
    source, colon, member = name.rpartition(":")
    return (source, member) if colon and member.isidentifier() else (name, "")


def file_of(name: str) -> Path | None:
    source, _ = split_name(name)
    return Path(source).expanduser() if source.endswith(".py") else None


def with_file(name: str, file: Path) -> str:
    """`name` with its file replaced."""
    return str(file) + name.removeprefix(split_name(name)[0])


def absolute(name: str) -> str:
    """`name` as it reads from any folder."""
    return with_file(name, file.resolve()) if (file := file_of(name)) else name


def in_job_folder(path: Path) -> Path | None:
    """The path from the top of a Ray job's working folder, if it lies in one. That is a copy, whose place varies."""
    found = re.search(r"/runtime_resources/working_dir_files/[^/]+/(.+)", path.as_posix())
    return Path(found[1]) if found else None


def is_installed(folder: Path) -> bool:
    """Whether it lies among Python's own modules or its installed packages."""
    homes = [*site.getsitepackages(), site.getusersitepackages(), sysconfig.get_path("stdlib")]
    return any(folder.is_relative_to(Path(home).resolve()) for home in homes)


def portable(name: str) -> str:
    """`name` as a run stores it: a file that came with a Ray job is named as it was in the folder that was sent."""
    if name.startswith(SCRIPT):
        return name.partition("#")[0]
    inside = (file := file_of(name)) and in_job_folder(file)
    return with_file(name, inside) if inside else name


def find_module(name: str) -> ModuleType | None:
    """The module or file that `name` starts with, or None if there is no such module."""
    if file := file_of(name):
        return _import_file(located(file))
    return _import_module(split_name(name)[0])


def find_member(name: str) -> Any:
    if (found := held(name)) is not None:
        return found
    source, member = split_name(name)
    if name.startswith(SCRIPT) and not callable(getattr(sys.modules["__main__"], member, None)):
        raise InputError(
            f"{name.removeprefix(SCRIPT)} was defined in a script or a notebook, and a run folder holds no code that "
            f"is run. Give it again: in Python as the object itself, or else as file.py:{member or 'NAME'} "
            "(--env, --model, --algo)."
        )
    if not member:
        raise InputError(f"{name!r} names no class. Write file.py:Class or package.module:Class.")
    if (module := find_module(name)) is None:
        raise InputError(f"there is no module {source!r}.")
    if not callable(found := getattr(module, member, None)) and not hasattr(found, "act"):
        choices = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise InputError(f"{source} has no function or class {member!r}. {suggest(member, choices)}")
    return found


@contextmanager
def blaming(what: str) -> Iterator[None]:
    """Turn an exception in a user's code into one message, which says where it was raised."""
    try:
        yield
    except (InputError, RunError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        theirs = [it for it in frames if not it.filename.startswith((str(Path(__file__).parents[1]), "<"))]
        last = [it for it in theirs if "site-packages" not in it.filename][-1:] or theirs[-1:]
        place = "".join(f" ({it.filename}, line {it.lineno})" for it in last if not isinstance(error, SyntaxError))
        raise InputError(f"{what}: {describe(error)}{install_hint(error) or place}") from error


def _import_file(file: Path) -> ModuleType:
    if not file.is_file():
        beside = sorted(path.name for path in file.parent.glob("*.py"))
        raise InputError(f"the file {file} does not exist. {suggest(file.name, beside) if beside else ''}".strip())
    folder = str(file.resolve().parent)
    if folder not in sys.path:
        sys.path.insert(0, folder)
    # Inside a package of its own, a file called env.py or random.py collides with nothing, and `from . import` works.
    package = "_user_" + hashlib.sha256(folder.encode()).hexdigest()[:12]
    if package not in sys.modules:
        sys.modules[package] = importlib.util.module_from_spec(ModuleSpec(package, None, is_package=True))
        sys.modules[package].__path__ = [folder]
    name = f"{package}.{file.stem.replace('.', '_')}"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, file.resolve())
        assert spec and spec.loader
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]


def _import_module(source: str) -> ModuleType | None:
    """The module, or None if there is none of that name. A module that exists and fails to import raises."""
    if not all(part.isidentifier() for part in source.split(".")):
        return None
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))  # as under `python -m`, so that `marl-ray` finds the same modules
    try:
        return importlib.import_module(source)
    except ModuleNotFoundError as error:
        if not f"{source}.".startswith(f"{error.name}."):
            raise
    # `from package import name` also finds a module that lives elsewhere, and that the package has imported.
    package, _, last = source.rpartition(".")
    offered = getattr(_import_module(package), last, None)
    return offered if isinstance(offered, ModuleType) else None
