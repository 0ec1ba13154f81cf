"""Each query of the shipped Grafana dashboard, put to a real Prometheus that scrapes a live run."""

import json
import re
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from marl_ray.monitoring.prometheus import EXPORTED
from tests.live import LiveRun, until
from tests.making import lines

DASHBOARD = json.loads((Path(__file__).parents[2] / "cluster" / "grafana.json").read_text())
QUERIES = {
    re.search(r"ray_marl_(\w+)", target["expr"])[1]: target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel["targets"]
}


@contextmanager
def prometheus(config, data):
    """Yields a function that calls its HTTP API, and gives None until it is up."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"

    def ask(path, **arguments):
        try:
            with build_opener(ProxyHandler({})).open(f"http://{address}/api/v1/{path}?{urlencode(arguments)}") as reply:
                return json.load(reply)["data"]
        except OSError:
            return None

    flags = [f"--config.file={config}", f"--storage.tsdb.path={data}", f"--web.listen-address={address}"]
    with subprocess.Popen(["prometheus", *flags], stderr=subprocess.DEVNULL) as process:
        try:
            yield ask
        finally:
            process.kill()


def test_the_dashboard_shows_every_metric():
    assert QUERIES.keys() == EXPORTED.keys()


@pytest.mark.monitoring
def test_each_query_gives_a_value_that_the_run_logged(tmp_path, monkeypatch):
    assert shutil.which("prometheus"), "prometheus is missing. On Debian: apt-get install prometheus"
    with tempfile.TemporaryDirectory(prefix="ray") as ray_folder:
        monkeypatch.setenv("RAY_TMPDIR", ray_folder)
        with LiveRun(tmp_path / "watched", "--address", "local", "--workers", 2, "--seconds", 250) as run:
            run.line(lambda line: line["workers"] == 2)
            family = psutil.Process(run.process.pid).children(recursive=True)
            next(it for it in family if re.match("ray::(worker-|Worker|collect)", " ".join(it.cmdline()))).kill()
            run.line(lambda line: line["workers"] == 2 and line["worker_restarts"] == 1)
            # As docs/monitoring.md has it: Ray's own file, and the token that Ray's exporters ask for.
            rays = Path(ray_folder, "ray/session_latest/metrics/prometheus/prometheus.yml").read_text()
            config = tmp_path / "prometheus.yml"
            config.write_text(f"{rays}  authorization: {{credentials_file: {Path.home()}/.ray/auth_token}}\n")
            with prometheus(config, tmp_path / "data") as ask:

                def answers(name):
                    return (ask("query", query=QUERIES[name].replace("$run", "watched")) or {}).get("result", [])

                until(lambda: [it["value"][1] for it in answers("worker_restarts")] == ["1"])
                shown = {name: answers(name) for name in QUERIES}
                listing = DASHBOARD["templating"]["list"][1]["query"]
                series, label = re.fullmatch(r"label_values\((\w+), (\w+)\)", listing).groups()
                assert ask(f"label/{label}/values", **{"match[]": series}) == ["watched"]
            assert run.end(signal.SIGINT) == 0
    for name, (answer,) in shown.items():
        assert answer["metric"] == {"run": "watched"}
        assert pytest.approx(float(answer["value"][1])) in [line.get(name) for line in lines(run.folder)], name
