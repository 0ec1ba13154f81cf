"""Play a trained policy or a controller, and report its returns beside those of any baselines."""

import argparse

from marl_ray.cli.flags import (
    add_run_arguments,
    add_search_flag,
    add_setting_flags,
    add_style_flags,
    read_count,
    read_search,
    read_setting_flags,
)
from marl_ray.config.players import POSITIONS
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import read_yaml
from marl_ray.support.errors import InputError
from marl_ray.support.importing import importing
from marl_ray.support.values import Section

FLAGS = {
    "env": "ENV",
    "env_kwargs": "JSON",
    "env_python": "PATH",
    "max_episode_steps": "N",
    "seed": "N",
    "score": "SCORE",
}
MAX_EPISODES, WATCHED_EPISODES = 1_000_000, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--episodes", metavar="N", help=f"Default: 100, or {WATCHED_EPISODES} with --video or --show.")
    baseline = "Also let random play, a run or a controller as file.py:name play the same episodes, and compare."
    parser.add_argument("--baseline", metavar="PLAYER", action="append", default=[], help=baseline)
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    add_style_flags(parser, epsilon=True)
    add_search_flag(parser, f"{POSITIONS} with --play, where the game can be copied")
    parser.add_argument(
        "--exploitability", action="store_true", help="Also find what a best response wins, in a small OpenSpiel game."
    )
    parser.add_argument("--video", metavar="FILE", help="Record the episodes as a .gif or an .mp4.")
    parser.add_argument("--show", action="store_true", help="Play them in a window.")
    parser.add_argument(
        "--play",
        metavar="SEAT=RUN",
        action="append",
        default=[],
        help="Give a side, a group or one agent to another run, `random`, `human`, or a controller as file.py:name.",
    )
    parser.add_argument(
        "--save", action="store_true", help="Keep the score in the run's folder, for `marl-ray report`."
    )
    add_setting_flags(instead := parser.add_argument_group("in place of the run's own settings"), FLAGS, defaults=False)
    instead.add_argument("--max-entities", metavar="N", help="The most entities in a set, as model.max_entities.")


def run(arguments: argparse.Namespace) -> None:
    watching = bool(arguments.video or arguments.show)
    playing = any(it.lower().endswith("=human") for it in arguments.play)
    usual = 1 if playing else WATCHED_EPISODES if watching else 100
    count = read_count("--episodes", arguments.episodes, usual, MAX_EPISODES)
    given, search = read_setting_flags(arguments, FLAGS), read_search(arguments)
    if search is None and (not arguments.play or arguments.exploitability):
        search = 0
    if search and arguments.exploitability:
        raise InputError("--exploitability is of the network alone, so it cannot go with --search.")
    Config.parse(given)
    if arguments.save:
        _check_saving(arguments, given)
    if arguments.max_entities:
        given["model"] = {"max_entities": read_yaml(arguments.max_entities, "--max-entities")}

    with importing():
        from marl_ray.cli.evaluating import evaluate

    evaluate(arguments, given, count, search)


def _check_saving(arguments: argparse.Namespace, given: Section) -> None:
    """A saved score stands in a report for the run's own final weights, on its own task."""
    other = [name for name in ("best", "explore", "epsilon", "play", "search") if getattr(arguments, name)]
    other += [name for name in given if name not in ("seed", "env_python")]
    if other:
        flag = other[0].replace("_", "-")
        raise InputError(
            f"--save keeps the score of the run's own final weights and task, so it cannot go with --{flag}."
        )
