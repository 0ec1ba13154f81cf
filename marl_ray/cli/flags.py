"""Flags made from the typed settings."""

import argparse
from collections.abc import Mapping

from marl_ray.config.layers import merge, overlay, read_assignment, read_config
from marl_ray.config.players import MOST_POSITIONS
from marl_ray.config.schema import Config
from marl_ray.support.errors import InputError
from marl_ray.support.values import Values


def add_setting_flags(parser: argparse._ActionsContainer, flags: Mapping[str, str], defaults: bool = True) -> None:
    """One flag for each setting in `flags`, which gives the placeholders for their values."""
    for name, placeholder in flags.items():
        field = Config.model_fields[name]
        default = f" Default: {field.default!r}." if defaults and type(field.default) in (str, int, float) else ""
        kind: Values = {"metavar": placeholder} if placeholder else {"action": "store_const", "const": "true"}
        parser.add_argument(_flag(name), help=f"{field.description}{default}".replace("%", "%%"), **kind)


def read_setting_flags(arguments: argparse.Namespace, flags: Mapping[str, str]) -> Values:
    values: Values = {}
    for name in flags:
        if (text := getattr(arguments, name)) is not None:
            values = merge(values, read_assignment(name, text, _flag(name)))
    return values


def add_run_arguments(parser: argparse.ArgumentParser, any_player: bool = True) -> None:
    """For the commands that load a trained policy."""
    more = " With --env, also `random` or a controller as file.py:name." if any_player else ""
    parser.add_argument("run", metavar="RUN", help=f"A run folder, for its latest checkpoint, or one checkpoint.{more}")
    parser.add_argument("--best", action="store_true", help="Take the run's best checkpoint instead.")
    parser.add_argument("--model", metavar="FILE:CLASS", help="The model, for a run that has one of your own.")


def add_style_flags(parser: argparse.ArgumentParser, epsilon: bool = False) -> None:
    """`explore` is then True, False, or None for each run's own way."""
    style = parser.add_mutually_exclusive_group()
    sampling = "Sample actions as in training. By default, a run plays as it did for its score."
    style.add_argument("--explore", action="store_const", const=True, help=sampling)
    greedy = "Take the likeliest action."
    style.add_argument("--greedy", action="store_const", const=False, dest="explore", help=greedy)
    if epsilon:
        style.add_argument(
            "--epsilon", metavar="P", help="Take the likeliest action, or with this chance a random one."
        )


def add_set_flag(parser: argparse._ActionsContainer) -> None:
    example = "Any setting, such as algorithm.epochs=2 or model.hidden=[128,128]."
    parser.add_argument("--config", metavar="FILE", help="A YAML file of settings, or a preset. Flags override it.")
    parser.add_argument("--set", metavar="KEY.PATH=VALUE", action="extend", nargs="+", default=[], help=example)


def read_layers(arguments: argparse.Namespace, flags: Mapping[str, str]) -> Values:
    """--config, under the flags, under --set."""
    given = read_setting_flags(arguments, flags)
    for assignment in arguments.set:
        path, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set takes key.path=value, but {assignment!r} has no '='.")
        given = merge(given, read_assignment(path.strip(), text, f"--set {path}"))
    return overlay(read_config(arguments.config) if arguments.config else {}, given)


def add_search_flag(parser: argparse.ArgumentParser, default: str) -> None:
    what = "Positions that a run on a board looks ahead at, for each move. 0 plays its network alone."
    parser.add_argument("--search", metavar="N", help=f"{what} Default: {default}.")


def read_search(arguments: argparse.Namespace) -> int | None:
    return None if arguments.search is None else read_count("--search", arguments.search, 0, MOST_POSITIONS, least=0)


def read_count(flag: str, text: str | None, default: int, most: int, least: int = 1) -> int:
    count = default if text is None else read_assignment("count", text, flag)["count"]
    if isinstance(count, bool) or not isinstance(count, int | float) or not least <= count <= most or count % 1:
        raise InputError(f"{flag} cannot be {text!r}: give a whole number from {least} to {most:,}.")
    return int(count)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")
