"""A copy and a hash of the user's env, model and algorithm, so that a report knows which runs had the same code.

The copy is only a record. Nothing is ever imported from a run's folder.
"""

import ast
import hashlib
import inspect
import sys
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from marl_ray.support.user_code import SCRIPT, file_of, held, is_installed, split_name

CODE = "code"
Sources = dict[str, bytes]  # by their path from the folder that they are imported from


def sources_of(name: str) -> Sources:
    """The file that holds what is named, and those of the user's that it imports. Empty for an installed package."""
    if name.startswith(SCRIPT):  # the rest of a script changes from seed to seed
        with suppress(OSError, TypeError):
            member = held(name) or getattr(sys.modules["__main__"], split_name(name)[1], None)
            return {"script.py": inspect.getsource(member).encode()}  # type: ignore[arg-type]
        return {}
    root, waiting = _starting_point(name)
    found: Sources = {}
    while waiting:
        file = waiting.pop()
        if file.is_file() and file.is_relative_to(root) and (path := file.relative_to(root).as_posix()) not in found:
            found[path] = file.read_bytes()
            waiting += _imported(found[path], file, root)
    return found


def fingerprint(sources: Sources) -> str:
    """Comments, layout and line endings do not count."""
    texts = [(path, ast.unparse(_parsed(source)) or source) for path, source in sorted(sources.items())]
    return hashlib.sha256(repr(texts).encode()).hexdigest()[:8]


def keep_code(folder: Path, code: dict[str, Sources]) -> dict[str, str]:
    """Copy each setting's sources to code/HASH in a run's folder, and return the hashes."""
    hashes = {setting: fingerprint(sources) for setting, sources in code.items() if sources}
    for setting, digest in hashes.items():
        for path, source in code[setting].items():
            (file := folder / CODE / digest / path).parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(source)
    return hashes


def _starting_point(name: str) -> tuple[Path, list[Path]]:
    if file := file_of(name):
        return file.resolve().parent, [file.resolve()]
    dotted = split_name(name.removeprefix("gym:"))[0].partition(":")[0]
    top = getattr(sys.modules.get(dotted.partition(".")[0]), "__spec__", None)
    if top is None or top.name == "marl_ray":
        return Path(), []
    root = Path(next(iter(top.submodule_search_locations or [top.origin]))).resolve().parent
    return root, [] if is_installed(root) else [*_files(root, dotted)]


def _imported(source: bytes, file: Path, root: Path) -> Iterator[Path]:
    """Where the modules that it names would lie, if they are the user's."""
    for node in ast.walk(_parsed(source)):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files(root, alias.name)
        elif isinstance(node, ast.ImportFrom):
            base = [*file.parents][: node.level][-1] if node.level else root
            for alias in node.names:
                yield from _files(base, ".".join(filter(None, (node.module, alias.name))))
        elif isinstance(node, ast.keyword) and node.arg == "entry_point" and isinstance(node.value, ast.Constant):
            yield from _files(root, str(node.value.value).partition(":")[0])  # as Gymnasium's `register` takes it


def _files(folder: Path, dotted: str) -> Iterator[Path]:
    for part in dotted.split(".") if dotted.partition(".")[0] != "marl_ray" else ():
        yield folder / f"{part}.py"
        yield (folder := folder / part) / "__init__.py"


def _parsed(source: bytes) -> ast.Module:
    try:
        return ast.parse(source)
    except SyntaxError:  # a file that is never really imported, or an indented class
        return ast.parse("")
