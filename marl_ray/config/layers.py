"""Settings from files, presets and `key.path=value`, laid over one another."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from marl_ray.config.groups import as_section
from marl_ray.config.yaml_text import MAX_BYTES, read_value, read_yaml
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.values import Section, Values

BUDGET = ("steps", "seconds", "episodes")
TEXT = (
    "note",
    "env",
    "env_python",
    "run_dir",
    "name",
    "address",
    "init_from",
    "teacher",
    "data",
)  # taken as typed, never read as YAML
SECTIONS = ("model", "batch", "algorithm", "evaluation", "checkpoint", "env_kwargs", "groups", "constraints")
LISTS = ("wrappers", "curriculum")


def presets() -> dict[str, Path]:
    """A wheel holds the checkout's configs/ as marl_ray/presets/."""
    package = Path(__file__).parents[1]
    folder = package / "presets" if (package / "presets").is_dir() else package.parent / "configs"
    return {file.stem: file for file in sorted(folder.glob("*.yaml"))}


def read_config(name: str | Path) -> Values:
    """The settings in a YAML file, or in the preset of that name."""
    file = Path(name).expanduser()
    if not file.is_file() and file.parent in (Path(), Path("configs")):
        file = presets().get(file.stem, file)
    try:
        with file.open("rb") as stream:
            values = read_yaml(stream.read(MAX_BYTES + 1), str(name))
    except FileNotFoundError:
        known = [*presets(), *map(str, file.parent.glob("*.y*ml"))]
        raise InputError(f"there is no config file or preset {str(name)!r}. {suggest(name, known)}") from None
    except OSError as error:
        raise InputError(f"cannot read the config {name}: {error.strerror}.") from None
    if values is None:
        raise InputError(f"{name} holds no settings. To run with the defaults, leave it out.")
    if not isinstance(values, dict):
        raise InputError(f"{name} should hold 'setting: value' lines, but it holds a {type(values).__name__}.")
    # A section whose lines are all commented out reads as null.
    return {key: value for key, value in values.items() if value is not None or key not in (*SECTIONS, *LISTS, "note")}


def read_assignment(path: str, text: str, source: str) -> Values:
    """`a.b` and `3` as {"a": {"b": 3}}."""
    return nested(path, text if path in TEXT else read_value(text, source))


def nested(path: str, value: object) -> Values:
    key, _, rest = path.partition(".")
    return {key: nested(rest, value) if "." in path else value}


def merge(below: Section, above: Section) -> Values:
    merged = dict(below)
    for key, value in above.items():
        nested = isinstance(value, Mapping) and isinstance(below.get(key), Mapping)
        merged[key] = (_merge_groups if key == "groups" else merge)(below[key], value) if nested else value
    return merged


def _merge_groups(below: Section, above: Section) -> Values:
    """One layer may list a group's agents, and another give it settings."""
    sections = [name for layer in (below, above) for name, it in layer.items() if isinstance(it, Mapping)]
    first, second = (
        {name: as_section(it) if name in sections else it for name, it in layer.items()} for layer in (below, above)
    )
    return merge(first, second)


def overlay(below: Section, above: Section) -> Values:
    """`merge` for whole configs: a layer that gives a budget replaces the one below, of whatever kind."""
    if any(above.get(key) is not None for key in BUDGET):
        below = {key: value for key, value in below.items() if key not in BUDGET}
    if above.get("self_play") is True:  # the switch leaves a section below it as it is
        above = {**above, "self_play": {}}
    return merge(below, above)


def flatten(values: Section, prefix: str = "") -> Iterator[tuple[str, object]]:
    """Every setting by its dotted path."""
    for key, value in values.items():
        if isinstance(value, Mapping):
            yield from flatten(value, f"{prefix}{key}.")
        else:
            yield prefix + key, value
