"""Run folders on an S3 server on loopback."""

import json
import re
import subprocess
import sys

import boto3
import pytest
from moto.server import ThreadedMotoServer

from marl_ray import InputError, load_policy
from marl_ray.cli.main import main
from marl_ray.runs.folder import RunFolder, find_checkpoint
from marl_ray.runs.lease import Lease
from marl_ray.runs.remote import Mirror
from tests.live import until
from tests.making import train
from tests.toys import toy


@pytest.fixture(scope="module")
def s3():
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.get_host_and_port()[1]}")
        for name, value in {"ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b", "DEFAULT_REGION": "us-east-1"}.items():
            patch.setenv(f"AWS_{name}", value)
        client = boto3.client("s3")
        client.create_bucket(Bucket="lab")
        yield client
    server.stop()


def stored(s3, run):
    listed = s3.list_objects_v2(Bucket="lab", Prefix=f"{run}/").get("Contents", [])
    return [it["Key"].removeprefix(f"{run}/") for it in listed]


def test_train_resume_and_evaluate(s3, capsys, monkeypatch):
    first = train("s3://lab/one", checkpoint={"steps": 100}, steps=800)
    with pytest.raises(InputError, match="already holds a run"):
        train("s3://lab/one")
    second = train("s3://lab/one", resume=True, steps=1600)
    assert second["updates"] > first["updates"]
    metrics = s3.get_object(Bucket="lab", Key="one/metrics.jsonl")["Body"].read().splitlines()
    steps = [json.loads(line)["env_steps"] for line in metrics]
    assert (steps, steps[-1]) == (sorted(steps), second["env_steps"])
    assert first["env_steps"] in steps
    assert sum(key.startswith("checkpoints/step-") and key.endswith("json") for key in stored(s3, "one")) == 3
    assert "lease" not in stored(s3, "one")
    assert main(["evaluate", "s3://lab/one", "--json", "--episodes", "4"]) == 0
    assert json.loads(capsys.readouterr().out)["env_steps"] == second["env_steps"]
    assert load_policy("s3://lab/one", best=True).act({"agent_0": [1, 0, 0]}).keys() == {"agent_0"}
    monkeypatch.setenv("MARL_RAY_RUNS", "s3://lab")
    assert main(["list"]) == 0
    assert re.search(rf"one +mappo .* finished +{second['env_steps']:,}", capsys.readouterr().out)


@pytest.mark.slow
def test_a_live_runs_lease_keeps_others_out_and_a_dead_runs_does_not(s3):
    with RunFolder("s3://lab/two", resume=True) as holder:
        holder.claim()
        with pytest.raises(InputError, match="another run is writing"):
            train("s3://lab/two", resume=True)
    s3.put_object(Bucket="lab", Key="two/lease", Body=b"left by a killed run")
    s3.put_object(Bucket="lab", Key="two/checkpoints/step-000000009999/policy.safetensors", Body=b"half")
    assert train("s3://lab/two", resume=True)["status"] == "finished"
    assert not [key for key in stored(s3, "two") if "9999/" in key]


def test_a_missing_bucket_is_bad_input(s3):
    with pytest.raises(InputError, match="cannot use s3://nowhere/run"):
        train("s3://nowhere/run")


@pytest.mark.slow
def test_a_sweep_one_trial_at_a_time_its_resume_and_its_report(s3, tmp_path):
    words = ["--out", "s3://lab/many", "--env", toy("tasks:Echo"), "--steps", "3000", "--concurrent", "1"]
    command = [sys.executable, "-m", "marl_ray", "sweep", "--address", "local", *words]
    said = [
        subprocess.run([*command, *more], capture_output=True, text=True)
        for more in (["--seeds", "2"], [], ["--seeds", "3", "--resume"])
    ]
    assert [it.returncode for it in said] == [0, 2, 0], said
    assert "already holds a sweep" in said[1].stderr
    assert "3 trials in s3://lab/many, 1 to run" in said[2].stdout
    assert "lease" not in stored(s3, "many")
    first, second = (
        s3.head_object(Bucket="lab", Key=f"many/000-seed={it}") for it in ("0/summary.json", "1/provenance.jsonl")
    )
    assert first["LastModified"] <= second["LastModified"]
    assert main(["report", "s3://lab/many", "--out", str(tmp_path)]) == 0
    assert len((tmp_path / "runs.csv").read_text().splitlines()) == 1 + 3


def test_a_name_may_be_in_any_script(s3):
    assert train("s3://lab/prüfung 一")["status"] == "finished"
    assert "summary.json" in stored(s3, "prüfung 一")
    assert load_policy("s3://lab/prüfung 一")


def test_a_long_log_is_not_sent_again_whole_and_reads_back_whole(s3, tmp_path, monkeypatch):
    (log := tmp_path / "a/metrics.jsonl").parent.mkdir()
    log.write_bytes(b"{}\n" * 10_000)
    (mirror := Mirror("s3://lab/log", log.parent)).upload()
    sent, write = [], mirror._write
    monkeypatch.setattr(mirror, "_write", lambda name, data: (sent.append(len(data)), write(name, data)))
    for number in range(30):
        with log.open("a") as stream:
            stream.write(f"{number:99}\n")
        mirror.upload()
        Mirror("s3://lab/log", tmp_path / "b").download()
        assert (tmp_path / "b/metrics.jsonl").read_bytes() == log.read_bytes()
    assert sum(sent) < 3 * 30_000
    mirror.upload(whole=True)
    assert list(filter(None, stored(s3, "log"))) == ["metrics.jsonl"]


def test_a_checkpoint_that_is_pruned_while_it_is_read_gives_way_to_the_next(s3, monkeypatch):
    steps, read = train("s3://lab/live", checkpoint={"steps": 100})["env_steps"], Mirror.read
    oldest = min(key for key in stored(s3, "live") if key.startswith("checkpoints/step-")).rpartition("/")[0]

    def pruning(mirror, name):
        for key in [key for key in stored(s3, "live") if key.startswith(oldest)]:
            s3.delete_object(Bucket="lab", Key=f"live/{key}")
        return read(mirror, name)

    monkeypatch.setattr(Mirror, "read", pruning)
    assert find_checkpoint("s3://lab/live").snapshot.env_steps == steps


def test_a_lease_is_written_again_only_when_somebody_asks(monkeypatch):
    monkeypatch.setattr("marl_ray.runs.lease.LOOK_SECONDS", 0.2)
    writes, reads = [b""], []
    holder, newcomer = (
        Lease(lambda _: reads.append(1) or writes[-1], lambda _, it: writes.append(it)) for _ in range(2)
    )
    assert holder.acquire()
    until(lambda: len(reads) > 5)
    assert len(writes) == 2
    assert not newcomer.acquire()
    assert holder.release()
