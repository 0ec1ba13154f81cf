"""Run folders in object storage. The run works in a local copy, which is uploaded with every checkpoint."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath

from marl_ray.runs.checkpoints import MANIFEST
from marl_ray.support.errors import InputError, RunError

LEASE = "lease"
LEASE_RENEWAL = 2.0  # seconds; a lease that stands still for three times this has lost its run


def is_remote(location: str) -> bool:
    return "://" in location


class Mirror:
    def __init__(self, url: str, folder: Path) -> None:
        from pyarrow import fs

        self._url, self._folder = url, folder
        self._uploaded: dict[str, tuple[int, int]] = {}  # size and time of change, by relative path
        self._token = uuid.uuid4().hex
        self._released = threading.Event()
        self._renewer = threading.Thread(target=self._renew, daemon=True)
        self._displaced = False
        if not url.startswith("s3://"):
            raise InputError(f"{url} is not a folder or an s3:// address.")
        with self._reaching():
            self._store, root = fs.FileSystem.from_uri(url)
            self._root = root.rstrip("/")

    def names(self) -> list[str]:
        """Of the stored files, from the folder down."""
        from pyarrow import fs

        with self._reaching():
            listed = self._store.get_file_info(fs.FileSelector(self._root, recursive=True, allow_not_found=True))
        return [info.path.removeprefix(f"{self._root}/") for info in listed if info.is_file]

    def download(self, skip: tuple[str, ...] = ()) -> None:
        """Fetch all but the files and folders whose names begin with one of `skip`."""
        names = self.names()
        with self._reaching():
            for name in names:
                path = PurePosixPath(name)
                # A checkpoint's manifest is uploaded last, so without it the checkpoint is not there yet.
                unfinished = path.parts[0] == "checkpoints" and str(path.parent / MANIFEST) not in names
                if unfinished:
                    self._uploaded[name] = (-1, -1)  # with no local twin, the next upload deletes it
                elif not any(it.startswith((LEASE, "..", "/", *skip)) for it in path.parts):
                    file = self._folder / name
                    file.parent.mkdir(parents=True, exist_ok=True)
                    file.write_bytes(self.read(name))
                    self._uploaded[name] = _stamp(file)

    def upload(self) -> None:
        """Make the stored folder equal to the local one."""
        if self._displaced:
            raise RunError(f"another run has taken over {self._url}, so this one stops writing to it.")
        files = {file.relative_to(self._folder).as_posix(): file for file in self._folder.rglob("*") if file.is_file()}
        files = {name: file for name, file in files.items() if "/." not in f"/{name}"}
        for name in sorted(files, key=lambda name: name.endswith(MANIFEST)):
            if self._uploaded.get(name) != (stamp := _stamp(files[name])):
                self._write(name, files[name].read_bytes())
                self._uploaded[name] = stamp
        for name in sorted(self._uploaded.keys() - files.keys(), key=lambda name: not name.endswith(MANIFEST)):
            with suppress(FileNotFoundError):
                self._store.delete_file(f"{self._root}/{name}")
            del self._uploaded[name]
            folder = name.rpartition("/")[0]
            if folder and not any(other.startswith(f"{folder}/") for other in self._uploaded):
                self._store.delete_dir(f"{self._root}/{folder}")  # deleting a file leaves a marker for its folder

    def acquire(self) -> bool:
        """Take the folder's lease, unless a live run keeps renewing it."""
        with self._reaching():
            if seen := self._lease():
                for _ in range(6):
                    time.sleep(LEASE_RENEWAL / 2)
                    if self._lease() not in (seen, b""):
                        return False
            self._write(LEASE, self._token.encode())
            time.sleep(0.5)  # of two runs that start together, the later write wins
            if self._lease() != self._token.encode():
                return False
        self._renewer.start()
        return True

    def release(self) -> None:
        if self._renewer.is_alive():
            self._released.set()
            self._renewer.join()
            with suppress(OSError):  # a lease left behind expires
                self._store.delete_file(f"{self._root}/{LEASE}")

    def _renew(self) -> None:
        while not self._released.wait(LEASE_RENEWAL):
            with suppress(OSError):  # uploads report an outage
                if not self._lease().startswith(self._token.encode()):
                    self._displaced = True
                    return
                self._write(LEASE, f"{self._token} {time.time()}".encode())

    def _lease(self) -> bytes:
        try:
            return self.read(LEASE)
        except FileNotFoundError:
            return b""

    def read(self, name: str) -> bytes:
        with self._store.open_input_stream(f"{self._root}/{name}", compression=None) as stream:
            return stream.read()

    def _write(self, name: str, data: bytes) -> None:
        with self._store.open_output_stream(f"{self._root}/{name}", compression=None) as stream:
            stream.write(data)

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use {self._url}: {error}") from None


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
