"""Every way of stopping saves."""

import os
import pty
import shutil
import signal
import subprocess
import tempfile
from contextlib import suppress

import psutil
import pytest

from marl_ray import Config, Trainer
from marl_ray.runs.folder import RunFolder, find_checkpoint
from tests.live import TRAIN, LiveRun, until
from tests.making import SMALL, lines, train
from tests.toys import toy

RARELY = ["--seconds", "200", "--set", "checkpoint.seconds=999", "evaluation.episodes=0", "batch.envs=8"]


def saved_all(folder, status="interrupted"):
    last = lines(folder)[-1]["env_steps"]
    return (
        f'"{status}"' in (folder / "summary.json").read_text()
        and find_checkpoint(folder).snapshot.env_steps == last > 0
    )


def command(folder, env):
    return [*TRAIN, "--local", "--env", toy(env), "--run-dir", str(folder), *RARELY]


@pytest.mark.slow
def test_a_closed_pipe_does_not_stop_training(tmp_path):
    pipe = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command(tmp_path, "faulty:Chatty"), **pipe) as run:
        while b"steps/s" not in run.stdout.readline():
            assert run.poll() is None
        run.stdout.close()
        seen = len(lines(tmp_path))
        until(lambda: len(lines(tmp_path)) > seen + 2 or run.poll() is not None)
        run.terminate()
    assert run.returncode == 0
    assert saved_all(tmp_path)


def test_a_closed_terminal_saves(tmp_path):
    ours, theirs = pty.openpty()
    terminal = {"stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    with subprocess.Popen(command(tmp_path, "tasks:Echo"), **terminal) as run:
        os.close(theirs)
        while b"steps/s" not in os.read(ours, 65536):
            pass
        os.close(ours)
        run.send_signal(signal.SIGHUP)
    assert run.returncode == 0
    assert saved_all(tmp_path)


def test_an_env_that_takes_over_the_signal_handlers_cannot_keep_sigterm_from_saving(tmp_path):
    with LiveRun(tmp_path / "run", "--local", "--env", toy("faulty:TakesSignals"), *RARELY) as run:
        run.line()
        assert run.end(signal.SIGTERM, 30) == 0, run.output
    assert saved_all(run.folder)


@pytest.mark.parametrize("taken", [False, True])
def test_a_run_whose_folder_is_deleted_is_saved_whole_and_leaves_a_newcomer_alone(tmp_path, taken):
    folder, newcomer = tmp_path / "run", RunFolder(str(tmp_path / "run"), resume=False)

    def delete_then_stop(result):
        if result["scheduled_steps"] == 100:
            until(lambda: shutil.rmtree(folder, ignore_errors=True) or not folder.exists())
            if taken:
                newcomer.begin({"note": "mine"}, {}, print)
        elif result["scheduled_steps"] >= 300:
            trainer.stop()

    config = Config(**SMALL, local=True, run_dir=folder, steps=2000, evaluation={"episodes": 2})
    trainer = Trainer(config, quiet=True, on_evaluation=delete_then_stop)
    with newcomer:
        summary = trainer.run()
    assert (summary["run_dir"] != str(folder)) == taken
    assert find_checkpoint(trainer.run_dir, best=True).evaluation_score == summary["best_evaluation_score"]
    assert find_checkpoint(trainer.run_dir).snapshot.env_steps == summary["env_steps"]
    assert train(trainer.run_dir, resume=True, steps=600)["status"] == "finished"
    assert not taken or (folder / "config.yaml").read_text() == "note: mine\n"


@pytest.mark.parametrize(
    ("victim", "said"), [("raylet", "raylet on this machine has died"), ("gcs_server", "head has died")]
)
@pytest.mark.slow
def test_when_ray_dies_the_run_says_so_saves_exits_1_and_leaves_no_process(tmp_path, monkeypatch, victim, said):
    with tempfile.TemporaryDirectory(prefix="ray", ignore_cleanup_errors=True) as ray_folder:
        monkeypatch.setenv("RAY_TMPDIR", ray_folder)
        words = ["--env", toy("tasks:Echo"), "--address", "local", "--workers", 1, *RARELY, "checkpoint.seconds=0.5"]
        with LiveRun(tmp_path / "run", *words) as run:
            run.line(lambda _: find_checkpoint(run.folder).snapshot.env_steps)
            started = psutil.Process(run.process.pid).children(recursive=True)
            try:
                next(it for it in started if it.name() == victim).kill()
                assert run.end(seconds=50) == 1, run.output
                until(lambda: not any(map(running, started)), 20, "Ray's processes to end")
            finally:
                for process in filter(running, started):
                    process.kill()
    assert said in run.output
    assert saved_all(run.folder, "failed")


def running(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


@pytest.mark.slow
def test_a_learner_that_finds_no_place_ends_the_run(tmp_path, address):
    import ray

    until(lambda: ray.available_resources().get("GPU") == 1)
    words = ["--env", toy("tasks:Echo"), "--address", address, "--workers", 1, *RARELY, "hang_seconds=3"]
    with LiveRun(tmp_path / "homeless", *words) as run:
        run.line()
        tenant = ray.remote(num_cpus=0, num_gpus=1)(type("Tenant", (), {})).remote()  # first in line for the GPU
        run.line()
        run.kill("learner")
        assert run.end() == 1, run.output
    ray.kill(tenant)
    assert "no place for the learner" in run.output
