"""Where a run goes, and that it outlives the cluster or the job that made it."""

import shutil
from pathlib import Path

import pytest

from marl_ray import load_policy
from marl_ray.cli.main import main
from marl_ray.config.layers import read_config
from marl_ray.config.yaml_text import write_yaml
from marl_ray.runs.locations import impermanence, under_root
from marl_ray.support.terminal import number
from tests.toys import toy

TINY = ["--local", "--resume", "--set", "batch.envs=4", "evaluation.episodes=0"]


def job_folder(tmp_path, digest):
    """As Ray unpacks what `ray job submit --working-dir` sent."""
    folder = tmp_path / "session" / "runtime_resources" / "working_dir_files" / f"_ray_pkg_{digest}"
    return shutil.copytree(Path(toy("tasks:")).parent, folder)


def test_a_named_run_lies_under_the_runs_root_and_is_found_by_its_name(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MARL_RAY_RUNS", str(tmp_path))
    for steps in ("100", "200"):
        assert main(["train", "--name", "first", "--steps", steps, *TINY, "evaluation.episodes=2"]) == 0
    assert read_config(tmp_path / "first" / "config.yaml")["steps"] == 200
    assert main(["evaluate", "first", "--episodes", "2", "--save"]) == 0
    assert main(["report", "first", "--out", str(tmp_path / "report")]) == 0
    capsys.readouterr()
    assert main(["list"]) == 0
    shown, summary = capsys.readouterr().out.splitlines()[-1].split(), read_config(tmp_path / "first" / "summary.json")
    assert shown[:4] == ["first", "mappo", "simple_spread", "finished"]
    assert shown[5:] == [number(summary[it]) for it in ("score", "evaluation_score")]
    assert load_policy("first")
    assert main(["train", "--name", "../first", *TINY]) == 2


def test_a_name_goes_before_the_options_of_an_s3_root(monkeypatch):
    monkeypatch.setenv("MARL_RAY_RUNS", "s3://bucket/runs?region=us-east-1")
    assert under_root("first") == "s3://bucket/runs/first?region=us-east-1"


def test_a_folder_that_will_be_deleted_is_warned_of(tmp_path, monkeypatch):
    assert not impermanence("runs/spread")
    assert "which Ray deletes" in impermanence(str(job_folder(tmp_path, "a") / "runs" / "spread"))
    monkeypatch.setenv("MARL_RAY_RUNS", "s3://bucket/runs")
    assert "ray down" in impermanence("runs/spread")
    assert not impermanence("s3://other/run")


@pytest.mark.parametrize("stored_absolute", [False, True])
def test_a_jobs_run_resumes_after_an_edit_and_is_evaluated_after_the_cluster_is_gone(
    tmp_path, monkeypatch, capsys, stored_absolute
):
    run, first = tmp_path / "run", job_folder(tmp_path, "a")
    train = ["train", "--env", "tasks.py:Echo", "--run-dir", str(run), *TINY]
    monkeypatch.chdir(first)
    assert main([*train, "--steps", "100"]) == 0
    assert read_config(run / "config.yaml")["env"] == "tasks.py:Echo"
    if stored_absolute:  # as format 1 has it
        (run / "config.yaml").write_text(
            write_yaml(read_config(run / "config.yaml") | {"env": f"{first}/tasks.py:Echo"})
        )
    monkeypatch.chdir(job_folder(tmp_path, "b"))
    assert main([*train, "--steps", "200"]) == 0

    monkeypatch.chdir(tmp_path)
    shutil.move(first, "my_envs")
    shutil.rmtree("session")
    assert main(["evaluate", "run"]) == 2
    assert "there is no tasks.py here" in capsys.readouterr().err
    monkeypatch.chdir("my_envs")
    assert main(["evaluate", str(run), "--episodes", "2"]) == 0
