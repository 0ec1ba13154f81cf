"""Write a trained policy as an ONNX file, which plays without this package."""

import argparse
from pathlib import Path

from marl_ray.cli.flags import add_run_arguments
from marl_ray.support.importing import importing
from marl_ray.support.terminal import say


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser, any_player=False)
    parser.add_argument("--onnx", metavar="FILE", required=True, help="The file to write.")
    parser.add_argument("--greedy", action="store_true", help="Take the likeliest action, even if the run samples.")
    parser.add_argument(
        "--probabilities", action="store_true", help="Also give each action's chance, as a self-play run always does."
    )


def run(arguments: argparse.Namespace) -> None:
    with importing():
        from marl_ray.analysis.export import export_onnx
        from marl_ray.models.restoring import restore_policy
        from marl_ray.runs.folder import find_checkpoint

    checkpoint = find_checkpoint(arguments.run, arguments.best)
    policy, file = restore_policy(checkpoint, arguments.model), Path(arguments.onnx).expanduser()
    sample, probabilities = (
        checkpoint.samples and not arguments.greedy,
        checkpoint.self_played or arguments.probabilities,
    )
    lines = export_onnx(policy, checkpoint.spec, file, sample, probabilities)
    say(f"wrote {arguments.onnx}", *lines)
