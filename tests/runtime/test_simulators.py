"""Real simulators on Ray."""

import json
import signal
import subprocess
import sys

import psutil
import pytest

from tests.live import LiveRun, free_ports, until
from tests.toys import toy

pytestmark = pytest.mark.slow


def test_one_copy_to_a_process_with_a_port_trains_and_evaluates_through_kills(tmp_path, address):
    kwargs = json.dumps({"port": free_ports(), "wire": str(wire := tmp_path / "wire")})
    words = ["--env", toy("as_written:Simulator"), "--env-kwargs", kwargs, "--address", address, "--workers", 2]
    with LiveRun(tmp_path / "ports", *words, "--seconds", 250, "--set", "isolate_envs=true") as run:
        run.line(lambda line: line["workers"] == 2 and line["updates"])
        copies = psutil.Process(run.actors()["worker-1"]).children()
        run.kill("worker-1")
        until(lambda: not any(it.is_running() and it.status() != psutil.STATUS_ZOMBIE for it in copies), 20)
        run.wait_for(lambda: "is back" in run.output)
        wire.touch()
        run.wait_for(lambda: not wire.exists())
        last = run.line(lambda line: line.get("evaluation/score") == 10 and line["score"] > 9)
        assert run.end(signal.SIGINT) == 0
    assert len(copies) >= 4
    assert last["worker_restarts"] == 1
    played = subprocess.check_output([sys.executable, "-m", "marl_ray", "evaluate", run.folder, "--json"])
    assert json.loads(played)["score"] == 10


@pytest.mark.parametrize("ending", ["budget", "Ctrl-C", "failure"])
def test_envs_are_on_a_main_thread_and_closed_however_the_run_ends(tmp_path, address, ending):
    (held := tmp_path / "held").mkdir()
    kwargs = json.dumps({"folder": str(held), "fail_at": 3 if ending == "failure" else None})
    words = ["--env", toy("as_written:Logged"), "--env-kwargs", kwargs, "--address", address, "--workers", 2]
    with LiveRun(tmp_path / "closing", *words, "--steps", 10**7 if ending == "Ctrl-C" else 3000) as run:
        if ending == "Ctrl-C":
            run.line(lambda line: line["workers"] == 2 and line["updates"])
        assert run.end(signal.SIGINT if ending == "Ctrl-C" else None) == (ending == "failure"), run.output
    assert len(held.with_suffix(".made").read_text().split()) >= 32
    assert not list(held.iterdir())
