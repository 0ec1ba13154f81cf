"""Turns what workers and the learner report into metrics lines."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from statistics import fmean

from marl_ray.data.checkpoint import Checkpoint, Snapshot
from marl_ray.data.episodes import episode_metrics, join_episodes
from marl_ray.data.trajectory import rows
from marl_ray.launch.plan import Plan
from marl_ray.monitoring.bottleneck import SHARES
from marl_ray.rollout.messages import Place
from marl_ray.rollout.scoring import Metrics
from marl_ray.runtime.roles.learner_messages import Collected, Updated


class Clock:
    """Training time. It starts when the learner and the workers are ready."""

    def __init__(self, before: float) -> None:
        self.before = before  # in earlier invocations
        self._started: float | None = None
        self._stopped: float | None = None

    def start(self) -> None:
        self._started = self._started or time.monotonic()

    def stop(self) -> None:
        self._stopped = self._stopped or time.monotonic()

    @property
    def elapsed(self) -> float:
        """In this invocation."""
        return (self._stopped or time.monotonic()) - self._started if self._started else 0.0

    @property
    def total(self) -> float:
        return self.before + self.elapsed


class Meter:
    def __init__(self, plan: Plan, clock: Clock, counters: Mapping[str, float]) -> None:
        self._spec, self._window, self._clock = plan.spec, plan.config.return_window, clock
        self._score, self._saved_counters = plan.config.score, counters
        names = (
            "episodes",
            "learning_updates",
            "worker_restarts",
            "learner_restarts",
            "rejected_updates",
            "unused_steps",
        )
        self.counters = {name: int(counters.get(name, 0)) for name in names}
        self._sections: dict[str, defaultdict[str, float]] = {
            role: defaultdict(float) for role in ("worker", "learner")
        }
        self.workers = self.queue_depth = 0
        self._rate = 0.0
        self._spent: dict[str, float] = defaultdict(float)  # busy seconds, and those there were, since the last line
        self._spent_in_all: dict[str, float] = defaultdict(float)
        self._delivered: Counter[int] = Counter()  # steps by slot
        self._values: dict[str, list[float]] = defaultdict(list)
        self._once: dict[str, float] = {}
        self.evaluation: dict[str, float] = {}  # for the next line
        self._shares = dict.fromkeys(SHARES, 0.0)
        self._line_at = 0.0
        self._of_training, self._first_stage = plan.scoring.of_training, plan.stage
        self.scored: dict[str, float] = {}  # by evaluation, where training episodes have no score
        self._has_curriculum = bool(plan.config.curriculum)
        self.rewind(None, {})

    def count(self, names: Iterable[str]) -> None:
        """Keep these counters as well."""
        for name in names:
            self.counters.setdefault(name, int(self._saved_counters.get(name, 0)))

    def rewind(self, checkpoint: Checkpoint | None, last_line: Metrics) -> None:
        """Go on from a checkpoint. Until new episodes end, the returns are those of the last line."""
        snapshot = checkpoint.snapshot if checkpoint else Snapshot({}, {}, 0, 0, stage=self._first_stage)
        counters, env_steps, stage = checkpoint.counters if checkpoint else {}, snapshot.env_steps, snapshot.stage
        self.version, self.env_steps, self.stage = snapshot.version, env_steps, stage
        self.counters["episodes"] = int(counters.get("episodes", 0))
        self.counters["learning_updates"] = int(counters.get("learning_updates", snapshot.version))
        self.progress = counters.get("progress", 0.0)  # where the learner's schedules stand
        self.played_stage = int(last_line.get("stage", stage.number))  # that of the recent episodes
        self._recent = join_episodes(self._spec, [])
        self._collected, self._underway, self._running = env_steps, dict[int, int](), dict[int, float]()
        carried = ("score", "rating", "episode_return", "episode_length", "policy_lag")
        self._standing = {name: last_line[name] for name in carried if name in last_line}
        self._rated = self._updated = (env_steps, self._clock.total)

    @property
    def staged(self) -> bool:
        return self._has_curriculum or self.stage.number > 1

    @property
    def collected_steps(self) -> int:
        """With those that no update has had yet."""
        return self._collected + sum(self._underway.values())

    def underway(self, place: Place, env_steps: int, running_score: float | None) -> None:
        self._underway[place[1]] = env_steps
        if running_score is not None:
            self._running[place[1]] = running_score

    def collected(self, report: Collected) -> None:
        self.underway(report.place, 0, report.running_score)
        self._collected += 0 if report.dropped else report.env_steps
        self._delivered[report.place[1]] += report.env_steps
        self._spent["worker_busy"] += report.collect_seconds
        self._spent["worker_transfer"] += report.transfer_seconds
        self.counters["unused_steps"] += report.env_steps if report.dropped else 0
        if report.dropped in self.counters:
            self.counters[report.dropped] += 1
        self._add_sections("worker", report.sections | {"transfer": report.transfer_seconds})

    def updated(self, report: Updated) -> None:
        update = report.update
        self.version, self.env_steps = update.version, update.env_steps
        self._updated = (update.env_steps, report.at)
        self._spent["learner_busy"] += report.seconds
        self.counters["episodes"] += len(update.episodes.lengths)
        self.counters["learning_updates"] += update.learned
        self.progress = update.progress
        self.counters["rejected_updates"] += update.metrics is None
        self._add_sections("learner", report.sections)
        for name, value in ((update.metrics or {}) | {"policy_lag": fmean(update.lags)}).items():
            self._values[name].append(value)
        self._once["policy_lag_max"] = max(self._once.get("policy_lag_max", 0), *update.lags)
        self.stage = update.stage
        if count := len(update.episodes.lengths):
            if update.played_stage > self.played_stage:
                self.played_stage, self._recent = update.played_stage, join_episodes(self._spec, [])
            recent = join_episodes(self._spec, [self._recent, update.episodes])
            self._recent = rows(recent, slice(-max(self._window, count), None))

    def profile(self) -> dict[str, dict[str, float]]:
        """Each role's share of its time in each section, as of the last line."""
        spent, shares = self._spent_in_all, {}
        busy = {"worker": spent["worker_busy"] + spent["worker_transfer"], "learner": spent["learner_busy"]}
        for role, sections in self._sections.items():
            # Forward passes are not timed apart. They are the rest, where the backward passes are.
            rest = "forward" if "backward" in sections and "forward" not in sections else "other"
            total = max(spent[role], busy[role], 1e-9)
            seconds = {**sections, rest: busy[role] - sum(sections.values()), "waiting": total - busy[role]}
            shares[role] = {name: round(it / total, 4) for name, it in seconds.items()}
        return shares

    def _add_sections(self, role: str, sections: Mapping[str, float]) -> None:
        for name, seconds in sections.items():
            self._sections[role][name] += seconds

    def recent_episodes(self) -> dict[str, float]:
        """Their mean score and length, as a checkpoint's counters, once any has ended."""
        known = self._standing | episode_metrics(self._spec, self._recent, self._score)
        names = {"training_score": "score", "episode_length": "episode_length"}
        return {counter: known[name] for counter, name in names.items() if name in known}

    def evaluation_line(self) -> dict[str, float]:
        """Where the run stands, with the evaluation that waits for a line. The means go on to the next whole line."""
        played = episode_metrics(self._spec, self._recent, self._score)
        running = {"running_score": fmean(self._running.values())} if self._running else {}
        played = self._of_training(played) | self.scored
        self._standing |= played
        evaluation, self.evaluation = self.evaluation, {}
        return {
            "env_steps": self.env_steps,
            "seconds": round(self._clock.total, 3),
            "steps_per_second": self._rate,
            "workers": self.workers,
            "updates": self.version,
            "collected_steps": self.collected_steps,
            **({"stage": self.played_stage} if self.staged else {}),
            **({} if "score" in self._standing else running),
            **self._standing,
            **evaluation,
            **self.counters,
            "queue_depth": self.queue_depth,
            **self._shares,
        }

    def line(self, final: bool = False) -> dict[str, float]:
        """Means since the last line. In the final one, the rate and the busy shares are over the whole run."""
        now = self._clock.elapsed
        span, self._line_at = max(now - self._line_at, 1e-9), now
        if self._updated[1] > self._rated[1]:  # from update to update, or the rate would jump by whole batches
            self._rate = (self._updated[0] - self._rated[0]) / (self._updated[1] - self._rated[1])
            self._rated = self._updated
        self._spent |= {"learner": span, "worker": span * max(self.workers, 1)}
        for name, seconds in self._spent.items():
            self._spent_in_all[name] += seconds
        spent = self._spent_in_all if final else self._spent
        means = {name: fmean(values) for name, values in self._values.items()}
        self._standing |= {name: means[name] for name in ["policy_lag"] if name in means}
        self._shares = {name: min(1.0, spent[name] / spent[name.partition("_")[0]]) for name in SHARES}
        rates = {f"worker_rate/{slot}": round(steps / span, 1) for slot, steps in sorted(self._delivered.items())}
        line = self.evaluation_line() | means | self._once | rates
        if final:
            line["steps_per_second"] = self.env_steps / max(self._clock.total, 1e-9)
        self._delivered = Counter(dict.fromkeys(self._delivered, 0))
        for since_last_line in (self._spent, self._values, self._once):
            since_last_line.clear()
        return line


def why_nothing_was_learned(plan: Plan, meter: Meter, updated: bool) -> str:
    if not updated:
        steps, rows = (
            meter.collected_steps - meter.env_steps,
            plan.buffer.envs * plan.buffer.learners * plan.buffer.shape.length,
        )
        done = f"only {steps:,} of a batch's {rows:,} steps had been collected" if steps else "no env had taken a step"
        return f"when the budget ran out, {done}. Train longer, add workers, or lower batch.envs."
    if meter.counters["rejected_updates"]:
        return "every update gave NaN or an infinity. Lower the learning rates, or scale down the rewards."
    return (
        "the budget ran out before the first gradient step, while the replay was still filling. Train longer, or lower "
        "algorithm.replay_warmup or algorithm.sample_size."
    )
