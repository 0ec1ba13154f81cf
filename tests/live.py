"""Real runs in processes of their own, and a Ray for them to join. The fault benchmark uses these too."""

import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil
import ray
from ray._private.state import actors

from tests.making import lines

# A run keeps ignoring SIGHUP if it inherits that, as it would from tests that were started by nohup.
TRAIN = ["env", "--default-signal", sys.executable, "-m", "marl_ray.train"]


@contextmanager
def local_ray(**resources):
    """Yields the address of a new Ray, which only those who are given it can find."""
    with tempfile.TemporaryDirectory(prefix="ray") as folder:  # short, because it will hold sockets
        options = {"include_dashboard": False, "log_to_driver": False, "logging_level": logging.ERROR}
        try:
            yield ray.init("local", _temp_dir=folder, **options, **resources).address_info["gcs_address"]
        finally:
            ray.shutdown()


def free_ports(count=400):
    """The first of `count` ports that no other test or program uses, below those that Ray and the kernel pick."""
    taken = {it.laddr.port for it in psutil.net_connections("tcp") if it.status == psutil.CONN_LISTEN}
    worker, workers = int(os.getenv("PYTEST_XDIST_WORKER", "gw0")[2:]), int(os.getenv("PYTEST_XDIST_WORKER_COUNT", "1"))
    starts = range(2000 + count * worker, 10_000 - count, count * workers)
    return next(start for start in starts if taken.isdisjoint(range(start, start + count)))


def until(condition, seconds=120, what="the condition"):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"waited {seconds} s for {what}"
        time.sleep(0.02)
    return result


class LiveRun:
    def __init__(self, folder, *words, **popen):
        self.folder, self._log = Path(folder), Path(f"{folder}.log")
        command = [*TRAIN, "--run-dir", *map(str, (folder, *words))]
        with self._log.open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True, **popen)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return self._log.read_text()

    @property
    def summary(self):
        return json.loads((self.folder / "summary.json").read_text())

    def wait_for(self, condition):
        def met():
            ended, result = self.process.poll() is not None, condition()
            assert result or not ended, f"the run ended early:\n{self.output}"
            return result

        return until(met)

    def line(self, condition=lambda line: True):
        """The first line, of those written from now on, that meets `condition`."""
        old = lines(self.folder)
        return self.wait_for(lambda: next((it for it in lines(self.folder) if it not in old and condition(it)), None))

    def actors(self):
        """The process id of each of this run's live actors, by name."""
        mine = (it for it in actors().values() if it["Name"].startswith(f"{self.folder.name}/"))
        return {it["Name"].split("/")[1].split("#")[0]: it["Pid"] for it in mine if it["State"] == "ALIVE"}

    def kill(self, name, number=9):
        os.kill(self.actors()[name], number)

    def end(self, number=None, seconds=200):
        """The exit status, after a signal to the run's process group if one is given, as a terminal sends it."""
        if number is not None:
            os.killpg(self.process.pid, number)
        return self.process.wait(seconds)


def only_rises(folder):
    history = lines(folder)
    return all([it[key] for it in history] == sorted(it[key] for it in history) for key in ("env_steps", "seconds"))
