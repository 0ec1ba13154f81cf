"""`Trainer`: from a config to a finished run folder."""

from contextlib import ExitStack, closing

from marl_ray.config.layers import merge
from marl_ray.config.schema import Config
from marl_ray.config.stages import stage_at
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.spec import Spec
from marl_ray.launch.check import check
from marl_ray.launch.inheritance import inherit, with_widths_of
from marl_ray.launch.plan import Plan, hand_out
from marl_ray.launch.probe import Probe, check_changes, probe
from marl_ray.launch.recipe import Hardware
from marl_ray.launch.resolve import Resolved, resolve
from marl_ray.launch.resuming import resume_config
from marl_ray.monitoring.display import Display
from marl_ray.monitoring.introduction import Placement
from marl_ray.monitoring.journal import Journal, Listener
from marl_ray.monitoring.tracking import Tracking, check_tracker
from marl_ray.runs.code import Sources, sources_of
from marl_ray.runs.folder import RunFolder, find_checkpoint
from marl_ray.runs.locations import impermanence, new_location
from marl_ray.runs.migrations import lacking
from marl_ray.runtime.base import Runtime
from marl_ray.runtime.record import Record
from marl_ray.runtime.signals import catching_signals
from marl_ray.runtime.supervisor import Supervisor
from marl_ray.support.errors import InputError
from marl_ray.support.values import Section, Values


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
        self._changes: Values = {}
        self._running: tuple[Plan, Record] | None = None

    @property
    def progress(self) -> float:
        """From a callback: how far the run's schedules have come through its budget, from 0 to 1."""
        return self._running[1].meter.progress if self._running else 0.0

    def stop(self) -> None:
        """From a callback or another thread: save and end, as Ctrl-C does."""
        self._stopping = True

    def set_env_kwargs(self, env_kwargs: Section) -> None:
        """From a callback: lay these over the envs' arguments, from the next update on, as a new stage.

        Raises InputError if the env does not take them, or if they change its agents or the sizes of its spaces.
        """
        changes = merge(self._changes, Config.parse({"env_kwargs": env_kwargs}).env_kwargs)
        if self._running and changes != self._changes:
            plan, record = self._running
            stage = stage_at(plan.config.curriculum, None, record.meter.stage.position, changes)
            check_changes(plan.config, plan.spec, stage, plan.worker.owners.driver)
        self._changes = changes

    def run(self) -> Values:
        """Train, and return what summary.json holds.

        Raises InputError before any actor starts if the settings cannot be used, and RunError if training fails.
        On the main thread, Ctrl-C, SIGTERM and SIGHUP save the run and return, with the status "interrupted".
        """
        with ExitStack() as stack:
            display = stack.enter_context(closing(Display(self._quiet)))
            folder = stack.enter_context(RunFolder(self.run_dir, self.config.resume))
            config, changes, saved = self.config, list[str](), folder.claim(display.say)
            if saved is not None:
                config, changes = resume_config(saved, config, lacking(folder.format).get("algorithm", {}))
            check_tracker(config)
            resumed = folder.latest_checkpoint(display.say)
            if source := find_checkpoint(config.init_from) if config.init_from and not resumed else None:
                config = with_widths_of(source, config)
            before = resumed.snapshot.stage if resumed else None
            self._changes = merge(before.changes if before else {}, self._changes)
            stage = stage_at(config.curriculum, before, before.position if before else 0, self._changes)

            probed = probe(config, stage, surveyed=resumed is None)
            draft = check(resolve(probed, Hardware(workers=1))).resolved  # what is wrong shows before Ray starts
            _check_same_env(draft.spec, resumed)
            inherited, inheriting = inherit(draft, source) if source else ({}, "")
            runtime = stack.enter_context(closing(_start_runtime(draft, folder.name)))
            interrupted = stack.enter_context(catching_signals())  # after Ray, which sets a handler of its own
            plan, capacity = _plan_for(runtime, probed), runtime.capacity

            folder.begin(plan.config.stored(), _sources(plan.config), display.say)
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
            journal = Journal(folder, display, [runtime.publish, *self._on_metrics], self._on_evaluation)
            record = Record(plan, folder, journal, resumed)
            if plan.config.track:
                stack.enter_context(closing(Tracking(plan.config, folder, display.say)))
            self._running = plan, record
            try:
                summary = Supervisor(
                    plan, runtime, record, lambda: interrupted() or self._stopping, inherited, lambda: self._changes
                ).run()
            finally:
                self.run_dir, self._running = folder.location, None
            display.conclude(summary)
            return summary


def _plan_for(runtime: Runtime, probed: Probe) -> Plan:
    """Now that it is known how many workers have room."""
    resolved = resolve(probed, Hardware(runtime.capacity.possible, runtime.gpu_works))
    runtime.fit(resolved)
    capacity, learners = runtime.capacity, resolved.config.learners
    if capacity.wanted > max(capacity.fit, learners):
        resolved = resolved.with_time_to_grow()
    plan = hand_out(check(resolved), max(capacity.wanted, learners), runtime.gpu_works)
    plan.buffer.check_fits(capacity.memory, "the machine with the most memory for it")
    return plan


def _check_same_env(spec: Spec, resumed: Checkpoint | None) -> None:
    if resumed and not resumed.spec.same_task(spec):
        how = resumed.spec.misfit(spec) or "its observation spaces, global state or teams differ"
        raise InputError(f"cannot resume, because the env has changed since the checkpoint: {how}.")


def _start_runtime(run: Resolved, run_name: str) -> Runtime:
    if run.config.local:
        from marl_ray.runtime.local import LocalRuntime

        return LocalRuntime(run)
    from marl_ray.runtime.on_ray import RayRuntime

    return RayRuntime(run, run_name)


def _sources(config: Config) -> dict[str, Sources]:
    algorithms = {path: text for name in config.algorithms.values() for path, text in sources_of(name).items()}
    return {"env": sources_of(config.env), "algo": algorithms, "model": sources_of(config.models.code or "")}
