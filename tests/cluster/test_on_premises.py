"""The guide's steps, from `ray up cluster/on-premises.yaml` to `ray down`. The tests share one cluster, in order."""

import json
import shlex
import shutil
import subprocess
import sys
import time
import tomllib
from contextlib import ExitStack, suppress
from types import SimpleNamespace

import psutil
import pytest

from tests.cluster.hosts import HOME, NAMES, ROOT, VENV, Host, check_machine

pytestmark = [pytest.mark.cluster, pytest.mark.timeout(900)]

FILE = "cluster/on-premises.yaml"
BEST = 20

USER_ENV = '''
import os
import time
from pathlib import Path

from tasks import Echo

PAUSE = float(Path("envs/pause.txt").read_text())


class Traced(Echo):
    """Leaves a mark on the host that steps it, and is too slow to learn until that host is told to hurry."""

    def pay(self, actions):
        Path(f"/tmp/stepped-{os.getpid()}").touch()
        if not Path("/tmp/hurry").exists():
            time.sleep(PAUSE)
        return super().pay(actions)
'''


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    check_machine()
    folder = tmp_path_factory.mktemp("hosts")
    key, wheels = folder / "key", folder / "wheels"
    subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key], check=True)
    builder = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    builder.append("setuptools")  # a new venv's own is older than torch accepts
    subprocess.run([sys.executable, "-m", "pip", "download", "--quiet", "--dest", wheels, *builder], check=True)
    with ExitStack() as stack:
        hosts = []
        for name in NAMES:
            hosts.append(Host(folder / name, name, key, wheels))
            stack.callback(hosts[-1].pull_the_plug)
        laptop, head, *others = hosts
        laptop.become_switch()
        for host in (head, *others):
            host.plug_into(laptop)

        checkout = laptop.home / "checkout"
        shutil.copytree(ROOT, checkout, ignore=shutil.ignore_patterns(".git", ".venv*", ".*_cache", "tests"))
        (checkout / ".venv").mkdir()
        (checkout / ".venv" / "large").touch()
        shutil.copy(key, laptop.home / ".ssh" / "cluster")
        edits = {
            "HEAD_ADDRESS": head.address,
            "FIRST_ADDRESS": others[0].address,
            "SECOND_ADDRESS": others[1].address,
            "ssh_user: USER": "ssh_user: root",
            "~/.ssh/KEY": "~/.ssh/cluster",
        }
        text = (checkout / FILE).read_text()
        for placeholder, value in edits.items():
            assert placeholder in text
            text = text.replace(placeholder, value)
        (checkout / FILE).write_text(text)

        def ray(arguments, **options):
            return laptop.run(f"cd checkout && ray {arguments}", **options)

        ray(f"up --yes {FILE}")
        yield SimpleNamespace(laptop=laptop, head=head, others=others, ray=ray)


def wait_for(condition, what, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, what()
        time.sleep(0.5)


def copy_toys(folder):
    folder.mkdir()
    for name in ("tasks", "toy_base"):
        shutil.copy(ROOT / "tests" / "toys" / f"{name}.py", folder)


def metrics(run):
    file = run / "metrics.jsonl"
    return [json.loads(line) for line in file.read_text().split("\n")[:-1]] if file.exists() else []


def summary_of(cluster, note):
    summaries = [json.loads(file.read_text()) for file in (cluster.head.home / "runs").glob("*/summary.json")]
    (summary,) = (summary for summary in summaries if summary["note"] == note)
    return summary


def test_train_command_works_as_typed_from_ray_attach(cluster):
    typed = "python -m marl_ray.train --algo mappo --workers 1 --steps 1000 --note attached; exit\n"
    output = cluster.ray(f"attach {FILE}", typed=typed)
    assert "on a running Ray" in output
    assert summary_of(cluster, "attached")["env_steps"] >= 1000


def test_submitted_job_trains_an_env_from_its_working_dir(cluster):
    laptop = cluster.laptop
    copy_toys(laptop.home / "project")
    tunnel = laptop.start(f"cd checkout && ray dashboard {FILE}", laptop.folder / "tunnel.log")
    wait_for(lambda: ":8265" in laptop.run("ss --listening --tcp --numeric"), lambda: "there is no tunnel", 60)
    train = "python -m marl_ray.train --env tasks.py:Echo --workers 2 --steps 2000 --note submitted"
    cluster.ray(f"job submit --address http://localhost:8265 --working-dir ~/project -- {train}")
    for process in psutil.Process(tunnel.pid).children(recursive=True):
        with suppress(psutil.NoSuchProcess):
            process.terminate()
    assert summary_of(cluster, "submitted")["env_steps"] >= 2000


def test_dashboard_listens_on_the_heads_loopback_only(cluster):
    sockets = cluster.head.run("ss --listening --tcp --numeric --no-header sport = :8265").splitlines()
    assert [line.split()[3] for line in sockets] == ["127.0.0.1:8265"]


def test_two_learners_train_from_two_hosts(cluster):
    hosts, log = [cluster.head, *cluster.others], cluster.laptop.folder / "learners.log"
    train = "python -m marl_ray.train --algo qmix --learners 2 --workers 2 --steps 150000 --note shared"
    training = cluster.laptop.start(f"cd checkout && ray exec {FILE} {shlex.quote(train)}", log)
    wait_for(lambda: "2 learners are running" in log.read_text(), log.read_text)
    assert sum("ray::learn" in " ".join(host.processes()).lower() for host in hosts) == 2
    assert training.wait(300) == 0, log.read_text()
    summary = summary_of(cluster, "shared")
    assert (summary["status"], summary["learner_restarts"], summary["rejected_updates"]) == ("finished", 0, 0)
    assert summary["learning_updates"] >= 45


def test_users_env_trains_across_hosts_and_outlives_one(cluster):
    laptop, head, others = cluster.laptop, cluster.head, cluster.others
    envs = laptop.home / "envs"
    copy_toys(envs)
    (envs / "mine.py").write_text(USER_ENV)
    (envs / "pause.txt").write_text("0.05")
    cluster.ray(f"rsync-up {FILE} ~/envs/ '~/envs/'")

    # Three hosts have six CPUs, so five workers use every host, and fill at least one of the two others.
    train = (
        f"python -m marl_ray.train --env envs/mine.py:Traced --workers 5 --steps 200000 --target-return {BEST - 0.5} "
        "--run-dir $MARL_RAY_RUNS/echo --note survivor --set log_episodes=true"
    )
    run, log = head.home / "runs" / "echo", laptop.folder / "train.log"
    training = laptop.start(f"cd checkout && ray exec {FILE} {shlex.quote(train)}", log)

    def stepping(host):
        return len(list(host.tmp.glob("stepped-*")))

    def spread_out():
        assert training.poll() is None, log.read_text()
        learning = any(line["workers"] == 5 and line["updates"] >= 2 for line in metrics(run))
        return learning and all(map(stepping, others))

    wait_for(spread_out, log.read_text)
    for host in others:
        assert (host.home / VENV / "bin" / "marl-ray").exists()
        assert not (host.home / "marl-ray" / ".venv").exists()
        host.run(f"test ! -e {HOME}/envs && test ! -e {envs} && test ! -e {ROOT}/tests")

    for title in ("ray::learn", "ray::evaluat"):
        assert [host for host in (head, *others) if title in " ".join(host.processes()).lower()] == [head]

    survivor, victim = sorted(others, key=stepping)
    lost, before = stepping(victim), metrics(run)[-1]
    assert lost == 2
    assert before["worker_restarts"] == 0
    assert before["episode_return"] < 0.75 * BEST, "the host should die while there is still much to learn"
    victim.pull_the_plug()
    others.remove(victim)

    # Four CPUs are left, so one of the two replacements finds room.
    wait_for(lambda: any(it["worker_restarts"] == lost and it["workers"] == 4 for it in metrics(run)), log.read_text)
    for host in (head, survivor):
        (host.tmp / "hurry").touch()
    assert training.wait(300) == 0, log.read_text()

    summary = summary_of(cluster, "survivor")
    assert summary["status"] == "solved"
    # The window that solved it. The summary's is a later one, and may be a little lower.
    episodes = (run / "episodes.jsonl").read_text().splitlines()[: int(summary["solved"]["episodes"])]
    assert sum(json.loads(it)["score"] for it in episodes[-100:]) >= 100 * (BEST - 0.5)
    assert summary["evaluation_return"] == BEST
    assert (summary["worker_restarts"], summary["learner_restarts"]) == (lost, 0)
    steps = [line["env_steps"] for line in metrics(run)]
    assert steps == sorted(steps)


def test_ray_down_leaves_no_process_and_keeps_the_runs(cluster):
    hosts = [cluster.head, *cluster.others]
    wait_for(lambda: all("raylet" in " ".join(host.processes()) for host in hosts), lambda: "a host has not joined")
    runs = sorted(cluster.head.home.glob("runs/**/*"))
    cluster.ray(f"down --yes {FILE}")

    def left():
        return {host.name: lines for host in hosts if (lines := host.processes())}

    wait_for(lambda: not left(), lambda: json.dumps(left(), indent=1), 120)
    assert sorted(cluster.head.home.glob("runs/**/*")) == runs
