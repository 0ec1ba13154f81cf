"""YAML as people type it: `3e-4` and `1_000_000` are numbers, `010` is ten, `no` is a word, and `None` is null."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import yaml

from marl_ray.support.errors import InputError

MAX_BYTES = 256 * 1024
MAX_VALUES = 50_000
MAX_DEPTH = 16

_KINDS = ("bool", "int", "float", "null", "timestamp")
_BOOL, _INT, _FLOAT, _NULL, _TIMESTAMP = (f"tag:yaml.org,2002:{kind}" for kind in _KINDS)


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


class _Dumper(yaml.SafeDumper):
    pass


for _side in (_Loader, _Dumper):
    _side.yaml_implicit_resolvers = {
        first: [(tag, pattern) for tag, pattern in resolvers if tag not in (_INT, _FLOAT, _TIMESTAMP)]
        for first, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }
    _side.add_implicit_resolver(_NULL, re.compile("None$"), ["N"])
    _side.add_implicit_resolver(_INT, re.compile(r"[-+]?\d+(_\d+)*$"), list("-+0123456789"))
    _side.add_implicit_resolver(
        _FLOAT,
        re.compile(r"[-+]?((\d+(_\d+)*(\.\d*)?|\.\d+)([eE][-+]?\d+)?|\.(inf|Inf|INF|nan|NaN|NAN))$"),
        list("-+.0123456789"),
    )
_Loader.yaml_implicit_resolvers = {  # the dumper still quotes `no` and `on`, for other programs' sake
    first: [(tag, re.compile("(?i:true|false)$") if tag == _BOOL else pattern) for tag, pattern in resolvers]
    for first, resolvers in _Loader.yaml_implicit_resolvers.items()
}
_Loader.add_constructor(_INT, lambda _, node: int(node.value))


def read_yaml(text: str | bytes, source: str) -> Any:
    """The value of a YAML or JSON text. `source` names it in errors."""
    if len(text) > MAX_BYTES:
        raise InputError(f"{source} is larger than the limit of {MAX_BYTES // 1024} KiB.")
    try:
        _check_extent(text, source)
        return yaml.load(text, _Loader)
    except InputError:
        raise
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = " ".join(filter(None, [error.context and f"{error.context},", error.problem]))
        spaces = "\N{NO-BREAK SPACE}" in (text if isinstance(text, str) else text.decode(errors="replace"))
        hint = " It holds no-break spaces, as text from a web page does. Replace them with plain ones." * spaces
        raise InputError(f"{source}{line} is not valid YAML: {problem}.{hint}") from None
    except (yaml.YAMLError, ValueError) as error:
        raise InputError(f"{source} is not valid YAML: {str(error).splitlines()[0]}.") from None


def read_value(text: str, source: str) -> object:
    """A value from the command line, where people type Python's dicts and tuples as well as JSON and YAML."""
    if len(text) <= MAX_BYTES and "(" in text and text.lstrip().startswith(("{", "[", "(")):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            text = json.dumps(ast.literal_eval(text.strip()), ensure_ascii=False)
    return read_yaml(text, source)


def _check_extent(text: str | bytes, source: str) -> None:
    """Refuse deep or alias-inflated documents from their events, before anything is built."""
    values, anchored = 0, {}
    opened: list[tuple[str | None, int]] = []
    for event in yaml.parse(text, _Loader):
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append((event.anchor, values))
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, start = opened.pop()
            anchored[anchor] = values - start
        elif isinstance(event, yaml.AliasEvent):
            if any(anchor == event.anchor for anchor, _ in opened):
                raise InputError(f"{source} has the alias *{event.anchor} inside its own anchor.")
            values += anchored.get(event.anchor, 0)
        elif isinstance(event, yaml.ScalarEvent) and not event.style and re.fullmatch(r"\(-?[\d.]+", event.value):
            raise InputError(f"{source} has a tuple that begins {event.value!r}. Write it as a list, such as [3, 4].")
        values += 1
        if len(opened) > MAX_DEPTH:
            raise InputError(f"{source} is nested deeper than the limit of {MAX_DEPTH} levels.")
        if values > MAX_VALUES:
            raise InputError(f"{source} holds more than the limit of {MAX_VALUES:,} values.")


def write_yaml(values: object) -> str:
    return yaml.dump(values, Dumper=_Dumper, sort_keys=False, allow_unicode=True)
