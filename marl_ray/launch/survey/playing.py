"""Plays at random, and keeps what the survey needs of it. It imports no torch."""

import math
import time
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from marl_ray.config.schema import Config
from marl_ray.data.seeds import seed_globals
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive
from marl_ray.data.trajectory import VECTOR, GroupStep, leaves, map_arrays
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.scales import ImageWatch
from marl_ray.rollout.runner import random_runner
from marl_ray.support.stopwatch import unhindered_seconds

MOST_STEPS, FEWEST_STEPS, BUDGET_SHARE = 8192, 256, 1 / 16
MOST_AGENT_STEPS, MOST_NUMBERS = 65_536, 128  # the second is of one agent's observation
MOST_SECONDS, TIME_SHARE = 10.0, 1 / 4
MOST_ENVS, USUAL_EPISODE = 32, 256


class Play(NamedTuple):
    """Arrays over rows [T, B, ...]. As in a trajectory, a row's reward came with its observation."""

    observations: tuple[np.ndarray, ...]  # each group's [T, B, N, at most MOST_NUMBERS]
    actions: tuple[np.ndarray, ...]  # each group's [T, B, N, action_size], as `RandomPlayer` encodes them
    rewards: np.ndarray  # [T, B, agents]
    status: np.ndarray  # [T, B, agents]
    episode_status: np.ndarray
    age: np.ndarray

    @property
    def episode(self) -> np.ndarray:
        """[T, B] each row's episode, numbered from 0."""
        return (self.age.T == 0).cumsum().reshape(self.age.T.shape).T - 1


class Played(NamedTuple):
    play: Play
    doubles: bool
    image_bounds: dict[str, tuple[float, float]]
    step_seconds: float  # less any wait for a core


def survey_steps(config: Config, spec: Spec) -> int:
    """0 if the budget is too small to spare enough. Images are looked at all the same."""
    most = min(MOST_STEPS, max(FEWEST_STEPS, MOST_AGENT_STEPS // len(spec.agents)))
    steps = int(min(most, BUDGET_SHARE * (config.steps or math.inf)))
    return steps if steps >= FEWEST_STEPS or spec.has_images else 0


def play_at_random(config: Config, spec: Spec, recipe: EnvRecipe) -> Played:
    """With the same seeds for every run, so that all seeds of a sweep get the same settings."""
    steps = survey_steps(config, spec)
    spec = replace(spec, doubles=not spec.native)
    envs = min(MOST_ENVS, max(1, steps // ((spec.horizon or USUAL_EPISODE) + 1))) if spec.native else 1
    seconds = math.inf if config.max_lag == 0 else min(MOST_SECONDS, TIME_SHARE * (config.seconds or math.inf))
    images, extremes, rows = ImageWatch(spec), _Extremes(), list[Play]()
    seed_globals(0)
    with closing(random_runner(recipe, spec, envs, 0)) as runner:
        runner.reset(range(envs))
        deadline, timings = math.inf, list[float]()
        while len(rows) * envs <= steps and time.monotonic() < deadline:
            row, choices = runner.row, runner.act()
            images.see(row)
            extremes.see([it.observations[VECTOR][alive(it.status)] for it in row.groups], row.state, alive(row.status))
            rewards, status = (np.concatenate(it, 1) for it in zip(*(it[2:4] for it in row.groups), strict=True))
            shown, actions = tuple(map(_summary, row.groups)), tuple(it.actions for it in choices)
            rows.append(Play(shown, actions, rewards, status, row.status, runner.stepper.ages))
            began = unhindered_seconds()
            runner.step(choices)
            timings.append(unhindered_seconds() - began)
            deadline = min(deadline, time.monotonic() + seconds)  # from the first step on, which may compile
    play = map_arrays(lambda *arrays: np.stack(arrays), *rows)
    return Played(play, extremes.too_fine, images.better_bounds(), float(np.median(timings)))


def _summary(step: GroupStep) -> np.ndarray:
    """[B, N, at most MOST_NUMBERS]. In a long observation, numbers are summed in turn into that many."""
    flat = np.concatenate([it.reshape(*step.status.shape, -1) for it in step.observations.values()], -1, dtype=float)
    if flat.shape[-1] <= MOST_NUMBERS:
        return flat
    padded = np.pad(flat, ((0, 0), (0, 0), (0, -flat.shape[-1] % MOST_NUMBERS)))
    return padded.reshape(*step.status.shape, -1, MOST_NUMBERS).sum(-2)


class _Extremes:
    """The least and the most of each observed number."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[np.ndarray, np.ndarray]] = {}

    def see(self, observations: list[np.ndarray], state: np.ndarray | None, running: np.ndarray) -> None:
        for index, rows in enumerate([*observations, *(it[running] for it in leaves(state))]):
            least, most = self._seen.get(index, (np.inf, -np.inf))
            self._seen[index] = (
                np.minimum(least, rows.min(0, initial=np.inf)),
                np.maximum(most, rows.max(0, initial=-np.inf)),
            )

    @property
    def too_fine(self) -> bool:
        """Whether any changes, but by so little of its size that float32 would blur that."""
        for least, most in self._seen.values():
            fine = (most - least > 1e-12 * abs(most)) & (most - least < 1e-3 * abs(most))
            if any((it[fine] != it[fine].astype(np.float32)).any() for it in (least, most)):
                return True
        return False
