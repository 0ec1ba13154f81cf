"""A sweep's folder: its definition, a run folder for each trial, and how each trial ended."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from marl_ray.config.layers import flatten, read_config
from marl_ray.config.plan import env_recipe
from marl_ray.config.planning import make_plan
from marl_ray.config.recipe import follows_step_cost
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import write_yaml
from marl_ray.engine.trial_runs import time_step
from marl_ray.runs.checkpoints import write_file
from marl_ray.runs.folder import SUMMARY
from marl_ray.support.errors import InputError, RunError
from marl_ray.sweeps.search import Sweep

DEFINITION, OUTCOMES, STEP_COSTS = "sweep.yaml", "outcomes.json", "step_costs.json"
DONE = ("finished", "solved", "stopped early")


class SweepFolder(ExitStack):
    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path.expanduser().absolute()
        self._outcomes: dict[str, dict[str, str]] = {}

    def definition(self, given: Sweep, resume: bool) -> Sweep:
        """The sweep to run. With --resume and no definition, it is the one in the folder."""
        if not (self.path / DEFINITION).exists():
            if self.path.exists() and (not self.path.is_dir() or any(self.path.glob("[!.]*"))):
                raise InputError(f"{self.path} is not empty, and holds no sweep. Give another --out.")
            return given
        if not resume:
            raise InputError(f"{self.path} already holds a sweep. Add --resume to continue it, or give another --out.")
        saved = Sweep.parse(read_config(self.path / DEFINITION))
        old, new = (dict(flatten(it.model_dump(mode="json"))) for it in (saved, given))
        if given == Sweep():
            return saved
        for path in old | new:
            if old.get(path) != new.get(path) and not (path == "seeds" and given.seeds > saved.seeds):
                raise InputError(
                    f"{path} cannot change on resume: the sweep in {self.path} has {old.get(path)!r}, not "
                    f"{new.get(path)!r}. Only --seeds can grow. Give just --out and --resume, or another --out."
                )
        return given

    def begin(self, sweep: Sweep) -> None:
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self.enter_context(FileLock(self.path / ".lock", timeout=0))
            write_file(self.path / DEFINITION, write_yaml(sweep.model_dump(mode="json")).encode())
        except Timeout:
            raise InputError(f"another sweep is writing to {self.path}. Stop it, or give another --out.") from None
        except OSError as error:
            raise InputError(f"cannot use {self.path} as the sweep's folder: {error.strerror}.") from None
        self._outcomes = _read(self.path / OUTCOMES)

    def with_costs(self, values: dict[str, Any]) -> dict[str, Any]:
        """A trial's settings, with its env's costs classed once for the whole sweep, so that its trials compare."""
        config = Config.parse(values)
        wanted = ["copy_cost"] * (not config.copy_cost)
        wanted += ["step_cost"] * (not config.step_cost and config.max_lag != 0 and follows_step_cost(config))
        costs = _read(self.path / STEP_COSTS)
        known = costs.setdefault(repr(env_recipe(config)), {})
        if missing := [name for name in wanted if name not in known]:
            try:
                planned = make_plan(config, time_step).config
            except (InputError, RunError):  # the trial will report it
                return values
            known |= {name: getattr(planned, name) for name in missing}
            write_file(self.path / STEP_COSTS, json.dumps(costs, indent=1).encode())
        return values | {name: known[name] for name in wanted}

    def outcome(self, trial: str) -> dict[str, Any]:
        """The trial's summary, if it has one, under what the sweep knows of how it ended."""
        summary = _read(self.path / trial / SUMMARY)
        return (
            summary
            if summary.get("status") in DONE
            else {"status": "unfinished"} | summary | self._outcomes.get(trial, {})
        )

    def note(self, trial: str, status: str, error: str = "") -> None:
        self._outcomes[trial] = {"status": status, "error": error}
        write_file(self.path / OUTCOMES, json.dumps(self._outcomes, indent=1).encode())


def _read(file: Path) -> dict[str, Any]:
    return json.loads(file.read_bytes()) if file.exists() else {}
