"""Train a team of agents."""

import argparse

from marl_ray.algorithms.registry import parse_config
from marl_ray.cli.flags import add_set_flag, add_setting_flags, read_layers
from marl_ray.config.schema import Config
from marl_ray.support.importing import importing

FLAGS = {
    "algo": "NAME",
    "env": "ENV",
    "env_kwargs": "JSON",
    "env_python": "PATH",
    "max_episode_steps": "N",
    "self_play": "",
    "rnn": "KIND",
    "steps": "N",
    "seconds": "S",
    "episodes": "N",
    "score": "SCORE",
    "target_return": "R",
    "seed": "N",
    "workers": "N",
    "worker_cpus": "X",
    "max_lag": "K",
    "device": "DEVICE",
    "learners": "N",
    "address": "ADDR",
    "local": "",
    "run_dir": "DIR",
    "name": "NAME",
    "resume": "",
    "init_from": "RUN",
    "teacher": "PLAYER",
    "data": "PATH",
    "track": "TRACKER",
    "profile": "",
    "note": "TEXT",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_setting_flags(parser, FLAGS)
    parser.add_argument(
        "--baseline", metavar="PLAYER", action="append", help=Config.model_fields["baseline"].description
    )
    add_set_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    config = parse_config(
        read_layers(arguments, FLAGS) | ({"baseline": arguments.baseline} if arguments.baseline else {})
    )
    with importing():
        from marl_ray.runtime.trainer import Trainer

    Trainer(config).run()
