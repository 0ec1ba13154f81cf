"""One trial, as the function that Tune runs. Its run folder, and not Tune, is what it resumes from."""

import tempfile
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import ray
from ray import tune

from marl_ray.config.layers import nested, overlay
from marl_ray.config.schema import Config
from marl_ray.data.episodes import COST, excess
from marl_ray.launch.memo import keep_findings
from marl_ray.runs.checkpoints import LATEST, newest_first, read_checkpoint, write_checkpoint
from marl_ray.runs.folder import RunFolder, find_checkpoint
from marl_ray.runs.locations import within
from marl_ray.runtime.shipping import UserCode
from marl_ray.runtime.signals import release_sigterm
from marl_ray.runtime.trainer import Trainer
from marl_ray.support.errors import InputError, RunError
from marl_ray.support.values import Section, Values
from marl_ray.sweeps.folder import DONE
from marl_ray.sweeps.halting import Halt

SWING = 0.05
ROUNDS, OWNER = 8, "owner"
Watcher = Callable[[float, float], bool]  # from the share of the budget that is spent and the score, to whether to stop


def run_trial(
    chosen: Section,
    root: str,
    configs: Mapping[str, Values],
    code: UserCode,
    evolving: bool,
    halt: Halt,
) -> None:
    release_sigterm()
    keep_findings()
    code.install(ray.get_runtime_context().get_node_id())
    name = tune.get_context().get_trial_name()  # a population's members copy each other's `chosen`, name and all
    location, values = within(root, name), configs[name]
    for path, value in chosen["trial"]["settings"].items():
        values = overlay(values, nested(path, value))
    try:
        result = _in_rounds(name, location, values, halt) if evolving else _at_once(location, values, halt)
    except (InputError, RunError) as error:
        result = {"error": str(error)}
    if result:
        tune.report(result)


def _at_once(location: str, values: Section, halt: Halt) -> Values:
    """Returns nothing if Tune has stopped it."""
    stopped = list[bool]()

    def report(done: float, score: float) -> bool:
        try:
            tune.report({"score": score, "percent": 100 * done if done < 0.95 else 0})
        except SystemExit:  # how Tune ends a trial
            stopped.append(True)
        return bool(stopped)

    ended = _train(location, values, report, halt)
    return {} if stopped else {"ended": ended}


def _in_rounds(name: str, location: str, values: Section, halt: Halt) -> Values:
    """After each round, Tune may start it again with another member's checkpoint and settings like that one's."""
    news = _adopt(name, location)
    while True:
        rounds, reached = int(_progress(location) * ROUNDS), Values()

        def round_over(done: float, score: float, rounds: int = rounds, reached: Values = reached) -> bool:
            if rounds < int(done * ROUNDS) < ROUNDS:
                reached.update(score=score, round=int(done * ROUNDS))
            return bool(reached)

        if (ended := _train(location, values, round_over, halt)) or not reached or halt.asked:
            return news | {"ended": ended}
        with tempfile.TemporaryDirectory(prefix="marl_ray-") as scratch:
            write_checkpoint(Path(scratch), find_checkpoint(location), LATEST, keep=1)
            Path(scratch, OWNER).write_text(name, encoding="utf-8")
            tune.report(news | reached, checkpoint=tune.Checkpoint.from_directory(scratch))
        news = {}


def _adopt(name: str, location: str) -> Values:
    """If Tune has handed it another member's checkpoint, make that its latest. Returns what to report of that."""
    if (handed := tune.get_checkpoint()) is None:
        return {}
    with handed.as_directory() as scratch:
        if (owner := Path(scratch, OWNER).read_text(encoding="utf-8")) == name:
            return {}
        checkpoint = read_checkpoint(newest_first(Path(scratch), LATEST)[0])
    with RunFolder(location, resume=True) as folder:
        folder.claim()
        folder.save(checkpoint, LATEST, keep=1)
    return {"copied": owner, "copied_at": checkpoint.snapshot.env_steps}


def _progress(location: str) -> float:
    with suppress(InputError):  # it has not begun
        return find_checkpoint(location).progress
    return 0.0


def _merit(config: Config, line: Section) -> float:
    """A trial that is clearly over a limit ranks below all that are not. Training's costs swing about their limits."""
    known = {name: limit for name, limit in config.constraints.items() if COST + name in line}
    return -1e30 * over if (over := excess(known, line)) > SWING else line["score"]


def _train(location: str, values: Section, watch: Watcher, halt: Halt) -> bool:
    """Run or resume. Returns whether the run has ended."""
    if halt.asked:
        return False
    seconds, spent, stopping = values.get("seconds"), 0.0, list[bool]()
    with suppress(InputError):
        spent = find_checkpoint(location).counters["seconds"]
    left = {"seconds": max(seconds - spent, 0.001)} if seconds else {}  # a resumed trial trains as long as the rest

    def see(line: Section) -> None:
        if "score" in line and not (stopping or halt.asked) and watch(trainer.progress, _merit(trainer.config, line)):
            stopping.append(True)
            trainer.stop()

    trainer = Trainer(Config.parse({**values, **left, "run_dir": location, "resume": True}), True, see)
    with halt.heeded_by(trainer.stop):
        ended = trainer.run()["status"] in DONE
        if seconds and spent:
            with RunFolder(location, resume=True) as folder:
                folder.amend((folder.claim() or {}) | {"seconds": seconds})
    return ended
