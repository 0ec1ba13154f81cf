"""A config with every default worked out for one env. Workers read it, so it imports torch only to make networks."""

import math
from dataclasses import dataclass
from itertools import count
from typing import TYPE_CHECKING, Any

import numpy as np

from marl_ray.algorithms.registry import ALGORITHMS, FeedName, find_algorithm
from marl_ray.config.layers import merge
from marl_ray.config.schema import Config
from marl_ray.config.self_play import RUNGS
from marl_ray.data.image_coding import Codings
from marl_ray.data.spec import Spec
from marl_ray.data.stage import FIRST, Stage
from marl_ray.data.trajectory import Layout, Trajectory, blank_trajectory
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import pack_names
from marl_ray.envs.numbering import Owner
from marl_ray.envs.sides import find_sides
from marl_ray.nets.numpy_actor import Blueprint
from marl_ray.support.errors import InputError
from marl_ray.support.settings import Settings
from marl_ray.support.user_code import Parcel, portable

if TYPE_CHECKING:
    from marl_ray.algorithms.base import Algorithm
    from marl_ray.nets.policy import Policy

EVALUATIONS, EVALUATION_SECONDS, MOST_EVALUATORS = 20, 10.0, 8
FEWEST_EVALUATED = 2  # episodes, which give an interval


@dataclass(frozen=True)
class ReplayPlan:
    """Of one learner's shard."""

    slots: int  # each holds one env's share of one batch
    rows: int
    bytes: int
    warmup: int
    sample_length: int
    burn_in: int
    sample_size: int
    codings: Codings
    frames: tuple[dict[str, int], ...]  # how many there is room for, of each group's stacked images
    # The rest are as in ReplaySettings.
    replay_share: float
    replay_ratio: float
    n_step: int | None
    priority_exponent: float
    importance_exponent: float
    save_replay: bool | None


@dataclass(frozen=True)
class Scale:
    """What the recipe made of the requested workers."""

    said: str = ""  # the recipe, in a line
    most_workers: int | None = None  # more would have nothing to do, or only wait for the learner
    why_no_more: str = ""
    learner_limits: bool = False  # whether the learner is expected to be the slower side
    relief: str = ""  # what would help if it is
    relief_on_gpu: str = ""


@dataclass(frozen=True)
class Plan:
    """It travels to every actor, so it holds names, and never a user's classes."""

    config: Config
    spec: Spec
    batch_envs: int
    batch_length: int
    feed: FeedName
    layouts: tuple[Layout, ...] = ()
    blueprints: tuple[Blueprint, ...] = ()  # empty if workers must act through torch
    replay: ReplayPlan | None = None
    scale: Scale = Scale()
    default_budget: bool = False
    episode_steps: float | None = None  # as far as is known at the start
    findings: tuple[str, ...] = ()  # what was chosen because of what random play showed
    stage: Stage = FIRST  # at the start of this invocation
    worker_slots: int = 1
    gpu: bool = False  # whether the learner gets one
    opponents: tuple[Any, ...] = ()  # an `Entrant` for each of self_play.opponents

    @property
    def algorithm(self) -> "type[Algorithm]":
        return find_algorithm(self.config.algo)

    @property
    def settings(self) -> Settings:
        """The algorithm's."""
        return self.algorithm.settings_type.parse(self.config.algorithm, "algorithm.")

    def make_algorithm(self) -> "Algorithm":
        return self.algorithm(self.spec, self.config.model, self.config.memory, self.settings)

    def make_policy(self) -> "Policy":
        import torch

        with torch.random.fork_rng(devices=[]):  # initialising weights must not disturb the caller's random numbers
            return self.algorithm.make_policy(self.spec, self.config.model, self.config.memory).eval()

    def worker_owner(self, slot: int) -> Owner:
        """Workers count from 1, as in RLlib. The first evaluator is 0, and the others and the driver come last."""
        return Owner(1 + slot, self.worker_slots + MOST_EVALUATORS + 1)

    def evaluator_owner(self, index: int) -> Owner:
        return self.worker_owner(self.worker_slots + index - 1 if index else -1)

    @property
    def driver_owner(self) -> Owner:
        return self.evaluator_owner(MOST_EVALUATORS)

    @property
    def learner_envs(self) -> int:
        """Each learner's share of a batch."""
        return -(-self.batch_envs // self.config.learners)

    @property
    def has_workers(self) -> bool:
        return self.config.rollouts != "learner"

    @property
    def burn_in(self) -> int:
        return self.replay.burn_in if self.replay else 0

    @property
    def episodic(self) -> bool:
        return self.config.algorithm.get("episodic") is True

    @property
    def keeps_turns(self) -> bool:
        """Whether a row at a time limit says whose turn it was, which only a built-in algorithm can read."""
        return self.spec.turn_based and self.config.algo in ALGORITHMS

    @property
    def average(self) -> int:
        """Where workers send gradients, how many make one update."""
        average: Any = self.config.algorithm.get("average", 1)
        return int(average)

    @property
    def evaluation_steps(self) -> int | None:
        """Between the evaluations that are scheduled by steps, if there are any."""
        evaluation, budget = self.config.evaluation, self.config.steps
        if not evaluation.episodes:
            return None
        if evaluation.steps or evaluation.seconds or not budget:
            return evaluation.steps
        return max(1, budget // EVALUATIONS)

    @property
    def matches(self) -> int:
        """The most in an evaluation. A rating is of each side, against random play and each other opponent."""
        return 2 * (1 + RUNGS + len(self.opponents)) if self.config.self_play else 1

    @property
    def evaluation_seconds(self) -> float | None:
        """Between the evaluations that the clock calls for, if there are any."""
        return self.config.evaluation.seconds or (None if self.evaluation_steps else EVALUATION_SECONDS)

    def max_lag(self, workers: int) -> int:
        if self.config.max_lag is not None:
            return self.config.max_lag
        return max(math.ceil(2 * workers / self.average), self.config.sync_interval - 1)

    def part_envs(self, workers: int) -> int:
        """A gradient is of a whole batch. Other batches are cut into the widest equal parts, one for each worker.

        `workers` are those of one learner.
        """
        if self.feed == "gradients":
            return self.batch_envs
        return _part_envs(self.learner_envs, workers)

    def blank_trajectory(self, envs: int) -> Trajectory:
        blank = blank_trajectory(
            self.spec, self.batch_length, envs, self.layouts, 2 if self.burn_in else 1, self.episodic
        )
        seats = (self.batch_length + 1, envs, len(self.spec.agents))
        return blank._replace(own=np.ones(seats, bool)) if self.config.self_play else blank

    def check_fits(self, available: float, where: str) -> None:
        """Refuse a learner that needs more than the `available` bytes."""
        if (replay := self.replay) and replay.bytes > available:
            most = available * replay.rows // replay.bytes * self.config.learners
            raise InputError(
                f"a replay of {replay.rows:,} steps needs {replay.bytes / 2**30:,.2f} GiB, but {where} has "
                f"{available / 2**30:,.2f} GiB. Lower algorithm.replay_size below {most:,.0f}."
            )

    def describe(self, workers: int) -> list[tuple[str, str]]:
        """Start-up lines about what an update learns from."""
        each = " for each gradient" if self.feed == "gradients" else ""
        learners, most = self.config.learners, self.max_lag(workers)
        lag = f", from weights at most {most} update{'s' * (most != 1)} old (max_lag)" * self.has_workers
        lines = [("batch", f"{self.learner_envs * learners} envs x {self.batch_length} steps{each}{lag}")]
        if learners > 1:
            lines.append(("learners", f"{learners}, each with {self.learner_envs} of those envs"))
        if replay := self.replay:
            size = f"{replay.rows * learners:,} steps in {replay.bytes * learners / 2**20:,.0f} MiB"
            codings = [it for group in replay.codings for it in group.values()]
            size += ", images as bytes" * any(it.grid for it in codings)
            size += ", each frame of a stack once" * any(it.depth > 1 for it in codings)
            size += f", of which it keeps the latest {replay.replay_share:.0%} of the budget" * (
                replay.replay_share < 1
            )
            lines.append(("replay", f"{size}, each step sampled {replay.replay_ratio:g} times"))
        if self_play := self.config.self_play:
            sides = " against ".join(side.name for side in find_sides(self.spec))
            pool = ", ".join([f"up to {self_play.pool_size} snapshots", *map(portable, self_play.opponents)])
            lines.append(("self-play", f"{sides}; {self_play.pool_share:.0%} of episodes against a pool of {pool}"))
            lines.append(("score", "a rating: random play is 0, and a lead of 400 means odds of 10 to 1"))
        lines += [("evaluation", self._evaluation_cost())] * bool(self.config.evaluation.episodes)
        return [*lines, ("recipe", self.scale.said), *(("found", it) for it in self.findings)]

    def _evaluation_cost(self) -> str:
        settings, budget, length = self.config.evaluation, self.config.steps, self.episode_steps
        episodes, every = (settings.episodes or 0) * self.matches, self.evaluation_steps
        each = f"{episodes:,} episodes" + (f" of about {length:,.0f} steps" if length else "")
        if not settings.share:
            when = f"every {every:,} steps" if every else f"every {self.evaluation_seconds:g} s"
            total = (
                f": {-(-budget // every) * episodes * length:,.0f} steps in all" if budget and every and length else ""
            )
            return f"{each}, {when} and at the end{total}"
        if not budget:
            return f"up to {each} at a time, within {settings.share:.1%} of training's steps"
        steps = settings.share * budget
        if length and steps < FEWEST_EVALUATED * length:
            return f"only the final weights, for {FEWEST_EVALUATED} episodes of about {length:,.0f} steps"
        room = f", which is about {steps / length:,.0f} episodes" if length else ""
        return f"at most {steps:,.0f} steps in all ({settings.share:.1%} of training's){room}"

    def parcel(self) -> Parcel:
        """What other processes need of this one's script."""
        return pack_names(self.config.env, self.config.other_code)

    def saved(self) -> dict[str, Any]:
        """The settings that rerun this run."""
        config = self.config.with_code(portable)
        return config.model_dump(mode="json", exclude={"run_dir", "name", "resume", "address"})


def _part_envs(envs: int, workers: int) -> int:
    return next(width for width in range(max(1, envs // workers), 0, -1) if envs % width == 0)


def divisible(envs: int, workers: int, learners: int) -> int:
    """A batch's envs, or a few more if equal parts would leave a worker with under half of its share."""
    own, workers = -(-envs // learners), -(-workers // learners)
    enough = next(it for it in count(own) if 2 * _part_envs(it, workers) >= it // workers)
    return envs if enough == own else enough * learners


def env_recipe(config: Config, stage: Stage | None = None, owner: Owner | None = None) -> EnvRecipe:
    """By default, of the curriculum's last stage, which is the task."""
    over = stage.env_kwargs if stage else config.curriculum[-1].env_kwargs if config.curriculum else {}
    return EnvRecipe(
        config.env,
        merge(config.env_kwargs, over),
        config.wrappers,
        config.max_episode_steps,
        config.groups,
        split_tuples=config.split_tuples,
        max_agents=config.max_agents,
        max_entities=config.model.max_entities,
        isolated=config.isolate_envs,
        heavy=config.copy_cost == "heavy",
        as_deployed=bool(config.model.hear_ended),
        owner=owner or Owner(),
    )
