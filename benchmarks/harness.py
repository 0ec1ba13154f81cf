"""What the benchmarks share. It does not import Ray."""

import json
import os
import platform
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import psutil

MPE2 = "mpe2.simple_spread_v4"
REFERENCE_RATE = 4000  # bare mpe2 steps a second on the machine for which time limits are stated
# The fault benchmark trains with these, so that its figures do not move with the defaults.
PINNED = ["batch.envs=256", "algorithm.actor_lr=0.003", "algorithm.critic_lr=0.003"]
PINNED += ["algorithm.gamma=0.95", "algorithm.entropy=0.01", "algorithm.muon_lr_scale=4"]


class Trained(NamedTuple):
    summary: dict[str, Any]
    wall_seconds: float
    peak_bytes: int  # of all its processes, with shared pages counted once
    ready_seconds: float  # until its runtime was up
    first_line_seconds: float  # until its first update


@contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder that is also HOME, so that Ray neither finds the user's cluster nor calls out."""
    with tempfile.TemporaryDirectory(prefix="bench", ignore_cleanup_errors=True) as folder:  # Ray logs as it ends
        Path(folder, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        os.environ.update(HOME=folder, RAY_TMPDIR=folder, RAY_USAGE_STATS_ENABLED="0")
        for name in ("RAY_ADDRESS", "XDG_CACHE_HOME"):
            os.environ.pop(name, None)
        yield Path(folder)


def bare_rate(seconds: float = 5.0) -> float:
    """Steps a second of one mpe2 env on one core, with no policy."""
    from mpe2 import simple_spread_v4

    env, steps = simple_spread_v4.parallel_env(), 0
    env.reset(seed=0)
    began = time.perf_counter()
    while (elapsed := time.perf_counter() - began) < seconds:
        if not env.agents:
            env.reset()
        env.step(dict.fromkeys(env.agents, steps % 5))
        steps += 1
    return steps / elapsed


def bare_rate_on_all_cores(seconds: float = 10.0) -> float:
    with ProcessPoolExecutor(os.cpu_count()) as pool:
        return sum(pool.map(bare_rate, [seconds] * os.cpu_count()))


def describe_machine() -> float:
    rate = bare_rate()
    print(f"{os.cpu_count()} cores, {platform.machine()}; one bare mpe2 env makes {rate:,.0f} steps/s", flush=True)
    return rate


def memory(root: int) -> dict[psutil.Process, Any]:
    """Memory figures of a process and all below it."""
    found = {}
    with suppress(psutil.NoSuchProcess):
        for process in [top := psutil.Process(root), *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                found[process] = process.memory_full_info()
    return found


def processor_seconds(process: psutil.Process) -> float:
    return sum(process.cpu_times()[:2])


def watch(command: list[str], files: list[Path], **options: Any) -> tuple[int, list[float]]:
    """Run it. Returns its peak memory, and the seconds until each of `files` first had anything in it."""
    began, weighed, peak, appeared = time.monotonic(), 0.0, 0, {}
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, **options) as process:
        while process.poll() is None:
            now = time.monotonic() - began
            appeared = {file: now for file in files if file.exists() and file.stat().st_size} | appeared
            if now - weighed > 5 and len(appeared) == len(files):  # weighing takes a tenth of a second
                weighed, peak = now, max(peak, sum(it.pss for it in memory(process.pid).values()))
            time.sleep(0.1)
    if process.returncode:
        sys.exit(f"{' '.join(command)} exited with {process.returncode}")
    return peak, [appeared.get(file, now) for file in files]


def train(folder: Path, *words: object) -> Trained:
    began, command = (
        time.monotonic(),
        [sys.executable, "-m", "marl_ray.train", "--run-dir", *map(str, (folder, *words))],
    )
    peak, appeared = watch(command, [folder / "config.yaml", folder / "metrics.jsonl"])
    return Trained(json.loads((folder / "summary.json").read_text()), time.monotonic() - began, peak, *appeared)


def score(folder: Path, episodes: int, *words: object) -> float:
    """The mean greedy return of a run's last checkpoint."""
    command = [sys.executable, "-m", "marl_ray", "evaluate", *map(str, (folder, "--episodes", episodes, *words))]
    return json.loads(subprocess.check_output([*command, "--json"]))["episode_return"]


def rate_between(first: dict[str, Any], last: dict[str, Any]) -> float:
    """Steps a second from one metrics line to another."""
    return (last["env_steps"] - first["env_steps"]) / (last["seconds"] - first["seconds"])


def verdict(checks: dict[str, bool]) -> None:
    """Print each target as met or missed, and exit 1 if any is missed."""
    for target, met in checks.items():
        print(f"{'met   ' if met else 'MISSED'} {target}")
    sys.exit(not all(checks.values()))
