"""Play an env at random, describe it, and name each breach of its contract."""

import argparse

from marl_ray.algorithms.registry import parse_config
from marl_ray.cli.flags import add_set_flag, add_setting_flags, read_count, read_layers
from marl_ray.config.schema import Config
from marl_ray.support.errors import RunError
from marl_ray.support.importing import importing
from marl_ray.support.terminal import say

FLAGS = {"env_kwargs": "JSON", "env_python": "PATH", "max_episode_steps": "N"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help=Config.model_fields["env"].description)
    parser.add_argument("--episodes", metavar="N", help="Default: 5.")
    add_setting_flags(parser, FLAGS)
    add_set_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    episodes = read_count("--episodes", arguments.episodes, 5, 10_000)
    config = parse_config(read_layers(arguments, FLAGS) | {"env": arguments.env})

    with importing():
        from marl_ray.analysis.description import describe_env

    rows, harmful = describe_env(config, episodes)
    say(*(f"{name:<11} {text}" for name, text in rows))
    if harmful:
        raise RunError(f"{config.env} breaks its contract in {harmful} harmful way{'s' * (harmful > 1)}.")
