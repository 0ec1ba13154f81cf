"""Real processes are killed, stopped and made to raise, and the run must go on."""

import json
import signal

import pytest

from marl_ray.rollout.seating import LEAGUE
from marl_ray.runs.folder import find_checkpoint
from marl_ray.selfplay.past import unpack_policies
from tests.live import LiveRun, only_rises, until
from tests.making import lines
from tests.toys import toy

QUICK = ["--workers", 2, "--set", "checkpoint.seconds=0.5", "evaluation.seconds=1", "evaluation.episodes=8"]


@pytest.mark.slow
@pytest.mark.parametrize("algo", ["mappo", "qmix", "a3c"])
def test_a_run_outlives_its_workers_evaluator_learner_and_driver(tmp_path, address, algo):
    folder, wires = tmp_path / f"outlives-{algo}", tmp_path / "wires"
    wires.mkdir()
    env = ["--env", toy("faulty:Tripwire"), "--env-kwargs", json.dumps({"folder": str(wires)})]
    words = ["--algo", algo, *env, "--address", address, "--resume", *QUICK, "hang_seconds=10"]
    with LiveRun(folder, *words, "--seconds", 250) as run:
        run.line(lambda line: line["workers"] == 2 and "evaluation/episode_return" in line)
        before = run.actors()
        (tmp_path / "closed").touch()  # or a quick machine has replaced the worker before the next line
        run.kill("worker-1")
        run.kill("evaluator")
        alone = run.line(lambda line: line["workers"] == 1)
        (tmp_path / "closed").unlink()
        back = run.line(lambda line: line["workers"] == 2 and "evaluation/episode_return" in line)
        assert (back["worker_restarts"], run.actors()["worker-0"]) == (2, before["worker-0"])
        assert back["env_steps"] > alone["env_steps"]

        (wires / "hang").touch()
        until(lambda: not any(wires.iterdir()))
        (wires / "raise").touch()
        during = run.line()
        moving = run.line(lambda line: line["env_steps"] > during["env_steps"] and line["worker_restarts"] > 2)
        assert moving["worker_restarts"] == 3  # the hang has not been noticed yet, and it holds nothing up
        run.line(lambda line: line["workers"] == 2 and line["worker_restarts"] == 4)
        assert "made no progress for 10 s" in run.output
        assert "raised OSError: the simulator hiccupped" in run.output

        saved = find_checkpoint(folder).snapshot.env_steps
        run.kill("learner")
        assert run.line(lambda line: line["learner_restarts"] == 1)["env_steps"] >= saved

        run.wait_for(lambda: find_checkpoint(folder).counters["learner_restarts"])
        run.end(signal.SIGKILL)
        until(lambda: not run.actors(), 30, "the actors of a killed driver to end")
    saved = find_checkpoint(folder).snapshot.env_steps
    with LiveRun(folder, *words, "--steps", saved + 10_000) as run:
        assert run.end() == 0, run.output
    assert f"resuming from step {saved:,}" in run.output
    assert only_rises(folder)
    assert (run.summary["worker_restarts"], run.summary["learner_restarts"]) == (4, 1)
    assert run.summary["evaluation_return"] == 20
    assert lines(folder)[-1]["env_steps"] == run.summary["env_steps"] == find_checkpoint(folder).snapshot.env_steps


@pytest.mark.slow
def test_an_env_that_always_fails_stops_the_run_with_its_traceback_shown_once(tmp_path, address):
    with LiveRun(tmp_path / "broken", "--env", toy("faulty:Broken"), "--address", address, *QUICK) as run:
        assert run.end() == 1
    assert run.output.count("Traceback") == run.output.count('raise KeyError("the gearbox fell out")') == 1
    assert run.summary["status"] == "failed"


@pytest.mark.slow
def test_a_slow_env_is_not_taken_for_a_hung_one(tmp_path, address):
    slow = ["--env", toy("tasks:Echo"), "--env-kwargs", '{"sleep": 1}', "--workers", 1, "--steps", 12]
    batch = ["--set", "hang_seconds=10", "batch.envs=4", "batch.length=3", "evaluation.episodes=0"]
    with LiveRun(tmp_path / "slow", *slow, "--address", address, *batch) as run:  # one rollout takes 12 s
        assert run.end() == 0, run.output
    assert (run.summary["worker_restarts"], run.summary["env_steps"]) == (0, 12)


@pytest.mark.slow
def test_sigterm_saves(tmp_path, address):
    with LiveRun(tmp_path / "terminated", "--address", address, "--set", "checkpoint.seconds=999") as run:
        seen = run.line()["env_steps"]
        run.process.terminate()
        assert run.end() == 0, run.output
    assert run.summary["status"] == "interrupted"
    assert find_checkpoint(run.folder).snapshot.env_steps == run.summary["env_steps"] >= seen > 0


@pytest.mark.slow
def test_self_play_keeps_its_pool_when_its_actors_are_killed(tmp_path, address):
    words = ["--env", toy("games:Quiz"), "--self-play", "--address", address, "--seconds", 200, *QUICK, "batch.envs=16"]
    pool = [f"self_play.opponents={toy('games:knowing')}", "self_play.snapshot_updates=3", "self_play.pool_size=1000"]
    with LiveRun(folder := tmp_path / "league", *words, *pool) as run:
        run.line(lambda line: line["updates"] > 20 and "rating" in line)
        before = unpack_policies(find_checkpoint(folder).snapshot.learner, LEAGUE)
        for name in ("worker-0", "learner", "evaluator"):
            run.kill(name)
        back = run.line(lambda line: line["learner_restarts"] == 1)
        run.line(lambda line: line["updates"] > back["updates"] + 20 and "evaluation/rating" in line)
        assert run.end(signal.SIGINT) == 0, run.output
    after = unpack_policies(find_checkpoint(folder).snapshot.learner, LEAGUE)
    assert 1 < len(before) < len(after)
    assert all((after[version][name] == it).all() for version in before for name, it in before[version].items())
    assert run.summary["worker_restarts"] == 2
