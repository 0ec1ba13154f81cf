"""Several learners as Ray actors."""

import signal

import pytest

from marl_ray.cli.main import main
from marl_ray.runs.folder import find_checkpoint
from tests.live import LiveRun, only_rises
from tests.making import lines, train
from tests.toys import toy

pytestmark = pytest.mark.slow


@pytest.mark.timeout(900)
def test_with_one_killed_ten_times_and_one_stopped_the_run_reaches_its_score(tmp_path, address):
    words = ["--env", toy("tasks:Shifts"), "--address", address, "--learners", 2, "--workers", 2, "--device", "cpu"]
    words += ["--seconds", 850, "--set", "checkpoint.steps=1", "hang_seconds=10", "evaluation.seconds=2"]
    with LiveRun(tmp_path / "killed", *words) as run:
        run.line()
        run.wait_for(lambda: any(run.folder.glob("checkpoints/step-*")))
        for kills in range(11):
            run.wait_for(lambda kills=kills: run.output.count("learners are running") > kills)
            begun = find_checkpoint(run.folder).snapshot.version
            run.wait_for(lambda begun=begun: find_checkpoint(run.folder).snapshot.version > begun)
            run.kill(f"learner-{kills % 2}", signal.SIGKILL if kills < 10 else signal.SIGSTOP)
        run.line(lambda line: line["learner_restarts"] == 11 and line.get("evaluation/score", 0) >= 0.97 * 21)
        assert run.end(signal.SIGINT) == 0, run.output
    assert (run.summary["learner_restarts"], run.summary["worker_restarts"]) == (11, 0), run.output
    assert "made no progress for 10 s" in run.output
    assert only_rises(run.folder)


@pytest.mark.parametrize(("env", "more"), [("tasks:Echo", {}), ("on_tensors:Echo", {"rollouts": "learner"})])
def test_a_run_and_its_replay_go_on_with_another_number_of_learners(tmp_path, address, capsys, env, more):
    settings = {"algo": "qmix", "env": toy(env), "device": "cpu", "resume": True, "quiet": False} | more
    settings["algorithm"] = {"replay_warmup": 96}
    settings["algorithm"]["replay_share"] = 1
    train(tmp_path, local=False, learners=2, steps=8000, **settings)
    rows = find_checkpoint(tmp_path).snapshot.version * 96
    train(tmp_path, local=False, learners=3, steps=8500, **settings)
    assert f"the replay is back, with {rows // 36 * 36:,} steps" in capsys.readouterr().out
    assert train(tmp_path, steps=9000, **settings)["evaluation_return"] == (10 if more else 20)
    assert "the replay is back" in capsys.readouterr().out


def test_each_learner_needs_a_gpu_of_its_own(tmp_path, address):
    with LiveRun(tmp_path / "short", "--address", address, "--learners", 2) as run:
        assert run.end() == 2
    assert "only 1 of the cluster's 1 is free. Use --learners 1, or --device cpu" in run.output


def test_learners_agree_on_a_price_and_workers_find_a_teacher_and_a_baseline(tmp_path, address):
    players = {"teacher": toy("applied:keen"), "baseline": [toy("applied:idle")], "constraints": {"fines": 6}}
    settings = {"local": False, "address": address, "learners": 2, "device": "cpu", "steps": 12_000}
    summary = train(tmp_path, env=toy("applied:Speeding"), **settings, **players)
    assert max(it.get("cost/fines", 0) for it in lines(tmp_path)) > 15 > 9 > summary["cost/fines"]
    assert summary["baseline/idle"] == 0


def test_each_learner_reads_the_logs(tmp_path, address):
    env, data = toy("applied:Vault"), str(tmp_path / "logs")
    assert main(["record", toy("applied:Locksmith"), "--env", env, "--episodes", "4", "--out", data]) == 0
    settings = {"local": False, "address": address, "learners": 2, "device": "cpu", "steps": 4000}
    assert train(tmp_path / "run", algo="bc", env=env, data=data, **settings)["evaluation_score"] == 1
