"""`Trainer`: from a config to a finished run folder."""

from contextlib import ExitStack, closing
from typing import Any

from marl_ray.config.plan import Plan
from marl_ray.config.planning import make_plan, with_time_to_grow
from marl_ray.config.resuming import resume_config
from marl_ray.config.schema import Config
from marl_ray.engine.timing import time_step
from marl_ray.errors import InputError
from marl_ray.monitoring.display import Display, Placement
from marl_ray.monitoring.record import Listener, Record
from marl_ray.runs.checkpoints import Checkpoint
from marl_ray.runs.folder import RunFolder, impermanence, new_location
from marl_ray.runs.inheritance import inherit
from marl_ray.runtime.base import Runtime
from marl_ray.runtime.signals import catching_signals
from marl_ray.runtime.supervisor import Supervisor


class Trainer:
    """`Trainer(Config(algo="mappo", seconds=30)).run()`"""

    def __init__(
        self,
        config: Config,
        quiet: bool = False,
        on_metrics: Listener | None = None,
        on_evaluation: Listener | None = None,
    ) -> None:
        """`on_metrics` is given each line of metrics.jsonl, and `on_evaluation` each evaluation's means."""
        self.config = config
        self.run_dir = config.run_dir or new_location(config)
        self._quiet, self._stopping = quiet, False
        self._on_metrics, self._on_evaluation = ([it] if it else [] for it in (on_metrics, on_evaluation))

    def stop(self) -> None:
        """From a callback or another thread: save and end, as Ctrl-C does."""
        self._stopping = True

    def run(self) -> dict[str, Any]:
        """Train, and return what summary.json holds.

        Raises InputError before any actor starts if the settings cannot be used, and RunError if training fails.
        On the main thread, Ctrl-C, SIGTERM and SIGHUP save the run and return, with the status "interrupted".
        """
        with ExitStack() as stack:
            display = stack.enter_context(closing(Display(self._quiet)))
            folder = stack.enter_context(RunFolder(self.run_dir, self.config.resume))
            config, changes, saved = self.config, list[str](), folder.claim(display.say)
            if saved is not None:
                config, changes = resume_config(saved, config)
            plan = make_plan(config, time_step)
            resumed = folder.latest_checkpoint(display.say)
            _check_same_env(plan, resumed)
            inherited, inheriting = inherit(plan) if plan.config.init_from and not resumed else ({}, "")
            runtime = stack.enter_context(closing(_start_runtime(plan, folder.name)))
            interrupted = stack.enter_context(catching_signals())  # after Ray, which sets a handler of its own
            capacity = runtime.capacity
            if capacity.wanted > max(capacity.fit, 1):
                plan = with_time_to_grow(plan)
            folder.begin(plan.saved(), display.say)
            display.introduce(
                plan, self.run_dir, Placement(runtime.where, capacity.fit, capacity.why, runtime.dashboard)
            )
            if doomed := impermanence(self.run_dir):
                display.say(doomed)
            if resumed:
                changed = f", changing {', '.join(changes)}" if changes else ""
                display.say(f"resuming from step {resumed.snapshot.env_steps:,}{changed}.")
            if inheriting:
                display.say(inheriting)
            record = Record(plan, folder, display, resumed, [runtime.publish, *self._on_metrics], self._on_evaluation)
            try:
                summary = Supervisor(plan, runtime, record, lambda: interrupted() or self._stopping, inherited).run()
            finally:
                self.run_dir = folder.location
            display.conclude(summary)
            return summary


def _check_same_env(plan: Plan, resumed: Checkpoint | None) -> None:
    if resumed and not resumed.spec.same_task(plan.spec):
        how = resumed.spec.misfit(plan.spec) or "its observation spaces, global state or teams differ"
        raise InputError(f"cannot resume, because the env has changed since the checkpoint: {how}.")


def _start_runtime(plan: Plan, run_name: str) -> Runtime:
    if plan.config.local:
        from marl_ray.runtime.local import LocalRuntime

        return LocalRuntime(plan)
    from marl_ray.runtime.on_ray import RayRuntime

    return RayRuntime(plan, run_name)
