"""A run keeps the user's code, and a report pools only runs whose code was the same."""

import csv
import shutil
from pathlib import Path

from marl_ray.cli.main import main
from marl_ray.runs.code import fingerprint, sources_of
from tests.making import said_in_training, train
from tests.toys import toy

MINE = """
from marl_ray.algorithms.ppo import Mappo
from tweaks import SCALE
class Mine(Mappo):
    scale = SCALE
"""


def written(folder, scale, comment=""):
    folder.mkdir(exist_ok=True)
    (folder / "mine.py").write_text(MINE + comment)
    (folder / "tweaks.py").write_text(f"SCALE = {scale}\n")
    (folder / "unused.py").write_text(f"NOTE = {comment!r}\n")
    return f"{folder}/mine.py:Mine"


def test_the_hash_follows_what_the_code_imports_and_not_its_comments(tmp_path):
    assert sources_of(written(tmp_path, 1)).keys() == {"mine.py", "tweaks.py"}
    hashes = [fingerprint(sources_of(written(tmp_path, *it))) for it in [(1,), (1, "# hm\r\n"), (2,)]]
    assert hashes[0] == hashes[1] != hashes[2]
    assert sources_of("mappo") == sources_of("simple_spread") == sources_of("mpe2.simple_v3") == sources_of("") == {}


def test_a_report_keeps_edited_code_apart_and_pools_moved_code(tmp_path, capsys):
    for seed, (place, scale) in enumerate([("here", 1), ("there", 1), ("here", 2), ("there", 2)]):
        train(tmp_path / f"runs/{seed}", algo=written(tmp_path / place, scale), seed=seed)
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path / "out")]) == 0
    methods = {row["seed"]: row["method"] for row in csv.DictReader((tmp_path / "out/runs.csv").open())}
    assert methods["0"] == methods["1"] != methods["2"] == methods["3"]
    assert "different code for mine.py:Mine" in capsys.readouterr().out
    assert [it.read_text() for it in tmp_path.glob("runs/0/code/*/tweaks.py")] == ["SCALE = 1\n"]
    (copy,) = tmp_path.glob("runs/0/code/*/tasks.py")
    assert copy.read_bytes() == Path(toy("tasks:Echo").partition(":")[0]).read_bytes()


def test_a_run_that_resumes_with_other_code_is_like_neither(tmp_path, capsys):
    train(tmp_path / "runs/a", algo=written(tmp_path, 1))
    shutil.copytree(tmp_path / "runs/a", tmp_path / "runs/b")
    assert "code of algo has changed" in said_in_training(
        capsys, tmp_path / "runs/b", algo=written(tmp_path, 2), resume=True
    )
    train(tmp_path / "runs/c", algo=written(tmp_path, 2))
    assert main(["report", str(tmp_path / "runs"), "--out", str(tmp_path / "out")]) == 0
    assert len({row["method"] for row in csv.DictReader((tmp_path / "out/runs.csv").open())}) == 3
