"""How long one env's step takes a worker, with acting.

It is timed in a process of its own, so that an env that crashes or hangs costs no more than it does on a worker.
"""

import pickle
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

from marl_ray.config.plan import Plan
from marl_ray.engine.worker import Worker
from marl_ray.support import stopwatch

SECONDS, MOST_ROWS, PATIENCE_SECONDS = 0.5, 200, 60.0
BATCHED_ENVS = 64


def time_step(plan: Plan) -> float | None:
    """Seconds, or None if the env fails or takes too long."""
    with tempfile.TemporaryDirectory(prefix="marl_ray-") as folder:
        file = Path(folder, "plan")
        file.write_bytes(pickle.dumps((replace(plan, batch_length=1, feed="queue"), plan.parcel())))
        program = f"import sys; sys.path[:] = {sys.path!r}; from {__name__} import _main; _main(sys.argv[1])"
        silent = subprocess.DEVNULL
        try:
            command = [sys.executable, "-c", program, str(file)]
            subprocess.run(command, stdin=silent, stdout=silent, stderr=silent, timeout=PATIENCE_SECONDS, check=True)
            return float(file.with_name("seconds").read_text())
        except (subprocess.SubprocessError, FileNotFoundError):
            return None


def _main(file: str) -> None:
    plan, parcel = pickle.loads(Path(file).read_bytes())
    parcel.open()
    worker, rows = Worker(plan, (0,)), list[float]()
    try:
        stepper = worker.prepare(BATCHED_ENVS if plan.spec.native else 1)
        worker.roll_out(stepper)  # the first may compile
        stopwatch.take()
        deadline = time.monotonic() + SECONDS
        while not rows or (len(rows) < MOST_ROWS and time.monotonic() < deadline):
            worker.roll_out(stepper)
            rows.append(sum(stopwatch.take().values()) / stepper.count)
    finally:
        worker.close()
    Path(file).with_name("seconds").write_text(repr(median(rows)))
