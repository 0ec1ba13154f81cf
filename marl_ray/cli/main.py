"""Parses the command line, and turns errors into one message and an exit status."""

import argparse
import re
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from marl_ray.cli import check, evaluate, export, listing, record, report, sweep, tournament, train
from marl_ray.support.errors import InputError, RunError, suggest
from marl_ray.support.terminal import say

COMMANDS = {
    "train": train,
    "evaluate": evaluate,
    "tournament": tournament,
    "record": record,
    "check": check,
    "export": export,
    "sweep": sweep,
    "report": report,
    "list": listing,
}


class Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        # An abbreviation that works today would break when a later flag shares its start.
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # argparse's own takes -1e3 and -1_000 for flags

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message}. See `{self.prog} --help`.")


def _run(words: Sequence[str]) -> None:
    parser = Parser(prog="marl-ray", description="Asynchronous multi-agent reinforcement learning on Ray.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    if words and not words[0].startswith("-") and words[0] not in COMMANDS:
        raise InputError(f"unknown command {words[0]!r}. {suggest(words[0], COMMANDS)}")
    arguments, unknown = parser.parse_known_args(words)
    if unknown:
        flags = [flag for action in commands.choices[arguments.command]._actions for flag in action.option_strings]
        raise InputError(f"unknown argument {unknown[0]!r}. {suggest(unknown[0].partition('=')[0], flags)}")
    try:
        COMMANDS[arguments.command].run(arguments)
    except SystemExit as error:
        raise RunError(f"the env or a model of yours called sys.exit({error.code!r}).") from None


def main(words: Sequence[str] | None = None) -> int:
    try:
        _run(sys.argv[1:] if words is None else words)
    except (InputError, RunError) as error:
        say(f"error: {error}", aside=True)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        say("interrupted.", aside=True)
        return 130
    return 0
