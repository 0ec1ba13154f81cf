"""Short runs of a worker before training: how long a step takes, and what the env's images are like.

Each has a process of its own, so that an env that crashes or hangs costs no more than it does on a worker.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import TypeVar

from marl_ray.config.plan import Plan
from marl_ray.data.image_coding import Codings, find_coding
from marl_ray.engine.worker import Worker
from marl_ray.support.stopwatch import unhindered_seconds

SECONDS, MOST_ROWS, PATIENCE_SECONDS = 0.5, 200, 60.0
BATCHED_ENVS, WATCHED_ROWS = 64, 48
Result = TypeVar("Result")


def time_step(plan: Plan) -> float | None:
    """Seconds for one env's step, with acting. None if the env fails or takes too long."""
    return apart(_time_step, replace(plan, batch_length=1))


def watch_images(plan: Plan) -> Codings | None:
    """How each image can be held. None if the env fails or takes too long."""
    return apart(_watch_images, replace(plan, batch_length=WATCHED_ROWS))


def _time_step(plan: Plan) -> float:
    """Time spent waiting for a core is left out, so that a busy machine gets the recipe of an idle one."""
    with closing(Worker(plan, (0,))) as worker:
        stepper, rows = worker.prepare(BATCHED_ENVS if plan.spec.native else 1), list[float]()
        worker.roll_out(stepper)  # the first may compile
        deadline = time.monotonic() + SECONDS
        while not rows or (len(rows) < MOST_ROWS and time.monotonic() < deadline):
            began = unhindered_seconds()
            worker.roll_out(stepper)
            rows.append((unhindered_seconds() - began) / stepper.count)
    return median(rows)


def _watch_images(plan: Plan) -> Codings:
    with closing(Worker(plan, (0,))) as worker:
        steps, model = worker.roll_out(worker.prepare(1)).steps, plan.config.model
    return tuple(
        {
            name: find_coding(step.observations[name], step.status, space, model.bounds_of(group.name, name))
            for name, space in group.images.items()
        }
        for group, step in zip(plan.spec.groups, steps.groups, strict=True)
    )


def apart(trial: Callable[[Plan], Result], plan: Plan, seconds: float = PATIENCE_SECONDS) -> Result | None:
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as folder:
        file = Path(folder, "plan")
        file.write_bytes(pickle.dumps((trial, replace(plan, feed="queue"), plan.parcel())))
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _main; _main(sys.argv[1])"
        silent = subprocess.DEVNULL
        try:
            command = [sys.executable, "-c", program, str(file)]
            subprocess.run(command, stdin=silent, stdout=silent, stderr=silent, timeout=seconds, check=True)
            return pickle.loads(file.with_name("result").read_bytes())
        except (subprocess.SubprocessError, FileNotFoundError):
            return None


def _main(file: str) -> None:
    trial, plan, parcel = pickle.loads(Path(file).read_bytes())
    parcel.open()
    Path(file).with_name("result").write_bytes(pickle.dumps(trial(plan)))
