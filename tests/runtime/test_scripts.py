"""Envs, models and algorithms that are defined where they are trained: in a script or a notebook."""

import json
import subprocess
import sys
import threading
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from nbclient.util import run_sync

from marl_ray import Config, InputError, Trainer
from marl_ray.cli.main import main
from marl_ray.envs.naming import find_factory
from marl_ray.runs.folder import find_checkpoint
from tests.live import until
from tests.making import EXAMPLES, lines, plan, train
from tests.toys import toy

Crowd = find_factory(toy("as_written:Crowd"))


@pytest.mark.slow
def test_a_scripts_classes_and_registered_ids_reach_the_workers(tmp_path, address):
    script = Path(__file__).parents[1] / "toys" / "script.py"
    done = subprocess.run([sys.executable, script, tmp_path, address], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in ("objects finished 5.0 0", "gymnasium finished 7.0 0", "isolated finished 7.0 0", "rllib finished"):
        assert done.stdout.count(line) == 1


def test_a_run_of_an_object_holds_no_code_and_asks_for_it_again(tmp_path, capsys):
    train(tmp_path, env=lambda: Crowd(2))
    assert "env: __main__:lambda\n" in (tmp_path / "config.yaml").read_text()
    assert main(["evaluate", str(tmp_path)]) == 2
    assert "a run folder holds no code" in capsys.readouterr().err
    assert main(["evaluate", str(tmp_path), "--env", toy("as_written:Cue"), "--episodes", "2"]) == 0
    with pytest.raises(InputError, match="Give it again"):
        Trainer(Config(run_dir=tmp_path, resume=True, local=True)).run()
    assert train(tmp_path, env=lambda: Crowd(2), resume=True, steps=600)["env_steps"] >= 600


def test_configs_keep_their_own_objects_though_the_names_are_alike():
    two, three = (Config(env=lambda size=size: Crowd(size)) for size in (2, 3))
    assert [len(plan(env=it.env).spec.agents) for it in (two, three)] == [2, 3]


def test_a_class_from_a_file_is_stored_by_that_file():
    assert Config(env=Crowd).env == toy("as_written:Crowd")


def test_an_object_that_cannot_travel_is_refused_before_ray_starts(tmp_path):
    lock = threading.Lock()
    with pytest.raises(InputError, match="cannot be sent to other processes"):
        train(tmp_path, env=lambda: lock and Crowd(2), local=False, address="127.0.0.1:1")


def outputs(book):
    return [output for cell in book.cells for output in cell.get("outputs", ())]


@pytest.mark.slow
def test_the_example_notebook_runs_in_a_real_kernel(tmp_path, address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    book, updates = nbformat.read(EXAMPLES / "curriculum.ipynb", 4), []
    for cell in book.cells:  # on any machine, the run then lasts for several lines of progress
        cell.source = cell.source.replace("self.steps += 1", "self.steps += 1; import time; time.sleep(3e-4)")

    class Watching(NotebookClient):
        def process_message(self, message, *rest):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *rest)

    Watching(book, timeout=250, resources={"metadata": {"path": tmp_path}}).execute()
    text = "".join(it.get("text", "") for it in outputs(book))
    assert "on a running Ray" in text
    assert "stage 3 of 3" in text
    assert "met after" in text
    assert any("image/png" in it.get("data", {}) for it in outputs(book))
    assert sum("steps/s" in it for it in updates) > 2


@pytest.mark.slow
def test_interrupting_the_kernel_saves(tmp_path):
    settings = f"env={toy('as_written:Cue')!r}, seconds=200, address='local', workers=1, run_dir={str(tmp_path)!r}"
    cells = [
        "from marl_ray import Config, Trainer",
        f"summary = Trainer(Config({settings})).run()",
        "summary['status']",
    ]
    client = NotebookClient(nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells))), timeout=250)

    def interrupt():
        until(lambda: lines(tmp_path))
        run_sync(client.km.interrupt_kernel)()

    threading.Thread(target=interrupt, daemon=True).start()
    assert outputs(client.execute())[-1]["data"]["text/plain"] == "'interrupted'"
    steps = json.loads((tmp_path / "summary.json").read_text())["env_steps"]
    assert find_checkpoint(tmp_path).snapshot.env_steps == steps > 0
