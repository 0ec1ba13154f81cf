"""Short runs of random play before training: how long a step takes, and what the env's images are like."""

import time
from contextlib import closing
from statistics import median

import numpy as np

from marl_ray.config.model import ModelSettings
from marl_ray.data.image_coding import Codings, find_coding
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import map_arrays
from marl_ray.envs.loading import EnvRecipe
from marl_ray.rollout.runner import random_runner
from marl_ray.support.stopwatch import unhindered_seconds

SECONDS, MOST_ROWS = 0.5, 200
LOOKED_STEPS, LOOKING_SECONDS = 20_000, 30.0
BATCHED_ENVS, WATCHED_ROWS = 64, 48


def time_step(recipe: EnvRecipe, spec: Spec) -> float:
    """Time spent waiting for a core is left out, so that a busy machine gets the recipe of an idle one."""
    envs, rows = BATCHED_ENVS if spec.native else 1, list[float]()
    with closing(random_runner(recipe, spec, envs, 0)) as runner:
        runner.reset(range(envs))
        runner.step(runner.act())  # the first may compile
        deadline = time.monotonic() + SECONDS
        while not rows or (len(rows) < MOST_ROWS and time.monotonic() < deadline):
            began = unhindered_seconds()
            runner.step(runner.act())
            rows.append((unhindered_seconds() - began) / envs)
    return median(rows)


def reported_names(recipe: EnvRecipe, spec: Spec) -> list[str]:
    """Of the numbers in the env's infos. A cost may come only when something goes wrong, so it looks for a while."""
    found, deadline = set[str](), time.monotonic() + LOOKING_SECONDS
    with closing(random_runner(recipe, spec, 1, 0)) as runner:
        runner.reset([0])
        for _ in range(LOOKED_STEPS):
            runner.step(runner.act())
            found |= runner.stepper.env.metrics().keys()
            for info in (runner.stepper.env.as_reported(0) or ({}, {}))[1].values():
                found |= {str(name) for name, value in info.items() if np.isscalar(value)}
            if found >= set(recipe.costs) or time.monotonic() > deadline:
                break
    return sorted(found)


def watch_images(recipe: EnvRecipe, spec: Spec, model: ModelSettings) -> Codings:
    with closing(random_runner(recipe, spec, 1, 0)) as runner:
        runner.reset([0])
        rows = [runner.row]
        for _ in range(WATCHED_ROWS):
            runner.step(runner.act())
            rows.append(runner.row)
    steps = map_arrays(lambda *arrays: np.stack(arrays), *rows)
    return tuple(
        {
            name: find_coding(step.observations[name], step.status, space, model.bounds_of(group.name, name))
            for name, space in group.images.items()
        }
        for group, step in zip(spec.groups, steps.groups, strict=True)
    )
