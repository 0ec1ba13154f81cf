"""Play a trained policy greedily and report its returns."""

import argparse
import json
import sys
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from marl_ray.cli.flags import add_run_arguments, add_setting_flags, read_count, read_setting_flags
from marl_ray.config.schema import Config
from marl_ray.errors import InputError, suggest
from marl_ray.terminal import printable
from marl_ray.user_code import blaming, file_of, portable

if TYPE_CHECKING:
    from marl_ray.analysis.evaluation import Player
    from marl_ray.data.episodes import Episodes
    from marl_ray.data.spec import Spec
    from marl_ray.runs.checkpoints import Checkpoint

FLAGS = {"env": "ENV", "env_kwargs": "JSON", "max_episode_steps": "N", "seed": "N", "score": "SCORE"}
MAX_EPISODES, WATCHED_EPISODES = 1_000_000, 3


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_run_arguments(parser)
    parser.add_argument("--episodes", metavar="N", help=f"Default: 100, or {WATCHED_EPISODES} with --video or --show.")
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    parser.add_argument("--explore", action="store_true", help="Sample actions as in training, instead of the best.")
    parser.add_argument("--video", metavar="FILE", help="Record the episodes as a .gif or an .mp4.")
    parser.add_argument("--show", action="store_true", help="Play them in a window.")
    parser.add_argument(
        "--play",
        metavar="GROUP=RUN",
        action="append",
        default=[],
        help="Let another run, or `random`, play a group. It can be given for several groups.",
    )
    add_setting_flags(parser.add_argument_group("in place of the run's own settings"), FLAGS, defaults=False)


def run(arguments: argparse.Namespace) -> None:
    watching = bool(arguments.video or arguments.show)
    count = read_count("--episodes", arguments.episodes, WATCHED_EPISODES if watching else 100, MAX_EPISODES)
    given = read_setting_flags(arguments, FLAGS)
    Config.parse(given)

    import torch

    from marl_ray.analysis.video import check_video
    from marl_ray.config.plan import env_recipe
    from marl_ray.data.episodes import episode_metrics, join_episodes, scores
    from marl_ray.runs.folder import find_checkpoint

    if arguments.video:
        check_video(Path(arguments.video))
    torch.set_num_threads(1)
    checkpoint = find_checkpoint(arguments.run, arguments.best)
    config = Config.parse(checkpoint.config | {"env": portable(checkpoint.config["env"])} | given)
    if "env" not in given and (file := file_of(config.env)) and not file.exists():
        raise InputError(
            f"the run's env is {config.env}, and there is no {file} here. Run this from the folder that it was "
            "trained in, or say where the file is now with --env."
        )
    with redirect_stdout(sys.stderr):  # an env that prints must not spoil the JSON
        spec = replace(env_recipe(config).probe(), labels=checkpoint.spec.labels)
        if misfit := checkpoint.spec.misfit(spec):
            raise InputError(f"{arguments.run} cannot play {config.env}: {misfit}.")
        scores(spec, join_episodes(spec, []), config.score)
        episodes = _play(arguments, config, spec, _players(arguments, checkpoint, spec, config.seed), count)

    returns = episodes.returns.sum(1)
    result = {"env": config.env, "env_steps": checkpoint.snapshot.env_steps, "episodes": len(returns)}
    metrics = episode_metrics(spec, episodes, config.score) | {"episode_return_std": float(returns.std())}
    if arguments.json:
        print(json.dumps(result | metrics))
        return
    error = f" +- {returns.std(ddof=1) / len(returns) ** 0.5:.2f} (standard error)" if len(returns) > 1 else ""
    kind = "exploring" if arguments.explore else "greedy"
    lines = [
        f"{len(returns):,} {kind} episodes of {config.env}, after {checkpoint.snapshot.env_steps:,} training steps",
        f"length  {metrics['episode_length']:.1f}",
        *[f"score   {metrics['score']:.2f} ({config.score})"] * (config.score != "sum"),
        f"return  {returns.mean():.2f}{error}, summed over agents",
        *(f"  {agent}  {metrics[f'agent_return/{agent}']:.2f}" for agent in spec.agents),
        *(f"{name}  {metrics[name]:.3f}" for name in episodes.tallies if name in metrics),
        *[f"wrote {arguments.video}"] * bool(arguments.video),
    ]
    print(printable("\n".join(lines)))


def _players(arguments: argparse.Namespace, checkpoint: "Checkpoint", spec: "Spec", seed: int) -> "list[Player]":
    from marl_ray.analysis.evaluation import RandomPlayer
    from marl_ray.policy import restore_policy
    from marl_ray.runs.folder import find_checkpoint

    names = [group.name for group in spec.groups]
    players: list[Player] = list(restore_policy(checkpoint, arguments.model).actors)
    for assignment in arguments.play:
        name, _, who = assignment.partition("=")
        if not who:
            raise InputError(f"--play takes GROUP=RUN or GROUP=random, but it was given {assignment!r}.")
        if name not in names:
            raise InputError(f"--play names {name!r}, which is not a group of this env. {suggest(name, names)}")
        index = names.index(name)
        if who.lower() == "random":
            players[index] = RandomPlayer(spec.groups[index], seed + index)
            continue
        other = find_checkpoint(who, arguments.best)
        if misfit := other.spec.misfit(spec):
            raise InputError(f"{who} cannot play {name!r}: {misfit}.")
        players[index] = restore_policy(other, arguments.model).actors[index]
    return players


def _play(
    arguments: argparse.Namespace, config: Config, spec: "Spec", players: "list[Player]", count: int
) -> "Episodes":
    from marl_ray.analysis import video
    from marl_ray.analysis.evaluation import Evaluation
    from marl_ray.config.plan import env_recipe
    from marl_ray.data.seeds import Stream

    watching = bool(arguments.video or arguments.show)
    with ExitStack() as stack:
        with blaming(f"could not make the env {config.env}"):
            recipe = replace(env_recipe(config), pictures=watching)
            evaluation = stack.enter_context(
                closing(Evaluation(recipe, spec, count, config.seed, Stream.EVALUATION, watching))
            )
        viewers = [stack.enter_context(video.recorder(Path(arguments.video).expanduser()))] if arguments.video else []
        viewers += [stack.enter_context(video.window(config.env))] if arguments.show else []
        rows = evaluation.play(players, arguments.explore)
        while (episodes := next(rows)) is None:
            if viewers:
                with blaming(f"could not draw {config.env}"):
                    picture = evaluation.stepper.env.render(0)
                if picture is None:
                    raise InputError(f"{config.env} draws no picture: its render() must return an RGB array.")
                for view in viewers:
                    view(picture)
        return episodes
