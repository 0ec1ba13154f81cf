"""Weights & Biases and MLflow, each through its own client. Their usual environment variables say where runs go."""

import os
import re
import secrets
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from marl_ray.support.errors import InputError
from marl_ray.support.values import Section, Values

PROJECT, EVALUATION = "marl_ray", "evaluation/"
Line = Mapping[str, float]


class Heading(NamedTuple):
    name: str
    group: str | None
    settings: Values  # by dotted path


class Tracker(Protocol):
    """Each start gives it all of a run's lines, by their number. It leaves out those that it has."""

    id: str
    where: str

    def __init__(self, heading: Heading, known_id: str | None) -> None: ...
    def log(self, lines: Mapping[int, Line]) -> None: ...
    def finish(self, summary: Section, video: Path | None) -> None: ...


class Wandb:
    def __init__(self, heading: Heading, known_id: str | None) -> None:
        import wandb

        online = wandb.setup().settings.mode not in ("offline", "dryrun", "disabled")
        if online and not wandb.login(prompt=False, verify=False):  # or `init` would ask, on this thread
            raise InputError("W&B has no API key. Run `wandb login`, or set WANDB_API_KEY or WANDB_MODE=offline")
        self.id = known_id or secrets.token_hex(6)
        self._run = run = wandb.init(
            project=os.environ.get("WANDB_PROJECT", PROJECT),
            id=self.id,
            resume="allow",
            reinit="create_new",
            name=heading.name,
            group=heading.group,
            settings=wandb.Settings(console="off", silent=True),  # the terminal is the run's
        )
        run.config.update(heading.settings, allow_val_change=True)
        self._defined = {"env_steps", f"{EVALUATION}env_steps"}
        self._has = run.step  # 0 if it is offline, where a kill loses what was buffered
        self.where = run.settings.sync_dir if run.offline else str(run.url)

    def log(self, lines: Mapping[int, Line]) -> None:
        for number, line in lines.items():
            for name in line.keys() - self._defined:  # by name, since of two globs that match, either may win
                self._run.define_metric(name, step_metric=f"{EVALUATION * name.startswith(EVALUATION)}env_steps")
                self._defined.add(name)
            if number >= self._has:
                self._run.log(dict(line), step=number, commit=True)

    def finish(self, summary: Section, video: Path | None) -> None:
        import wandb

        if video:
            self._run.summary["video"] = wandb.Video(str(video), format="mp4")
        self._run.summary.update({f"summary/{name}": value for name, value in summary.items()})
        self._run.finish(exit_code=int(summary["status"] == "failed"))


class Mlflow:
    def __init__(self, heading: Heading, known_id: str | None) -> None:
        from mlflow import MlflowClient
        from mlflow.entities import Param

        self._client = client = MlflowClient()
        if known_id is None or _is_lost(client, known_id):
            title = os.environ.get("MLFLOW_EXPERIMENT_NAME", PROJECT)
            found = client.get_experiment_by_name(title)
            experiment = found.experiment_id if found else client.create_experiment(title)
            tags = {"group": heading.group} if heading.group else {}
            known_id = client.create_run(experiment, run_name=heading.name, tags=tags).info.run_id
        run = client.get_run(known_id)
        self.id, self.where, self._began = str(known_id), f"the MLflow run {known_id}", run.info.start_time
        self._has = run.data.metrics.get("env_steps", 0)
        client.update_run(self.id, status="RUNNING")
        params = {_plain(name): str(value) for name, value in heading.settings.items()}
        client.log_batch(self.id, params=[Param(*it) for it in params.items() if it[0] not in run.data.params])
        for name, was in run.data.params.items():
            if params.get(name, was) != was:  # a parameter cannot change
                client.set_tag(self.id, f"resumed/{name}", params[name])

    def log(self, lines: Mapping[int, Line]) -> None:
        from mlflow.entities import Metric

        metrics = []
        for line in (it for it in lines.values() if it["env_steps"] >= self._has):
            when = self._began + int(1000 * line["seconds"])  # so that a line that is sent twice is stored once
            for name, value in line.items():
                steps = line[f"{EVALUATION}env_steps" if name.startswith(EVALUATION) else "env_steps"]
                metrics.append(Metric(_plain(name), value, when, int(steps)))
        self._client.log_batch(self.id, metrics)

    def finish(self, summary: Section, video: Path | None) -> None:
        self._client.log_dict(self.id, dict(summary), "summary.json")
        if video:
            self._client.log_artifact(self.id, str(video))
        status = {"failed": "FAILED", "interrupted": "KILLED"}.get(summary["status"], "FINISHED")
        self._client.set_terminated(self.id, status)


def _is_lost(client: Any, run_id: str) -> bool:
    from mlflow.exceptions import MlflowException

    try:
        return client.get_run(run_id).info.lifecycle_stage == "deleted"
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return True


def _plain(name: str) -> str:
    """MLflow takes only names that could be relative paths."""
    return "/".join(re.sub(r"[^\w .-]|^\.+|^$", "_", part) for part in name.split("/"))[:250]


TRACKERS: dict[str, type[Tracker]] = {"wandb": Wandb, "mlflow": Mlflow}
