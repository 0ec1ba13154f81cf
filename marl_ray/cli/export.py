"""Write a trained policy as an ONNX file, which plays without this package."""

import argparse
from pathlib import Path

from marl_ray.cli.flags import add_run_arguments
from marl_ray.support.terminal import printable


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--onnx", metavar="FILE", required=True, help="The file to write.")


def run(arguments: argparse.Namespace) -> None:
    from marl_ray.analysis.export import export_onnx
    from marl_ray.policy import restore_policy
    from marl_ray.runs.folder import find_checkpoint

    checkpoint = find_checkpoint(arguments.run, arguments.best)
    lines = export_onnx(restore_policy(checkpoint, arguments.model), checkpoint.spec, Path(arguments.onnx).expanduser())
    print(printable("\n".join([f"wrote {arguments.onnx}", *lines])))
