import errno
import json
import os
import shutil
import signal
import subprocess
import sys
from itertools import repeat
from pathlib import Path

import numpy as np
import pytest
import torch

from marl_ray import InputError, RunError, load_policy
from marl_ray.cli.main import main
from marl_ray.data.episodes import episode_metrics, join_episodes
from marl_ray.data.seeds import Stream, draw_seeds
from marl_ray.data.trajectory import blank_step, rows
from marl_ray.envs.from_config import env_recipe, task_of
from marl_ray.envs.stepper import Stepper
from marl_ray.models.restoring import restore_policy
from marl_ray.rollout.mapping import PolicyMapping
from marl_ray.runs import checkpoints
from marl_ray.runs.folder import find_checkpoint
from marl_ray.selfplay.sides import find_sides, with_rates
from tests.live import only_rises
from tests.making import lines, train

OFTEN = {"checkpoint": {"steps": 100}, "steps": 1000}
FORMATS = Path(__file__).parent / "formats"
STORED = sorted(file.stem for file in FORMATS.glob("*.json"))


def saved(folder):
    return checkpoints.newest_first(folder / "checkpoints", checkpoints.LATEST)


def resume(folder, steps):
    return main(["train", "--local", "--resume", "--run-dir", str(folder), "--steps", str(steps)])


def test_every_format_has_a_stored_run():
    assert {name.partition("-")[0] for name in STORED} == set(map(str, range(1, checkpoints.FORMAT + 1)))


def on_the_episodes_of_earlier_releases(folder):
    """Those had a seed for each copy of the env, with a quota of episodes, and sampled from the first of the seeds."""
    checkpoint = find_checkpoint(folder)
    spec, config = checkpoint.spec, task_of(checkpoint, {})
    count = 20 if spec.native else 7
    seeds, left = draw_seeds(config.seed, Stream.EVALUATION, count=count), np.bincount(np.arange(20) % count)
    stepper, played = Stepper(env_recipe(config), count), []
    generator = torch.Generator().manual_seed(seeds[0]) if checkpoint.samples else None
    mapping = PolicyMapping(spec, count, restore_policy(checkpoint), generator)
    stepper.reset(seeds, row := blank_step(spec, count))
    stepper.env._seeds = [repeat(None)] * count
    while left.any():
        stepper.step([it.env_actions for it in mapping.act(row)], row := blank_step(spec, count))
        played.append(rows(stepper.take_episodes(), left[stepper.scored] > 0))
        left -= stepper.scored & (left > 0)
    episodes = join_episodes(spec, played)
    for side in find_sides(spec) if checkpoint.self_played else ():
        episodes = with_rates(episodes, side)
    return episode_metrics(spec, episodes, config.score) | {"episode_return_std": episodes.returns.sum(1).std()}


@pytest.mark.parametrize("name", STORED)
def test_a_stored_run_plays_and_resumes(tmp_path, capsys, name):
    folder = shutil.copytree(FORMATS / name, tmp_path / "run")
    recorded = json.loads((FORMATS / f"{name}.json").read_text())
    assert main(["evaluate", str(folder), "--episodes", "20", "--json"]) == 0
    played = json.loads(capsys.readouterr().out)
    assert (played["env"], played["env_steps"]) == (recorded["env"], recorded["env_steps"])
    if name < "4":
        played |= on_the_episodes_of_earlier_releases(folder)
    for key in recorded.keys() - {"env", "interval"}:
        assert played[key] == pytest.approx(recorded[key], rel=1e-4), key
    history, had_replay = lines(folder), any(folder.rglob(checkpoints.REPLAY))
    assert resume(folder, recorded["env_steps"] + 1) == 0
    assert ("the replay is back, with" in capsys.readouterr().out) == had_replay
    assert lines(folder)[: len(history)] == history
    assert find_checkpoint(folder).snapshot.env_steps > recorded["env_steps"]


def test_a_newer_format_is_refused(tmp_path):
    train(tmp_path)
    manifest = saved(tmp_path)[0] / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(InputError, match=r"has format 99.*Upgrade"):
        load_policy(tmp_path)


@pytest.mark.parametrize("file", ["manifest.json", "policy.safetensors", "learner.safetensors"])
def test_a_damaged_latest_checkpoint_costs_one_interval_and_says_so(tmp_path, capsys, file):
    train(tmp_path, **OFTEN)
    latest, earlier, _ = saved(tmp_path)
    (latest / file).write_bytes((latest / file).read_bytes()[:-9])
    with pytest.warns(UserWarning, match="is damaged"):
        load_policy(tmp_path)
    assert resume(tmp_path, 1500) == 0
    said = capsys.readouterr().out
    assert f"Using {earlier.name} instead" in said
    assert f"resuming from step {int(earlier.name[5:]):,}" in said
    assert only_rises(tmp_path)
    assert f'"env_steps": {int(latest.name[5:])},' in (tmp_path / "metrics.set-aside.jsonl").read_text()


def test_a_kill_in_mid_write_leaves_the_checkpoint_before(tmp_path, capsys):
    before = train(tmp_path)["env_steps"]
    script = f"""
import os
from marl_ray.cli.main import main
sync = os.fsync
os.fsync = lambda fd: os.kill(os.getpid(), 9) if "learner." in os.readlink(f"/proc/self/fd/{{fd}}") else sync(fd)
main(["train", "--local", "--resume", "--run-dir", {str(tmp_path)!r}, "--steps", "1000"])
"""
    assert subprocess.run([sys.executable, "-c", script], capture_output=True).returncode == -signal.SIGKILL
    assert find_checkpoint(tmp_path).snapshot.env_steps == before
    assert resume(tmp_path, 1000) == 0
    assert "was cut off" in capsys.readouterr().out
    assert only_rises(tmp_path)
    assert not list((tmp_path / "checkpoints").glob(".*"))


def fill_disk(monkeypatch, writes):
    """The given writes, by their number, find the disk full."""
    count, sync = iter(range(10**6)), os.fsync

    def full(fd):
        if next(count) in writes:
            raise OSError(errno.ENOSPC, "No space left on device")
        sync(fd)

    monkeypatch.setattr(os, "fsync", full)


def test_training_goes_on_through_a_full_disk(tmp_path, monkeypatch, capsys):
    train(tmp_path, **OFTEN)
    fill_disk(monkeypatch, range(2, 4))
    assert resume(tmp_path, 2500) == 0
    assert capsys.readouterr().out.count("could not write a checkpoint: No space left on device") == 1
    assert find_checkpoint(tmp_path).snapshot.env_steps >= 2500


def test_a_disk_that_stays_full_fails_the_run_and_spoils_no_checkpoint(tmp_path, monkeypatch):
    before = train(tmp_path)["env_steps"]
    fill_disk(monkeypatch, range(2, 10**6))
    with pytest.raises(RunError, match="a checkpoint could not be written"):
        train(tmp_path, resume=True, steps=1000)
    assert find_checkpoint(tmp_path).snapshot.env_steps == before
