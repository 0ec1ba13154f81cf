"""Which weights a run evaluates, and that its outputs say so."""

import json

import pytest

from marl_ray import Config, Trainer
from marl_ray.cli.main import main
from marl_ray.runs.folder import find_checkpoint
from tests.live import LiveRun
from tests.making import SMALL, lines, train
from tests.toys import toy


def evaluations(folder, key):
    return [line.get(f"evaluation/{key}") for line in lines(folder) if "evaluation/score" in line]


def evaluated(folder, capsys, episodes):
    capsys.readouterr()
    assert main(["evaluate", str(folder), "--episodes", str(episodes), "--json"]) == 0
    return json.loads(capsys.readouterr().out)["score"]


@pytest.mark.parametrize(("algo", "envs"), [("mappo", 8), ("vdn", 5), ("a3c", 3)])
def test_a_budget_of_steps_gives_twenty_evaluations_at_the_same_steps(tmp_path, algo, envs):
    summary = train(tmp_path, algo=algo, steps=2000, batch={"envs": envs, "length": 12})
    scheduled, played = evaluations(tmp_path, "scheduled_steps"), evaluations(tmp_path, "env_steps")
    assert scheduled == list(range(100, 2001, 100))
    assert all(0 <= actual - wanted < envs * 12 for wanted, actual in zip(scheduled, played, strict=True))
    assert played[-1] == summary["evaluation_env_steps"] == summary["env_steps"]
    assert summary["best_evaluation_score"] == max(evaluations(tmp_path, "score"))
    assert summary["best_evaluation_env_steps"] == find_checkpoint(tmp_path, best=True).snapshot.env_steps


def test_the_schedule_can_be_set(tmp_path):
    train(tmp_path, steps=1000, evaluation={"steps": 400, "episodes": 2})
    assert evaluations(tmp_path, "scheduled_steps") == [400, 800, 1000]


def test_the_final_score_is_that_of_the_evaluate_command_whatever_the_env_draws_from(tmp_path, capsys):
    first, again = (train(tmp_path / name, env=toy("faulty:Dice"), seed=3, max_lag=0) for name in "ab")
    assert evaluations(tmp_path / "a", "score") == evaluations(tmp_path / "b", "score")
    assert first["evaluation_score"] == again["evaluation_score"] == evaluated(tmp_path / "a", capsys, 4)


@pytest.mark.slow
def test_slow_evaluations_go_to_idle_cpus_show_progress_and_end_with_the_final_weights(tmp_path, address, capsys):
    env = ["--env", toy("tasks:Echo"), "--env-kwargs", '{"sleep": 0.04}', "--workers", 1, "--steps", 80]
    settings = ["batch.envs=4", "batch.length=5", "evaluation.episodes=30"]  # 12 s for each evaluation
    with LiveRun(tmp_path / "slow-evaluation", *env, "--address", address, "--set", *settings) as run:
        run.wait_for(lambda: "evaluator-1" in run.actors())
        assert run.end() == 0, run.output
    assert "evaluating the final weights" in run.output
    played = evaluations(run.folder, "env_steps")
    assert len(played) == run.summary["updates"]
    assert played[-1] == run.summary["evaluation_env_steps"] == run.summary["env_steps"]
    assert main(["evaluate", str(run.folder), "--episodes", "30", "--env-kwargs", "{}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"] == run.summary["evaluation_score"]


def test_a_stopped_run_says_which_step_its_score_is_from(tmp_path, capsys):
    def stop_later(result):
        if result["env_steps"] < trainer.config.steps / 2:
            return
        trainer.stop()

    config = Config(**SMALL, local=True, run_dir=tmp_path / "run", steps=4000, evaluation={"episodes": 4})
    trainer = Trainer(config, on_evaluation=stop_later)
    summary = trainer.run()
    scored = summary["evaluation_env_steps"]
    assert (summary["status"], scored < summary["env_steps"]) == ("interrupted", True)
    assert f"(of the weights at step {scored:,})" in capsys.readouterr().out

    report = ["report", str(tmp_path / "run"), "--out", str(tmp_path / "report")]
    assert main(report) == 0
    assert f"weights at step {scored:,}, not its final ones" in capsys.readouterr().out
    assert main(["evaluate", str(tmp_path / "run"), "--save", "--explore"]) == 2
    assert main(["evaluate", str(tmp_path / "run"), "--save", "--json"]) == 0
    fresh = json.loads(capsys.readouterr().out)["score"]
    assert main(report) == 0
    assert "not its final ones" not in capsys.readouterr().out
    assert f",{summary['env_steps']}," in (table := (tmp_path / "report" / "runs.csv").read_text())
    assert f",{fresh}," in table
