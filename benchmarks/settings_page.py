"""Writes docs/settings.md from the typed settings."""

import json
from pathlib import Path

from marl_ray import Config, Settings
from marl_ray.algorithms.registry import ALGORITHMS, find_algorithm
from marl_ray.support.settings import section_of
from marl_ray.sweeps.search import Sweep

PAGE = Path(__file__).parents[1] / "docs" / "settings.md"
INTRODUCTION = """# Settings

Defaults lie under a `--config` file or preset, which lies under flags and `--set key.path=value`. A run's `config.yaml`
has every value that it used. `make docs` writes this page from the typed settings.

A config file is YAML of at most 256 KiB, 50,000 values and 16 levels. `3e-4` and `1_000_000` are numbers, names are
read in any case, and a repeated key is an error.
"""
FOLLOWING = """Some defaults follow the env, as [Defaults](defaults.md) says. The rest are these."""


def rows(kind: type[Settings], prefix: str = "") -> dict[str, str]:
    found = {}
    for name, field in kind.model_fields.items():
        default = field.get_default(call_default_factory=True)
        if not isinstance(default, Settings):
            shown, meaning = (
                "" if default is None else f"`{json.dumps(default)}`",
                field.description.replace("|", "\\|"),
            )
            found[prefix + name] = f"| `{prefix}{name}` | {shown} | {meaning} |"
        if section := section_of(field):
            found |= rows(section, f"{name}.")
    return found


def table(title: str, lines: list[str]) -> str:
    return "\n".join([title, "", "| setting | default | meaning |", "|---|---|---|", *lines, ""])


def page() -> str:
    users: dict[str, list[str]] = {}
    for algo in ALGORITHMS:
        for line in rows(find_algorithm(algo).settings_type, "algorithm.").values():
            users.setdefault(line, []).append(algo)
    families = sorted(dict.fromkeys(map(tuple, users.values())), key=lambda names: len(names) < len(ALGORITHMS))
    parts = [INTRODUCTION, table("## The run", list(rows(Config).values())), f"## The algorithm\n\n{FOLLOWING}\n"]
    for names in families:
        title = "All" if len(names) == len(ALGORITHMS) else ", ".join(names)
        parts.append(table(f"### {title}", [line for line in users if tuple(users[line]) == names]))
    return "\n".join([*parts, table("## A sweep's file", list(rows(Sweep).values()))])


if __name__ == "__main__":
    PAGE.write_text(page())
