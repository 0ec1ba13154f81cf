"""Write a player's episodes as a Parquet dataset, which `train --data` learns from."""

import argparse
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import TYPE_CHECKING

from marl_ray.cli.flags import add_run_arguments, add_setting_flags, add_style_flags, read_count, read_setting_flags
from marl_ray.config.schema import Config
from marl_ray.support.errors import InputError
from marl_ray.support.importing import importing
from marl_ray.support.terminal import number, say
from marl_ray.support.user_code import blaming

if TYPE_CHECKING:
    import numpy as np

    from marl_ray.data.spec import Spec
    from marl_ray.rollout.players import Entrant

FLAGS = {"env": "ENV", "env_kwargs": "JSON", "env_python": "PATH", "max_episode_steps": "N", "seed": "N"}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--out", metavar="DIR", required=True, help="A new or empty folder for the files.")
    parser.add_argument("--episodes", metavar="N", help="Default: 100.")
    parser.add_argument("--workers", metavar="N", help="Processes that play, each into a file of its own. Default: 1.")
    add_style_flags(parser)
    add_setting_flags(parser.add_argument_group("in place of a run's own settings"), FLAGS, defaults=False)


def run(arguments: argparse.Namespace) -> None:
    count = read_count("--episodes", arguments.episodes, 100, 10_000_000)
    workers = min(count, read_count("--workers", arguments.workers, 1, 1024))
    given, out = read_setting_flags(arguments, FLAGS), Path(arguments.out).expanduser()
    if out.exists() and (not out.is_dir() or any(out.glob("[!.]*"))):
        raise InputError(f"{out} is not an empty folder. Give another --out.")

    with importing():
        import numpy as np

        from marl_ray.analysis.subject import find_subject
        from marl_ray.rollout.players import ready_to_send

    entrant, config, spec = find_subject(arguments.run, arguments.best, given)
    if any(group.sets.shapes for group in spec.groups):
        raise InputError("a dataset cannot hold sets or graphs, which this env's agents observe.")
    job = partial(_share, ready_to_send(entrant, spec, arguments.model), config, spec, arguments, workers, count)
    try:
        out.mkdir(parents=True, exist_ok=True)
        if workers == 1:
            returns = job(0)
        else:
            with ProcessPoolExecutor(workers, get_context("spawn")) as pool:
                returns = np.concatenate(list(pool.map(job, range(workers))))
    except OSError as error:
        raise InputError(f"cannot write to {out}: {error.strerror or error}.") from None
    say(f"wrote {len(returns):,} episodes to {out}. Their mean return is {number(returns.mean())}.")


def _share(
    entrant: "Entrant",
    config: Config,
    spec: "Spec",
    arguments: argparse.Namespace,
    workers: int,
    count: int,
    index: int,
) -> "np.ndarray":
    import torch

    from marl_ray.data.seeds import Stream, draw_seed
    from marl_ray.envs.from_config import env_recipe
    from marl_ray.logs.recording import record_episodes

    torch.set_num_threads(1)
    player = entrant.player(spec, draw_seed(config.seed, Stream.PLAYER, index), arguments.model, arguments.explore)
    episodes = range(count * index // workers, count * (index + 1) // workers)
    file = Path(arguments.out).expanduser() / f"episodes-{index:04d}.parquet"
    with blaming(f"could not play {config.env}"):
        return record_episodes(env_recipe(config), spec, player, config.seed, episodes, file)
