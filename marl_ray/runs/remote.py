"""Run folders in object storage. The run works in a local copy, which is uploaded with every checkpoint.

An object cannot be appended to. So what a long log gains goes into a second, NAME.from-OFFSET, until that has grown
enough to be worth sending the whole again.
"""

import shutil
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple
from urllib.parse import quote

from marl_ray.runs.checkpoints import MANIFEST, REPLAY
from marl_ray.runs.lease import LEASE, Lease
from marl_ray.support.errors import InputError, RunError

LOGS, TAIL = ("metrics.jsonl", "episodes.jsonl", "events."), ".from-"
TAIL_SHARE = 1 / 16
AT_ONCE, ATTEMPTS = 8, 5


class _Stamp(NamedTuple):
    size: int
    changed: int
    inode: int  # a log that is rewritten has another


def is_remote(location: str) -> bool:
    return "://" in location


class Mirror:
    def __init__(self, url: str, folder: Path) -> None:
        from pyarrow import fs

        self._url, self._folder, self._lease = url, folder, Lease(self.read, self._write)
        self._uploaded: dict[str, _Stamp | None] = {}  # by relative path, as of the last time that it was sent whole
        self._tails: dict[str, str] = {}  # by the log that each continues
        if not url.startswith("s3://"):
            raise InputError(f"{url} is not a folder or an s3:// address.")
        path, _, options = url.partition("?")
        with self._reaching():  # a delayed open sends a small file in one request, and not three
            self._store, root = fs.FileSystem.from_uri(f"{quote(path, ':/%')}?allow_delayed_open=true&{options}")
            self._root = root.rstrip("/")

    def names(self) -> list[str]:
        """Of the stored files, from the folder down."""
        from pyarrow import fs

        with self._reaching():
            listed = self._store.get_file_info(fs.FileSelector(self._root, recursive=True, allow_not_found=True))
        return [info.path.removeprefix(f"{self._root}/") for info in listed if info.is_file]

    def download(self, wanted: Callable[[PurePosixPath], bool] = lambda _: True) -> None:
        """A live run may remove a checkpoint while it is being fetched, and then a newer one is."""
        with self._reaching():
            for _ in range(ATTEMPTS - 1):
                with suppress(FileNotFoundError):
                    self._download(wanted)
                    return
                shutil.rmtree(self._folder / "checkpoints", ignore_errors=True)
            self._download(wanted)

    def upload(self, whole: bool = False) -> None:
        """Make the stored folder hold what the local one does. With `whole`, each log is one object."""
        if self._lease.lost:
            raise RunError(f"another run has taken over {self._url}, so this one stops writing to it.")
        files = {file.relative_to(self._folder).as_posix(): file for file in self._folder.rglob("*") if file.is_file()}
        files = {name: file for name, file in files.items() if "/." not in f"/{name}"}
        # A manifest makes its checkpoint visible, so it follows the rest. A replay is large, and must not delay it.
        turns = {name: name.endswith(MANIFEST) + 2 * name.startswith(Path(REPLAY).stem) for name in files}
        for turn in range(3):
            _for_each(lambda name: self._send(name, files[name], whole), [it for it in files if turns[it] == turn])
        gone = self._uploaded.keys() - files.keys() - set(self._tails.values())
        _for_each(self._delete, [name for name in gone if name.endswith(MANIFEST)])
        _for_each(self._delete, [name for name in gone if not name.endswith(MANIFEST)])
        for folder in {it.rpartition("/")[0] for it in gone} - {""}:
            if not any(other.startswith(f"{folder}/") for other in self._uploaded):
                self._store.delete_dir(f"{self._root}/{folder}")  # deleting a file leaves a marker for its folder

    def acquire(self) -> bool:
        """Take the folder's lease, unless a live run holds it."""
        with self._reaching():
            return self._lease.acquire()

    def release(self) -> None:
        if self._lease.release():
            with suppress(OSError):  # a lease that is left behind answers nobody
                self._store.delete_file(f"{self._root}/{LEASE}")

    def read(self, name: str) -> bytes:
        with self._store.open_input_stream(f"{self._root}/{name}", compression=None) as stream:
            return stream.read()

    def _download(self, wanted: Callable[[PurePosixPath], bool]) -> None:
        names, fetched = set(self.names()), []
        for name in names:
            path = PurePosixPath(name)
            if path.name == LEASE or {"..", "/"} & set(path.parts) or not wanted(path):
                continue
            unfinished = path.parts[0] == "checkpoints" and str(path.parent / MANIFEST) not in names
            if unfinished or TAIL in path.name:
                self._uploaded[name] = None  # with no local twin, the next upload deletes it
            else:
                fetched.append(name)

        def fetch(name: str) -> None:
            (file := self._folder / name).parent.mkdir(parents=True, exist_ok=True)
            data = self.read(name)
            tail = self.read(more) if (more := f"{name}{TAIL}{len(data)}") in names else b""
            file.write_bytes(data + tail)
            self._uploaded[name] = None if tail else _stamp(file)

        _for_each(fetch, fetched)

    def _send(self, name: str, file: Path, whole: bool) -> None:
        now, sent = _stamp(file), self._uploaded.get(name)
        if now == sent:
            return
        appended = sent and name.startswith(LOGS) and now.inode == sent.inode
        if sent and appended and not whole and 0 < now.size - sent.size < TAIL_SHARE * sent.size:
            with file.open("rb") as stream:
                stream.seek(sent.size)
                self._write(tail := f"{name}{TAIL}{sent.size}", stream.read())
            self._tails[name], self._uploaded[tail] = tail, None
            return
        self._write(name, data := file.read_bytes())
        self._uploaded[name] = now._replace(size=len(data))
        self._tails.pop(name, None)

    def _delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._store.delete_file(f"{self._root}/{name}")
        del self._uploaded[name]

    def _write(self, name: str, data: bytes) -> None:
        with self._store.open_output_stream(f"{self._root}/{name}", compression=None) as stream:
            stream.write(data)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use {self._url}: {error}") from None


def _for_each(request: Callable[[str], None], names: Iterable[str]) -> None:
    with ThreadPoolExecutor(AT_ONCE) as pool:
        list(pool.map(request, names))


def _stamp(file: Path) -> _Stamp:
    status = file.stat()
    return _Stamp(status.st_size, status.st_mtime_ns, status.st_ino)
