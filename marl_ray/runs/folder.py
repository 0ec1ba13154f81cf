"""A run's folder: who may write to it, and finding its checkpoints."""

import json
import os
import secrets
import shutil
import tempfile
import time
import warnings
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from marl_ray.config.layers import read_config
from marl_ray.config.players import MCTS, RANDOM, is_function
from marl_ray.config.yaml_text import write_yaml
from marl_ray.data.checkpoint import FORMAT, Checkpoint
from marl_ray.rollout.players import Entrant
from marl_ray.runs import checkpoints
from marl_ray.runs.checkpoints import BEST, LATEST, MANIFEST, UNFINISHED, write_file
from marl_ray.runs.code import Sources, keep_code
from marl_ray.runs.locations import last_name, locate, on_this_machine
from marl_ray.runs.migrations import migrate_settings, with_what_was_implied
from marl_ray.runs.provenance import provenance
from marl_ray.runs.remote import Mirror, is_remote
from marl_ray.support.errors import InputError
from marl_ray.support.values import Values

CONFIG, SUMMARY, CHECKPOINTS, ERRORS = "config.yaml", "summary.json", "checkpoints", "errors.log"
NAMES = "names.json"  # beside the runs of a sweep: what it calls the task and the method of each
LOCK, SAVED_EVALUATIONS = ".lock", "evaluations.jsonl"
METRICS, EPISODES, SET_ASIDE = "metrics.jsonl", "episodes.jsonl", "metrics.set-aside.jsonl"
PROVENANCE = "provenance.jsonl"  # a line for each start or resume


class DamagedFileError(InputError):
    pass


class RunFolder(ExitStack):
    """Held by one run at a time. Nothing is created until `begin`, so a refused command leaves nothing behind."""

    def __init__(self, location: str, resume: bool) -> None:
        super().__init__()
        self.location, self._resume = location, resume
        self._mirror: Mirror | None = None
        self._locked, self._lock_id = False, -1
        self.format = FORMAT  # of the run that it held when it was claimed
        if is_remote(location):
            self.path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="marl_ray-")))
            self._mirror = Mirror(location, self.path)
            self.name = last_name(location)
        else:
            self.path = Path(location).expanduser().absolute()
            self.name = self.path.name

    def claim(self, say: Callable[[str], None] = lambda _: None) -> Values | None:
        """Take the folder if it exists. Returns the settings of the run to resume, if there is one."""
        if self._mirror:
            if not self._mirror.acquire():
                raise self._in_use()
            self.callback(self._mirror.release)
            self._mirror.download()
        try:
            nearest = next(path for path in (self.path, *self.path.parents) if path.exists())
        except OSError as error:
            raise self._unusable(error.strerror) from None
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise self._unusable(f"{nearest} is not a folder that you can write to")
        if nearest == self.path:
            self._lock()
        return self._saved_settings(say) if self._locked else None

    def _has_checkpoint(self) -> bool:
        return any((self.path / CHECKPOINTS).glob(f"*/{MANIFEST}"))

    def _saved_settings(self, say: Callable[[str], None]) -> Values | None:
        file, kept = self.path / CONFIG, None
        for kind in (BEST, LATEST):
            with suppress(checkpoints.DamagedCheckpointError):  # `latest_checkpoint` reports it
                kept = checkpoints.read_newest(self.path / CHECKPOINTS, kind, lambda *_: None) or kept
        self.format = kept.format if kept else FORMAT
        if file.exists() and file.read_bytes().strip(b"\0 \r\n\t"):
            settings = migrate_settings(read_config(file), self.format)
            # Format 1 wrote the text "None" bare, which now reads as null. These never change, and JSON has them right.
            fixed = ("env_kwargs", "wrappers", "model") if kept and "None" in repr(file.read_bytes()) else ()
            settings = with_what_was_implied(settings, kept.config) if kept and kept.format < FORMAT else settings
            return settings | {key: kept.config[key] for key in fixed if kept}
        if kept:
            say(f"{CONFIG} is {'empty' if file.exists() else 'missing'}, so the settings are the checkpoint's.")
        elif file.exists():
            say(f"{CONFIG} is empty and there is no checkpoint, so the run starts afresh with the settings given now.")
        return kept.config if kept else None

    def begin(self, settings: Values, code: dict[str, Sources], say: Callable[[str], None]) -> None:
        """`code` is the user's, by the setting that names it."""
        try:
            if not self._locked:
                self.path.mkdir(parents=True, exist_ok=True)
                self._resume = False  # a run that appeared here since `claim` is somebody else's
                self._lock()
            for leftover in (self.path / CHECKPOINTS).glob(f"{UNFINISHED}*"):
                say(f"removed {leftover.name}, whose writing was cut off.")
                shutil.rmtree(leftover)
            self._settings, self._code, before = settings, code, code_hashes(self.path)
            self._write_settings()
            for setting, hashes in code_hashes(self.path).items():
                if setting in before and hashes != before[setting]:
                    say(f"the code of {setting} has changed since the run last started, so reports set it apart.")
            (self.path / SUMMARY).unlink(missing_ok=True)  # it described an earlier end
        except OSError as error:
            raise self._unusable(error.strerror) from None

    def amend(self, settings: Values) -> None:
        """Replace the saved settings of a run that has ended."""
        write_file(self.path / CONFIG, write_yaml(settings).encode())
        self._upload()

    def mend(self) -> str:
        """If the folder has been deleted or emptied, make it again and say so. What it held must then be saved anew."""
        lock = self.path / LOCK
        ours = lock.exists() and lock.stat().st_ino == self._lock_id
        if ours and (self.path / CONFIG).exists():
            return ""
        said = f"{self.location} was deleted or emptied, so the run is saved there again, without its earlier metrics."
        if lock.exists() and not ours:
            old, suffix = self.location, f"-recovered-{secrets.token_hex(2)}"
            self.path, self.location = Path(f"{self.path}{suffix}"), f"{old.rstrip('/')}{suffix}"
            said = f"{old} was deleted and now holds another run, so this one goes on in {self.location}."
        self.path.mkdir(parents=True, exist_ok=True)
        if not ours:
            self.enter_context(FileLock(self.path / LOCK, timeout=0))
            self._lock_id = (self.path / LOCK).stat().st_ino
        self._write_settings()
        return said

    def _write_settings(self) -> None:
        write_file(self.path / CONFIG, write_yaml(self._settings).encode())
        with (self.path / PROVENANCE).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(provenance() | {"code": keep_code(self.path, self._code)}) + "\n")

    def latest_checkpoint(self, say: Callable[[str], None]) -> Checkpoint | None:
        def set_aside(path: Path, message: str) -> None:
            say(message)
            path.rename(path.with_name(f"damaged-{time.time_ns()}-{path.name}"))

        if found := checkpoints.read_newest(self.path / CHECKPOINTS, LATEST, set_aside, with_replay=True):
            return found
        if found := self.best_checkpoint():
            say("the run has only its best checkpoint, so it goes on from that one.")
        elif (self.path / CONFIG).exists():
            say("the run has no checkpoint, so it starts again from step 0.")
        return found

    def best_checkpoint(self) -> Checkpoint | None:
        try:
            return checkpoints.read_newest(self.path / CHECKPOINTS, BEST, lambda *_: None)
        except checkpoints.DamagedCheckpointError:
            return None  # the next evaluation replaces it

    def save(self, checkpoint: Checkpoint, kind: str, keep: int) -> None:
        checkpoints.write_checkpoint(self.path / CHECKPOINTS, checkpoint, kind, keep)
        self._upload()

    def write_summary(self, summary: Values) -> None:
        write_file(self.path / SUMMARY, json.dumps(summary, indent=2).encode() + b"\n")
        self._upload(whole=summary["status"] != "interrupted")  # that one may have only seconds

    def log_error(self, text: str) -> None:
        with (self.path / ERRORS).open("a", encoding="utf-8") as stream:
            stream.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}\n")

    def _upload(self, whole: bool = False) -> None:
        if self._mirror:
            self._mirror.upload(whole)

    def _lock(self) -> None:
        try:
            self.enter_context(FileLock(self.path / LOCK, timeout=0))
        except Timeout:
            raise self._in_use() from None
        self._locked, self._lock_id = True, (self.path / LOCK).stat().st_ino
        if self._resume and ((self.path / CONFIG).exists() or self._has_checkpoint()):
            return
        for name in (CONFIG, METRICS, SUMMARY, CHECKPOINTS):
            if (self.path / name).exists():
                resumable = "Add --resume to continue it, or give" if name == CONFIG else "Give"
                raise InputError(f"{self.location} already holds a run ({name}). {resumable} another --run-dir.")

    def _in_use(self) -> InputError:
        return InputError(f"another run is writing to {self.location}. Stop it, or give another --run-dir.")

    def _unusable(self, why: str | None) -> InputError:
        return InputError(f"cannot use {self.location} as the run folder: {why}.")


def code_hashes(folder: Path) -> dict[str, list[str]]:
    """By setting, each version of the user's code that the run has had, in order."""
    found: dict[str, list[str]] = {}
    for line in (folder / PROVENANCE).read_bytes().splitlines() if (folder / PROVENANCE).exists() else ():
        with suppress(ValueError):  # it was torn
            for setting, digest in json.loads(line).get("code", {}).items():
                found.setdefault(setting, [])
                found[setting] += [digest] * (found[setting][-1:] != [digest])
    return found


def read_record(data: bytes, name: object) -> Any:
    """A JSON file's contents. Raises DamagedFileError if it was cut off."""
    try:
        return json.loads(data)
    except ValueError:
        raise DamagedFileError(f"{name} is damaged") from None


def save_evaluation(folder: Path, result: Values) -> None:
    try:
        with (folder / SAVED_EVALUATIONS).open("a", encoding="utf-8") as stream:
            stream.write(json.dumps(result) + "\n")
    except OSError as error:
        raise InputError(f"cannot save the score in {folder}: {error.strerror}.") from None


def find_checkpoint(location: str | os.PathLike[str], best: bool = False) -> Checkpoint:
    """One checkpoint, or the latest or best of a run folder."""
    location = locate(location)
    if not is_remote(location):
        return _find(Path(location), location, best)
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as folder:
        path = on_this_machine(location, Path(folder), lambda it: it.name in (CONFIG, *checkpoints.PLAYED))
        return _find(path, location, best)


def _find(path: Path, location: str, best: bool) -> Checkpoint:
    if (path / MANIFEST).exists():
        return checkpoints.read_checkpoint(path)
    kind = BEST if best else LATEST
    if found := checkpoints.read_newest(path / CHECKPOINTS, kind, lambda _, why: warnings.warn(why, stacklevel=5)):
        return found
    if not (path / CONFIG).exists():
        raise InputError(f"{location} is not a run folder or a checkpoint. `marl-ray list` shows your runs.")
    missing = "no best checkpoint, because no evaluation has finished" if best else "no checkpoint yet"
    raise InputError(f"the run in {location} has {missing}.")


def find_entrant(name: str, best: bool = False) -> Entrant:
    """`random`, `mcts:N`, a controller as file.py:name or module:name, or a run or a checkpoint."""
    if name.lower() == RANDOM or MCTS.fullmatch(name):
        return Entrant(name.lower())
    return Entrant(name) if is_function(name) else Entrant(name, find_checkpoint(name, best))
