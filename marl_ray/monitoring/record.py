"""Everything that a run writes down or shows. Checkpoints are written on a thread, off the training path."""

import json
import re
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from marl_ray.analysis.best_play import SAMPLED
from marl_ray.analysis.interval import mean_interval
from marl_ray.analysis.ladder import RATING, with_rung
from marl_ray.config.plan import Plan
from marl_ray.config.stages import is_last
from marl_ray.config.yaml_text import write_yaml
from marl_ray.data.episodes import Episodes, episode_metrics, scores
from marl_ray.monitoring.display import Display
from marl_ray.monitoring.goal import Goal
from marl_ray.monitoring.meter import Clock, Meter, Updated, bottleneck
from marl_ray.runs.checkpoints import BEST, LATEST, REPLAY, Checkpoint, Snapshot
from marl_ray.runs.folder import ERRORS, RunFolder
from marl_ray.runs.metrics import SET_ASIDE, MetricsLog
from marl_ray.runs.replay_file import Arrays, read_replay, write_replay
from marl_ray.support.errors import RunError

Listener = Callable[[dict[str, Any]], None]

CHECKPOINT_SHARE = 0.02
BOUNDS = ("score_low", "score_high")
STALL_SECONDS = 5.0  # with no update for this long, a line is written all the same


class Record:
    def __init__(
        self,
        plan: Plan,
        folder: RunFolder,
        display: Display,
        resumed: Checkpoint | None,
        on_metrics: Sequence[Listener],
        on_evaluation: Sequence[Listener],
    ) -> None:
        self._plan, self._folder, self._display = plan, folder, display
        self._on_metrics, self._on_evaluation = on_metrics, on_evaluation
        self.say, self.starting, self.waiting = display.say, display.starting, display.waiting
        self.latest = resumed  # the newest checkpoint, whether or not the disk took it
        counters = resumed.counters if resumed else {}
        self.clock = Clock(counters.get("seconds", 0.0))
        self.meter = Meter(plan, self.clock, counters)
        self._log = MetricsLog(folder.path)
        self._best = folder.best_checkpoint()
        self._evaluation: dict[str, float] = {}
        self._evaluated: Checkpoint | None = None  # the latest weights that have been
        play = plan.config.evaluation.play
        self._samples = bool(
            plan.config.self_play or play == "sampled" or (play == "auto" and resumed and resumed.samples)
        )
        self.ladder = resumed.ladder if resumed else {}
        self._writer = ThreadPoolExecutor(1, "checkpoints")
        self._writes: list[Future[float]] = []
        self._replay_write: Future[float] | None = None
        self._saved_at = self._save_cost = self._next_replay = 0.0
        self._line_at = float("-inf")
        self._failing: set[str] = set()
        self._remarked: set[str] = set()
        self.rewind()
        self.meter.stage = plan.stage
        if self.meter.staged:
            self._say_stage()
        if resumed and resumed.evaluation_score is not None:  # a best one, which is now the latest too
            self.checkpoint(resumed.snapshot)
        with self._surviving("metrics"):
            for tag, text in {"settings": write_yaml(plan.saved()), "note": plan.config.note}.items():
                if text:
                    self._log.write_text(tag, text, self.meter.env_steps + 1)

    def rewind(self) -> None:
        """Go back to the latest checkpoint, so that the history only rises."""
        self._catch_up()
        version, env_steps = (self.latest.snapshot.version, self.latest.snapshot.env_steps) if self.latest else (0, 0)
        last: dict[str, Any] = {}
        with self._surviving("metrics"):
            last, removed = self._log.rewind(env_steps)
            if removed:
                self.say(f"moved {removed} metrics line{'s' * (removed > 1)} from after the checkpoint to {SET_ASIDE}.")
        self.clock.before = max(self.clock.before, last.get("seconds", 0.0) - self.clock.elapsed)
        self.meter.rewind(version, env_steps, last, self.latest.snapshot.stage if self.latest else self._plan.stage)
        counters = self.latest.counters if self.latest else {}
        self.meter.counters["episodes"] = int(counters.get("episodes", 0))
        self.meter.counters["learning_updates"] = int(counters.get("learning_updates", version))
        self.meter.progress = self.latest.progress if self.latest else 0.0
        self.goal, self._save_now = Goal(self._plan.config, counters), False

    def _catch_up(self) -> None:
        """Weights that have been evaluated are kept, so the best score and the ratings are of the run's past."""
        evaluated, latest = self._evaluated, self.latest
        if evaluated and latest and evaluated.snapshot.version > latest.snapshot.version:
            snapshot = replace(evaluated.snapshot, replay=latest.snapshot.replay)
            self.latest = replace(evaluated, snapshot=snapshot, ladder=self.ladder)
            self._writes.append(self._writer.submit(self._save, self.latest, LATEST, self._plan.config.checkpoint.keep))

    def replay_due(self) -> bool:
        """It is saved with a checkpoint, but so seldom that a large one takes no greater share of the time."""
        return self._replay_write is None and self.clock.elapsed >= self._next_replay

    def save_replay(self, shards: Sequence[Arrays], fetching_seconds: float) -> None:
        def save() -> float:
            began = time.thread_time()
            write_replay(self._folder.path / REPLAY, shards)
            return fetching_seconds + time.thread_time() - began

        self._replay_write = self._writer.submit(save)

    def saved_replay(self) -> dict[str, np.ndarray]:
        self._reap(wait=True)
        return read_replay(self._folder.path / REPLAY)

    def remark(self, text: str) -> None:
        """Say it once, though each worker may put its own figures in it."""
        if (gist := re.sub(r"-?\d[\d.e+-]*", "", text)) not in self._remarked:
            self._remarked.add(gist)
            self.say(f"note: {text}")

    def _say_stage(self) -> None:
        stage, stages = self.meter.stage, self._plan.config.curriculum
        self.say(
            f"stage {stage.number}{f' of {len(stages)}' if stage.number <= len(stages) and not stage.changes else ''} "
            f"from step {self.meter.env_steps:,}: env_kwargs {json.dumps(stage.env_kwargs)}"
        )

    def updated(self, report: Updated) -> None:
        meter, config, episodes = self.meter, self._plan.config, report.update.episodes
        if report.update.metrics is None and not meter.counters["rejected_updates"]:
            self.say("an update gave NaN or an infinity and was undone. rejected_updates counts these.")
        first = meter.counters["episodes"] + 1
        stage, played_stage = meter.stage, meter.played_stage
        meter.updated(report)
        if meter.stage.number != stage.number:
            self._save_now = True
            self._say_stage()
        if meter.played_stage != played_stage:
            self.goal.forget()
        scored = scores(self._plan.spec, episodes, config.score)
        counts = is_last(config, stage) and report.update.played_stage == stage.number  # an easier stage solves nothing
        if (
            counts
            and not config.self_play
            and self.goal.see(scored, meter.counters["episodes"], report.at, meter.env_steps)
            and self.goal.solved
        ):
            self._save_now, solved = True, self.goal.solved
            self.say(
                f"solved in {solved['episodes']:,} episodes and {solved['seconds']:,.1f} s: the mean score over "
                f"{config.return_window:,} episodes reached {config.target_return:g}."
            )
        if config.log_episodes and len(scored):
            columns = zip(scored.tolist(), episodes.lengths.tolist(), episodes.returns.tolist(), strict=True)
            with self._surviving("episodes"):
                self._log.write_episodes(
                    {"episode": number, "env_steps": meter.env_steps, "score": score, "length": length, "returns": each}
                    for number, (score, length, each) in enumerate(columns, first)
                )

    @property
    def spent(self) -> bool:
        """Whether any of the run's budgets is."""
        config, meter = self._plan.config, self.meter
        budgets = [
            (meter.env_steps, config.steps),
            (self.clock.elapsed, config.seconds),
            (meter.counters["episodes"], config.episodes),
        ]
        return any(limit and used >= limit for used, limit in budgets)

    def progress(self, updated: bool) -> None:
        """Write a line if one is due: each second at first, and every ten in a long run."""
        now = self.clock.elapsed
        since = now - max(self._line_at, 0)
        if (
            (now - self._line_at >= min(max(1.0, now / 120), 10.0))
            if updated
            else since >= max(STALL_SECONDS, min(now / 120, 2 * STALL_SECONDS))
        ):
            self._line_at = now
            self._write_line(self.meter.line())

    def checkpoint_due(self) -> bool:
        self._reap()
        if self._writes or self.latest is None or self.meter.version <= self.latest.snapshot.version:
            return False
        settings, saved = self._plan.config.checkpoint, self.latest.snapshot.env_steps
        if self._save_now or (settings.steps and self.meter.env_steps // settings.steps > saved // settings.steps):
            return True
        return self.clock.elapsed - self._saved_at >= max(settings.seconds, self._save_cost / CHECKPOINT_SHARE)

    def as_checkpoint(self, snapshot: Snapshot, seconds: float) -> Checkpoint:
        counters = {"seconds": seconds, "progress": self.meter.progress, **self.meter.counters, **self.goal.counters()}
        plan, counters = self._plan, counters | self.meter.recent_episodes()
        return Checkpoint(
            snapshot, plan.saved(), plan.spec, plan.algorithm.head, counters, None, self.ladder, self._samples
        )

    def checkpoint(self, snapshot: Snapshot) -> Checkpoint:
        self._mend()
        self.latest = self.as_checkpoint(snapshot, self.clock.total)
        self._saved_at = self.clock.elapsed
        behind = snapshot.stage.number < self.meter.stage.number
        self._save_now &= behind or snapshot.env_steps < self.latest.counters.get("solved_env_steps", 0)
        self._writes.append(self._writer.submit(self._save, self.latest, LATEST, self._plan.config.checkpoint.keep))
        return self.latest

    def evaluated(self, checkpoint: Checkpoint, episodes: Episodes, scheduled: int | None) -> None:
        """`scheduled` is the step that the evaluation stands for. Evaluations may finish out of order."""
        result = episode_metrics(self._plan.spec, episodes, self._plan.config.score)
        result["episodes"] = len(episodes.lengths)
        result |= {"env_steps": checkpoint.snapshot.env_steps, "seconds": checkpoint.counters["seconds"]}
        result |= {"stage": checkpoint.snapshot.stage.number} if self.meter.staged else {}
        result |= {} if scheduled is None else {"scheduled_steps": scheduled}
        if self._plan.config.self_play:
            result["score"] = result[RATING]
            self._rated(checkpoint, result[RATING])
        elif interval := mean_interval(scores(self._plan.spec, episodes, self._plan.config.score)):
            result |= zip(BOUNDS, interval, strict=True)
        checkpoint = replace(checkpoint, samples=checkpoint.self_played or SAMPLED in result)
        if result["env_steps"] >= self._evaluation.get("env_steps", 0):
            self._evaluation, self.meter.rating = result, result.get(RATING)
            self._hand_out(checkpoint.samples)
            self._evaluated = checkpoint
        if self.meter.evaluation:  # a line has room for one
            self._write_line(self.meter.evaluation_line(), show=False)
        self.meter.evaluation = {f"evaluation/{name}": value for name, value in result.items()}
        if self._beats_best(checkpoint.snapshot.stage.number, result["score"]):
            self._mend()
            self._best = replace(checkpoint, evaluation_score=result["score"])
            self._save_now |= bool(self.latest and checkpoint.snapshot.version > self.latest.snapshot.version)
            self._writes.append(self._writer.submit(self._save, self._best, BEST, 1))
        for listener in self._on_evaluation:
            listener(dict(result))

    def _hand_out(self, samples: bool) -> None:
        """The latest checkpoint, and those to come, play in the way of the latest score."""
        self._samples = samples
        if self.latest and self.latest.samples != samples:
            self.latest = replace(self.latest, samples=samples)
            self._writes.append(self._writer.submit(self._save, self.latest, LATEST, self._plan.config.checkpoint.keep))

    def _rated(self, checkpoint: Checkpoint, rating: float) -> None:
        snapshot, counters = checkpoint.snapshot, checkpoint.counters
        self.ladder = with_rung(self.ladder, snapshot.version, snapshot.policy, rating)
        reached = int(counters["episodes"]), counters["seconds"], snapshot.env_steps
        if is_last(self._plan.config, snapshot.stage) and self.goal.see_rating(rating, *reached):
            self.say(f"solved in {snapshot.env_steps:,} steps: the rating reached {self._plan.config.target_return:g}.")

    def _beats_best(self, stage: int, score: float) -> bool:
        """Scores of different stages do not compare, and the later stage wins."""
        best = self._best
        return (
            not best
            or best.evaluation_score is None
            or (stage, score) >= (best.snapshot.stage.number, best.evaluation_score)
        )

    def failure(self, name: str, summary: str, details: str, counter: str) -> None:
        self.meter.counters[counter] += 1
        self.say(f"{name} {summary}. Replacing it{f'; details are in {ERRORS}' * bool(details)}.")
        self.log_error(f"{name} {summary}\n{details}")

    def log_error(self, text: str) -> None:
        with self._surviving(ERRORS):
            self._folder.log_error(text)

    def settle(self) -> None:
        """Make the latest checkpoint the run's last word: on the disk, and with the counts that it holds."""
        self._catch_up()
        self._reap(wait=True)
        if self.latest is None:
            return
        snapshot = self.latest.snapshot
        if "a checkpoint" in self._failing:
            self.checkpoint(snapshot)
        if snapshot.env_steps < self.meter.env_steps:
            self.rewind()
        self.meter.version, self.meter.env_steps = snapshot.version, snapshot.env_steps

    def finish(self, status: str) -> dict[str, Any]:
        """Write the last line and the summary."""
        line = self.meter.line(final=True)
        self._write_line(line)
        self._reap(wait=True)
        self._writer.shutdown()
        limit, advice = bottleneck(line, self._plan)
        summary = {
            "status": status,
            **{
                name: line.get(name) for name in ("env_steps", "seconds", "steps_per_second", "episode_return", "score")
            },
            "evaluation_return": self._evaluation.get("episode_return"),
            "evaluation_score": self._evaluation.get("score"),
            "evaluation_episodes": self._evaluation.get("episodes"),
            "evaluation_interval": [self._evaluation[it] for it in BOUNDS if it in self._evaluation] or None,
            "evaluation_play": "sampled" if self._samples else "greedy",
            "evaluation_env_steps": self._evaluation.get("env_steps"),
            "best_evaluation_score": self._best and self._best.evaluation_score,
            "best_evaluation_env_steps": self._best and self._best.snapshot.env_steps,
            **{name: it for name, it in self._evaluation.items() if name.startswith((RATING, "versus_"))},
            "solved": self.goal.solved,
            **(self._stages() if self.meter.staged else {}),
            **{name: line[name] for name in ("updates", "workers", *self.meter.counters)},
            "bottleneck": limit,
            "advice": advice,
            **({"profile": self.meter.profile()} if self._plan.config.profile else {}),
            "note": self._plan.config.note,
            "run_dir": self._folder.location,
        }
        with self._surviving("the summary"):
            self._folder.write_summary(summary)
        if status != "failed" and (unsaved := self._failing & {"a checkpoint", "the summary"}):
            raise RunError(f"the run ended, but {min(unsaved)} could not be written to {self._folder.location}.")
        return summary

    def _stages(self) -> dict[str, Any]:
        stage = self.latest.snapshot.stage if self.latest else self.meter.stage
        return {
            "stage": stage.number,
            "stage_env_kwargs": stage.env_kwargs,
            "stages_left": max(0, len(self._plan.config.curriculum) - 1 - stage.position),
        }

    def _save(self, checkpoint: Checkpoint, kind: str, keep: int) -> float:
        began = time.thread_time()
        self._folder.save(checkpoint, kind, keep)
        return time.thread_time() - began

    def _reap(self, wait: bool = False) -> None:
        while self._writes and (wait or self._writes[0].done()):
            with self._surviving("a checkpoint"):
                self._save_cost = self._writes.pop(0).result()
        if (write := self._replay_write) and (wait or write.done()):
            self._replay_write = None
            with self._surviving("the replay"):
                self._next_replay = self.clock.elapsed + write.result() / CHECKPOINT_SHARE

    def _mend(self) -> None:
        """Put back what a run needs to go on, if its folder has been deleted."""
        with self._surviving("the run's folder"):
            if said := self._folder.mend():
                self.say(said)
                self._log = MetricsLog(self._folder.path)
                kept = [(self.latest, LATEST, self._plan.config.checkpoint.keep), (self._best, BEST, 1)]
                self._writes += [self._writer.submit(self._save, it, kind, keep) for it, kind, keep in kept if it]

    def _could_not_write(self, what: str, why: object) -> None:
        if what not in self._failing:
            self.say(f"could not write {what}: {why}. Training goes on, and will try again.")
        self._failing.add(what)

    def _write_line(self, line: dict[str, Any], show: bool = True) -> None:
        self._mend()
        with self._surviving("metrics"):
            self._log.write(line)
        if show:
            self._display.update(line, self.clock.elapsed, self._evaluation)
        for listener in self._on_metrics:
            listener(dict(line))

    @contextmanager
    def _surviving(self, what: str) -> Iterator[None]:
        """A full disk or an outage is reported once, and training goes on."""
        try:
            yield
        except OSError as error:
            self._could_not_write(what, error.strerror or error)
        else:
            self._failing.discard(what)
