"""A sweep's trials on Ray Tune.

A trial reserves all that it needs in one placement group before it starts, so trials cannot hold half of what another
waits for. Each trial's driver runs on the sweep's own node, where its run folder is.
"""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

from marl_ray.config.layers import read_config
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import write_yaml
from marl_ray.runs.checkpoints import write_file
from marl_ray.runs.folder import CONFIG, find_checkpoint
from marl_ray.runtime.on_ray import connect
from marl_ray.runtime.shipping import UserCode, gather_code
from marl_ray.runtime.trainer import Trainer
from marl_ray.support.errors import InputError, RunError
from marl_ray.support.user_code import make_parcel
from marl_ray.sweeps.folder import DONE, SweepFolder

PROGRESS = {"steps": "env_steps", "seconds": "seconds", "episodes": "episodes"}  # each budget's key in a metrics line


class _Bookkeeper(tune.Callback):
    def __init__(self, folder: SweepFolder, ended: Callable[[str], None]) -> None:
        self._folder, self._ended = folder, ended

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        name, result = trial.config["name"], trial.last_result
        if "error" in result:
            self._folder.note(name, "failed", result["error"])
        elif not result.get("ended"):
            self._folder.note(name, "stopped early")
        self._ended(name)

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
        self._folder.note(trial.config["name"], "failed", str(trial.get_error()).strip().splitlines()[-1])
        self._ended(trial.config["name"])

    def __reduce__(self) -> Any:
        return tune.Callback, ()  # Tune pickles its callbacks for a kind of resuming that the sweep's folder replaces


def run_trials(
    folder: SweepFolder,
    trials: Mapping[str, Mapping[str, Any]],
    early_stop: bool,
    concurrent: int,
    address: str | None,
    say: Callable[[str], None],
    ended: Callable[[str], None],
) -> None:
    """Run or resume each trial. `ended` is told of each as it ends."""
    os.environ |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1"}
    os.environ |= {"TUNE_FUNCTION_THREAD_TIMEOUT_S": "30", "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9"}
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"  # or Tune prints a banner that sends users to its temporary folder
    dashboard, _ = connect(address, echo=False)  # a trial's actor can print a traceback as Tune ends it
    logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
    try:
        if dashboard:
            say(f"dashboard  {dashboard}")
        group = {"track_group": folder.path.name}
        placed = {
            name: _place(Config.parse(group | dict(values) if values.get("track") else values))
            for name, values in trials.items()
        }
        configs = {name: config.model_dump(exclude_unset=True) for name, (config, _) in placed.items()}
        code = gather_code(Config(), make_parcel({}), other_nodes=False)
        trainable = tune.with_parameters(_trial, root=folder.path, configs=configs, code=code)
        bundles = {name: it for name, (_, it) in placed.items()}
        trainable = tune.with_resources(trainable, lambda it: tune.PlacementGroupFactory(bundles[it["name"]]))
        stopper = ASHAScheduler("percent", "score", "max", max_t=1000, grace_period=25, reduction_factor=2)
        with tempfile.TemporaryDirectory(prefix="marl_ray-") as scratch, warnings.catch_warnings(action="ignore"):
            tune.Tuner(
                trainable,
                param_space={"name": tune.grid_search(list(trials))},
                tune_config=tune.TuneConfig(
                    scheduler=stopper if early_stop else None, max_concurrent_trials=concurrent
                ),
                run_config=tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[_Bookkeeper(folder, ended)]),
            ).fit()
    finally:
        ray.shutdown()


def _place(config: Config) -> tuple[Config, list[dict[str, float]]]:
    """On one machine a trial is one process on one CPU, unless it asks for workers. Otherwise it has a bundle each."""
    nodes, here = [node for node in ray.nodes() if node["Alive"]], ray.get_runtime_context().get_node_id()
    own = next(node for node in nodes if node["NodeID"] == here)
    pin, cpus = {f"node:{own['NodeManagerAddress']}": 0.001}, own["Resources"].get("CPU", 0)
    gpu = {"GPU": 1.0} if config.device == "cuda" else {}
    if gpu and not (own["Resources"] if config.local else ray.cluster_resources()).get("GPU"):
        raise InputError("--device cuda was given, but there is no GPU for the trials. Use --device cpu or auto.")
    changes: dict[str, Any] = {"device": "cuda" if gpu else "cpu", "learner_threads": config.learner_threads or 1}
    if config.local or (config.workers is None and len(nodes) == 1 and config.learners == 1):
        bundles = [pin | gpu | {"CPU": min(cpus, changes["learner_threads"])}]
        return config.model_copy(update=changes | {"local": True}), bundles
    driver = min(cpus, 1) if len(nodes) > 1 else 0  # for its learner
    room = sum((node["Resources"].get("CPU", 0) - driver * (node is own)) // config.worker_cpus for node in nodes)
    workers = [{"CPU": config.worker_cpus}] * int(min(max(config.workers or 1, config.learners), room))
    return config.model_copy(update=changes), [
        pin | {"CPU": driver},
        *workers,
        *[gpu] * (config.learners if gpu else 0),
    ]


def _trial(chosen: Mapping[str, str], root: Path, configs: Mapping[str, dict[str, Any]], code: UserCode) -> None:
    code.install(ray.get_runtime_context().get_node_id())
    folder, values = root / chosen["name"], configs[chosen["name"]]
    seconds, spent = values.get("seconds"), 0.0
    with suppress(InputError):  # it has not begun
        spent = find_checkpoint(folder).counters["seconds"]
    left = {"seconds": max(seconds - spent, 0.001)} if seconds else {}  # a resumed trial trains as long as the rest
    stopped, budget = list[bool](), dict[str, Any]()

    def report(line: Mapping[str, Any]) -> None:
        if not budget:
            budget.update(read_config(folder / CONFIG) | ({"seconds": seconds} if seconds else {}))
        done = max(line[key] / (budget.get(name) or 1e30) for name, key in PROGRESS.items())
        try:
            if "score" in line and not stopped:
                tune.report({"score": line["score"], "percent": 100 * done if done < 0.95 else 0})
        except SystemExit:  # how Tune ends a trial
            stopped.append(True)
            trainer.stop()

    try:
        trainer = Trainer(Config.parse(values | left | {"run_dir": folder, "resume": True}), True, report)
        result = {"ended": trainer.run()["status"] in DONE}
        if seconds and spent:
            write_file(folder / CONFIG, write_yaml(read_config(folder / CONFIG) | {"seconds": seconds}).encode())
    except (InputError, RunError) as error:
        result = {"error": str(error)}  # type: ignore[dict-item]
    if not stopped:
        tune.report(result)
