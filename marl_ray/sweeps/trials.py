"""A sweep's trials on Ray Tune.

A trial reserves all that it needs in one placement group before it starts, so trials cannot hold half of what another
waits for. Each trial's driver runs on the sweep's own node, where its run folder is.
"""

import logging
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
import ray
from ray import tune
from ray.tune.experiment import Trial
from ray.tune.schedulers import ASHAScheduler, PopulationBasedTraining, TrialScheduler
from ray.tune.stopper import NoopStopper

from marl_ray.config.schema import Config
from marl_ray.data.seeds import Stream, draw_seeds, seed_globals
from marl_ray.runtime.on_ray import connect
from marl_ray.runtime.shipping import gather_code
from marl_ray.runtime.signals import catching_signals, holding_sigterm
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import pack_code
from marl_ray.support.values import Section, Values
from marl_ray.sweeps.folder import SweepFolder
from marl_ray.sweeps.halting import Halt
from marl_ray.sweeps.search import Sweep, draw
from marl_ray.sweeps.trial import run_trial


class _Bookkeeper(tune.Callback):
    def __init__(
        self, folder: SweepFolder, halt: Halt, say: Callable[[str], None], ended: Callable[[str], None]
    ) -> None:
        self._folder, self._halt, self._say, self._ended = folder, halt, say, ended

    def on_trial_result(self, iteration: int, trials: list[Trial], trial: Trial, result: Values, **_: object) -> None:
        if "copied" in result and not result.get("done"):
            owner, steps, settings = result["copied"], result["copied_at"], result["config"]["trial"]["settings"]
            self._folder.note_copy({"trial": str(trial), "copied": owner, "env_steps": steps, "settings": settings})
            shown = ", ".join(f"{path}={value}" for path, value in settings.items())
            self._say(f"{trial}: went on from {owner} at step {steps:,}, with {shown}")

    def on_trial_complete(self, iteration: int, trials: list[Trial], trial: Trial, **_: object) -> None:
        name, result = str(trial), trial.last_result
        if self._halt.asked:  # whatever ended it, it goes on at the next start
            pass
        elif "error" in result:
            self._folder.note(name, "failed", result["error"])
        elif not result.get("ended"):
            self._folder.note(name, "stopped early")
        self._ended(name)

    def on_trial_error(self, iteration: int, trials: list[Trial], trial: Trial, **_: object) -> None:
        if not self._halt.asked:
            self._folder.note(str(trial), "failed", str(trial.get_error()).strip().splitlines()[-1])
        self._ended(str(trial))

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return tune.Callback, ()  # Tune pickles its callbacks for a kind of resuming that the sweep's folder replaces


class _Stopper(tune.Stopper):
    """After a signal, it ends the sweep once every trial has saved. Tune's own way gives them 5 s."""

    def __init__(self, halt: Halt, interrupted: Callable[[], bool], say: Callable[[str], None]) -> None:
        self._halt, self._interrupted, self._say = halt, interrupted, say

    def __call__(self, trial_id: str, result: Values) -> bool:
        return False

    def stop_all(self) -> bool:
        if self._interrupted() and not self._halt.asked:
            self._halt.ask()
            self._say("stopping: each trial saves first.")
        return self._halt.done

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return NoopStopper, ()


def run_trials(
    folder: SweepFolder,
    trials: Mapping[str, Section],
    sweep: Sweep,
    concurrent: int,
    address: str | None,
    say: Callable[[str], None],
    ended: Callable[[str], None],
) -> None:
    """Run or resume each trial. `ended` is told of each as it ends."""
    os.environ |= {"TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1", "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1"}
    os.environ |= {"TUNE_FUNCTION_THREAD_TIMEOUT_S": "30", "TUNE_WARN_INSUFFICENT_RESOURCE_THRESHOLD_S": "1e9"}
    os.environ["TUNE_DISABLE_SIGINT_HANDLER"] = "1"
    os.environ["RAY_AIR_NEW_OUTPUT"] = "0"  # or Tune prints a banner that sends users to its temporary folder
    with ExitStack() as stack:
        stack.callback(ray.shutdown)
        with holding_sigterm():
            dashboard, _ = connect(address, echo=False)  # a trial's actor can print a traceback as Tune ends it
            interrupted = stack.enter_context(catching_signals())  # after Ray, which sets a handler of its own
        logging.getLogger("ray.tune").setLevel(logging.CRITICAL)
        scratch = stack.enter_context(tempfile.TemporaryDirectory(prefix="marl_ray-"))
        halt = Halt(Path(scratch))
        if dashboard:
            say(f"dashboard  {dashboard}")
        group = {"track_group": folder.name}
        placed = {
            name: _place(Config.parse(group | dict(values) if values.get("track") else values))
            for name, values in trials.items()
        }
        configs = {name: config.model_dump(exclude_unset=True) for name, (config, _) in placed.items()}
        code = gather_code(Config(), pack_code({}), other_nodes=False)
        trainable = tune.with_parameters(
            run_trial, root=folder.location, configs=configs, code=code, evolving=sweep.pbt, halt=halt
        )
        bundles = {name: it for name, (_, it) in placed.items()}
        trainable = tune.with_resources(trainable, lambda it: tune.PlacementGroupFactory(bundles[it["trial"]["name"]]))
        searched = list(sweep.random) * sweep.pbt
        points = [{"name": name, "settings": folder.settings(name, trials[name], searched)} for name in trials]
        tuning = tune.TuneConfig(
            scheduler=_scheduler(sweep, folder.start),
            max_concurrent_trials=None if sweep.pbt else concurrent,
            trial_name_creator=lambda trial: trial.config["trial"]["name"],
            trial_dirname_creator=lambda trial: trial.trial_id,
            reuse_actors=True,
        )
        with warnings.catch_warnings(action="ignore"):
            bookkeeper, stopper = _Bookkeeper(folder, halt, say, ended), _Stopper(halt, interrupted, say)
            running = tune.RunConfig(storage_path=scratch, verbose=0, callbacks=[bookkeeper], stop=stopper)
            tune.Tuner(
                trainable, param_space={"trial": tune.grid_search(points)}, tune_config=tuning, run_config=running
            ).fit()


def _scheduler(sweep: Sweep, start: int) -> TrialScheduler | None:
    if sweep.early_stop:
        return ASHAScheduler("percent", "score", "max", max_t=1000, grace_period=25, reduction_factor=2)
    if not sweep.pbt:
        return None
    for_draws, for_tune = draw_seeds(sweep.first_seed, Stream.POPULATION, start, count=2)
    rng = np.random.default_rng(for_draws)
    seed_globals(for_tune)
    # Tune moves a value in a list to its neighbour, and multiplies any other by 0.8 or 1.2. Or it draws afresh.
    draws = {path: it.get("choice") or partial(draw, path, it, rng) for path, it in sweep.random.items()}
    return PopulationBasedTraining(
        "round",
        "score",
        "max",
        perturbation_interval=1,
        hyperparam_mutations={"trial": {"settings": draws}},
        custom_explore_fn=lambda it: {
            "trial": it["trial"] | {"settings": sweep.within_ranges(it["trial"]["settings"])}
        },
        require_attrs=False,
        log_config=False,
        synch=True,  # members are compared at the same point of their budget
    )


def _place(config: Config) -> tuple[Config, list[dict[str, float]]]:
    """On one machine a trial is one process on one CPU, unless it asks for workers. Otherwise it has a bundle each."""
    nodes, here = [node for node in ray.nodes() if node["Alive"]], ray.get_runtime_context().get_node_id()
    own = next(node for node in nodes if node["NodeID"] == here)
    pin, cpus = {f"node:{own['NodeManagerAddress']}": 0.001}, own["Resources"].get("CPU", 0)
    gpu = {"GPU": 1.0} if config.device == "cuda" else {}
    if gpu and not (own["Resources"] if config.local else ray.cluster_resources()).get("GPU"):
        raise InputError("--device cuda was given, but there is no GPU for the trials. Use --device cpu or auto.")
    changes: Values = {"device": "cuda" if gpu else "cpu", "learner_threads": config.learner_threads or 1}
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
