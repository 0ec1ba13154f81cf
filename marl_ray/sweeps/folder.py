"""A sweep's folder: its definition, a run folder for each trial, and how each trial ended."""

import json
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from marl_ray.config.layers import flatten, read_config
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import read_yaml, write_yaml
from marl_ray.envs.from_config import env_recipe
from marl_ray.launch.probe import probe
from marl_ray.launch.recipe import Hardware, follows_step_cost
from marl_ray.launch.resolve import resolve
from marl_ray.runs.checkpoints import write_file
from marl_ray.runs.folder import CONFIG, NAMES, SUMMARY, DamagedFileError, read_record
from marl_ray.runs.locations import last_name
from marl_ray.runs.remote import Mirror, is_remote
from marl_ray.support.errors import InputError, RunError
from marl_ray.support.values import Section, Values
from marl_ray.sweeps.search import Sweep

DEFINITION, OUTCOMES, STEP_COSTS, LINEAGE = "sweep.yaml", "outcomes.json", "step_costs.json", "lineage.json"
STARTS = "starts.json"
DONE = ("finished", "solved", "stopped early")


class SweepFolder(ExitStack):
    """In object storage, its own few files have a local copy, and each trial uploads its run folder."""

    def __init__(self, location: str | Path, say: Callable[[str], None]) -> None:
        super().__init__()
        self._say, self._damaged = say, set[str]()
        self._outcomes: dict[str, dict[str, str]] = {}
        self._mirror: Mirror | None = None
        if is_remote(url := str(location)):
            self.path = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="marl_ray-")))
            self.location, self._mirror = url, Mirror(url, self.path)
        else:
            self.path = Path(location).expanduser().absolute()
            self.location = str(self.path)
        self.name = last_name(self.location)

    def definition(self, given: Sweep, resume: bool) -> Sweep:
        """The sweep to run. With --resume and no definition, it is the one in the folder."""
        if self._mirror:
            self._mirror.download(lambda path: len(path.parts) == 1)
        if not (self.path / DEFINITION).exists():
            used = self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*")))
            if used or (self._mirror and self._mirror.names()):
                raise InputError(f"{self.location} is not empty, and holds no sweep. Give another --out.")
            return given
        if not resume:
            raise InputError(
                f"{self.location} already holds a sweep. Add --resume to continue it, or give another --out."
            )
        saved = Sweep.parse(read_config(self.path / DEFINITION))
        old, new = (dict(flatten(it.model_dump(mode="json"))) for it in (saved, given))
        if given == Sweep():
            return saved
        for path in old | new:
            if old.get(path) != new.get(path) and not (path == "seeds" and given.seeds > saved.seeds):
                raise InputError(
                    f"{path} cannot change on resume: the sweep in {self.location} has {old.get(path)!r}, not "
                    f"{new.get(path)!r}. Only --seeds can grow. Give just --out and --resume, or another --out."
                )
        return given

    def begin(self, sweep: Sweep, names: Section) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.enter_context(FileLock(self.path / ".lock", timeout=0))
            if self._mirror:
                if not self._mirror.acquire():
                    raise Timeout(self.location)
                self.callback(self._mirror.release)
            self._write(DEFINITION, write_yaml(sweep.model_dump(mode="json")))
            if names:
                self._write(NAMES, json.dumps(names, indent=1))
        except Timeout:
            raise InputError(f"another sweep is writing to {self.location}. Stop it, or give another --out.") from None
        except OSError as error:
            raise InputError(f"cannot use {self.location} as the sweep's folder: {error.strerror}.") from None
        self._outcomes = self._read(OUTCOMES)
        self.start = self._read(STARTS).get("starts", 0)  # how many came before this one
        self._write(STARTS, json.dumps({"starts": self.start + 1}))

    def with_costs(self, values: Values) -> Values:
        """A trial's settings, with its env's costs classed once for the whole sweep, so that its trials compare."""
        config = Config.parse(values)
        wanted = ["copy_cost"] * (not config.copy_cost)
        wanted += ["step_cost"] * (
            not config.step_cost and config.max_lag != 0 and follows_step_cost(config, config.workers or 1)
        )
        costs = self._read(STEP_COSTS)
        known = costs.setdefault(repr(env_recipe(config)), {})
        if missing := [name for name in wanted if name not in known]:
            try:
                planned = resolve(probe(config, surveyed=False), Hardware(config.workers or 1)).config
            except (InputError, RunError):  # the trial will report it
                return values
            known |= {name: getattr(planned, name) for name in missing}
            self._write(STEP_COSTS, json.dumps(costs, indent=1))
        return values | {name: known[name] for name in wanted}

    def outcome(self, trial: str) -> Values:
        """The trial's summary, if it has one, under what the sweep knows of how it ended."""
        summary = self._parsed(self._of_trial(trial, SUMMARY), f"{trial}/{SUMMARY}")
        return (
            summary
            if summary.get("status") in DONE
            else {"status": "unfinished"} | summary | self._outcomes.get(trial, {})
        )

    def note(self, trial: str, status: str, error: str = "") -> None:
        self._outcomes[trial] = {"status": status, "error": error}
        self._write(OUTCOMES, json.dumps(self._outcomes, indent=1))

    def note_copy(self, event: Values) -> None:
        """One member of a population has gone on from another's checkpoint."""
        self._write(LINEAGE, json.dumps([*self._read(LINEAGE), event], indent=1))

    def settings(self, trial: str, first: Section, paths: Sequence[str]) -> Values:
        """The trial's values of these settings: those that it last ran with, or else its `first`."""
        saved = self._of_trial(trial, CONFIG) if paths else b""
        values = read_yaml(saved.decode(), f"{trial}/{CONFIG}") if saved else first
        return {path: reduce(getitem, path.split("."), values) for path in paths}

    def _of_trial(self, trial: str, name: str) -> bytes | None:
        """A file of its run folder, or nothing."""
        with suppress(FileNotFoundError):
            return self._mirror.read(f"{trial}/{name}") if self._mirror else (self.path / trial / name).read_bytes()
        return None

    def _read(self, name: str) -> Any:
        return self._parsed((self.path / name).read_bytes() if (self.path / name).exists() else None, name)

    def _parsed(self, data: bytes | None, name: str) -> Any:
        try:
            return {} if data is None else read_record(data, f"{self.location}/{name}")
        except DamagedFileError as error:
            if name not in self._damaged:
                self._say(f"{error}, so the sweep goes on without it.")
            self._damaged.add(name)
            return {}

    def _write(self, name: str, text: str) -> None:
        write_file(self.path / name, text.encode())
        if self._mirror:
            self._mirror.upload()
