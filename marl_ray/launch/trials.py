"""Short runs of random play before training: how long a step takes, and what the env's images are like.

Each has a process of its own, so that an env that crashes or hangs costs no more than it does on a worker.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from statistics import median
from typing import TypeVar

import numpy as np

from marl_ray.config.model import ModelSettings
from marl_ray.config.schema import Config
from marl_ray.data.image_coding import Codings, find_coding
from marl_ray.data.seeds import seed_globals
from marl_ray.data.spec import Spec
from marl_ray.data.trajectory import map_arrays
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import pack_names
from marl_ray.rollout.runner import random_runner
from marl_ray.support.stopwatch import unhindered_seconds

SECONDS, MOST_ROWS, PATIENCE_SECONDS = 0.5, 200, 70.0
BATCHED_ENVS, WATCHED_ROWS = 64, 48
Result = TypeVar("Result")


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


def apart(config: Config, trial: Callable[..., Result], *arguments: object) -> Result | None:
    """What `trial` gives in a process that can find the config's env. None if it fails or takes too long."""
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as folder:
        file = Path(folder, "trial")
        file.write_bytes(pickle.dumps((trial, arguments, pack_names(config.env))))
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _main; _main(sys.argv[1])"
        silent = subprocess.DEVNULL
        try:
            command = [sys.executable, "-c", program, str(file)]
            subprocess.run(command, stdin=silent, stdout=silent, stderr=silent, timeout=PATIENCE_SECONDS, check=True)
            return pickle.loads(file.with_name("result").read_bytes())
        except (subprocess.SubprocessError, FileNotFoundError):
            return None


def _main(file: str) -> None:
    trial, arguments, packed = pickle.loads(Path(file).read_bytes())
    packed.open()
    seed_globals(0)
    Path(file).with_name("result").write_bytes(pickle.dumps(trial(*arguments)))
