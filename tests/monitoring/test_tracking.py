"""W&B in its offline mode, and a real MLflow store. Neither client's telemetry is on (see conftest.py)."""

import json
import signal
import struct
import subprocess

import pytest

from marl_ray.runs.folder import find_checkpoint
from tests.live import LiveRun
from tests.making import lines, said_in_training, train


def from_mlflow(home):
    from mlflow import MlflowClient

    client = MlflowClient()
    (run,) = client.search_runs([client.get_experiment_by_name("marl_ray").experiment_id])
    curve = sorted((it.timestamp, it.step, it.value) for it in client.get_metric_history(run.info.run_id, "updates"))
    files = {it.path for it in client.list_artifacts(run.info.run_id)}
    assert (run.info.status, files) == ("FINISHED", {"summary.json", "episode.mp4"})
    assert (run.data.params["algo"], run.data.tags["group"]) == ("mappo", "trial")
    return [it[1:] for it in curve]


def wandb_records(file):
    """W&B's log is in LevelDB's format: blocks of 32 KiB, in which a record comes in one or more pieces."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, at, pieces = file.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if (room := 32768 - at % 32768) < 7:
            at += room
            continue
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces, at = pieces + data[at + 7 : at + 7 + size], at + 7 + size
        if kind in (1, 4):
            yield Record.FromString(pieces)
            pieces = b""


def from_wandb(home):
    records = [it for file in sorted(home.glob("wandb/offline-run-*/*.wandb")) for it in wandb_records(file)]
    assert len({(it.run.run_id, it.run.run_group) for it in records if it.HasField("run")}) == 1
    assert list(home.glob("wandb/offline-run-*/files/media/videos/*.mp4"))
    summary = {it.key: it.value_json for record in records for it in record.summary.update}
    assert summary["summary/status"] == '"finished"'
    logged = [
        {it.key or it.nested_key[0]: json.loads(it.value_json) for it in record.history.item} for record in records
    ]
    return [(it["env_steps"], it["updates"]) for it in logged if "updates" in it]


@pytest.mark.slow
@pytest.mark.parametrize(("tracker", "read"), [("mlflow", from_mlflow), ("wandb", from_wandb)])
def test_a_run_that_is_killed_and_resumed_is_one_curve(tmp_path, monkeypatch, tracker, read):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    folder, words = tmp_path / "run", ["--local", "--resume", "--track", tracker, "--set", "track_group=trial"]
    with LiveRun(folder, *words, "checkpoint.seconds=4", "evaluation.episodes=2", "--seconds", 200) as run:
        run.wait_for(lambda: "tracking in" in run.output and lines(folder) and find_checkpoint(folder).snapshot.version)
        run.line()
        run.line(lambda line: line["env_steps"] > find_checkpoint(folder).snapshot.env_steps)
        run.process.send_signal(signal.SIGKILL)
    with LiveRun(folder, *words, "--seconds", 3) as run:
        assert run.end() == 0, run.output
    assert "from after the checkpoint" in run.output
    assert list(dict.fromkeys(read(tmp_path))) == list(
        dict.fromkeys((it["env_steps"], it["updates"]) for it in lines(folder))
    )


def test_a_tracker_that_fails_does_not_stop_training(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", "nonsense://store")
    said = said_in_training(capsys, tmp_path, track="MLflow")
    assert said.count("could not send to mlflow") == 1
    assert "finished: " in said
    assert "mlflow does not have the whole run" in said


@pytest.mark.slow
def test_a_run_that_mlflow_has_lost_is_sent_again_whole(tmp_path, monkeypatch, capsys):
    from mlflow import MlflowClient

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/mlflow.db")
    monkeypatch.setattr("marl_ray.monitoring.tracking.Tracking._film", lambda *_: None)
    train(folder := tmp_path / "run")
    (folder / "tracking.json").write_text(json.dumps({"mlflow": "0" * 32}))
    assert "could not send" not in said_in_training(capsys, folder, track="mlflow", resume=True, steps=800)
    history = MlflowClient().get_metric_history(json.loads((folder / "tracking.json").read_text())["mlflow"], "updates")
    assert {it.step for it in history} == {line["env_steps"] for line in lines(folder)}


@pytest.mark.slow
def test_without_a_key_wandb_is_not_left_to_ask_for_one(tmp_path, monkeypatch):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
    with LiveRun(tmp_path / "run", "--local", "--steps", 1, "--track", "wandb", stdin=subprocess.PIPE) as run:
        assert run.end() == 0, run.output
    assert "W&B has no API key" in run.output
