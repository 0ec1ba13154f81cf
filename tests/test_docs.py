"""The README's and the env guide's commands and snippets, at a small size, and every preset."""

import re
import shlex
import shutil
from pathlib import Path

import pytest

import marl_ray
from benchmarks import settings_page
from marl_ray import Config
from marl_ray.cli.main import main
from marl_ray.config.layers import presets, read_config
from marl_ray.config.yaml_text import read_yaml
from marl_ray.launch.plan import make_plan

ROOT = Path(__file__).parents[1]
SLOW_PAGES = ("controllers", "envs", "self-play", "sets", "tutorial", "variants")
SMALL = ["--local", "--steps", "300", "--set", "batch.envs=4", "evaluation.episodes=2"]


def run(line):
    words = shlex.split(line.replace("python -m marl_ray.train", "marl-ray train"), comments=True)
    if words[:2] == ["make", "install"]:  # which has brought this test here
        return 0
    assert words[0] == "marl-ray"
    few = ["--episodes", "2"]
    return main(words[1:] + {"train": SMALL, "evaluate": few, "tournament": few}.get(words[1], []))


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(pytest.param(f"docs/{it}.md", marks=pytest.mark.slow) for it in SLOW_PAGES),
    ],
)
def test_every_command_and_snippet_runs(tmp_path, monkeypatch, page):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"(?:Save this as `(.*)`:\n\n)?```(sh|python|yaml)\n((?s:.*?))```", (ROOT / page).read_text())
    assert blocks
    for file, kind, text in blocks:
        if file:
            Path(file).write_text(text)
        elif kind == "python":
            exec(text, {})
        elif kind == "yaml":
            make_plan(Config.parse(read_yaml(text, page)))
        else:
            assert [line for line in text.splitlines() if run(line)] == []


@pytest.mark.parametrize("name", presets())
def test_every_preset_fits_its_env(name):
    assert make_plan(Config.parse(read_config(name))).config.note


def test_the_reference_has_every_public_name():
    page = (ROOT / "docs" / "python.md").read_text()
    assert [name for name in marl_ray.__all__ if not re.search(rf"`{name}[`(]", page)] == []


def test_the_settings_page_is_up_to_date():
    assert settings_page.PAGE.read_text() == settings_page.page(), "run make docs"


@pytest.mark.parametrize("page", [ROOT / "README.md", *ROOT.glob("docs/*.md")], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text()):
        file = page.parent / target if target else page
        assert file.exists(), target
        if anchor:
            assert anchor in [it.lower().replace(" ", "-") for it in re.findall(r"(?m)^#+ (.*)", file.read_text())]
