"""Play a trained policy greedily and report its returns."""

import argparse
import json
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from marl_ray.cli.flags import add_run_arguments, add_setting_flags, read_count, read_setting_flags
from marl_ray.config.layers import merge
from marl_ray.config.schema import Config
from marl_ray.data.stage import FIRST
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.terminal import number, printable, some
from marl_ray.support.user_code import blaming, file_of, portable

if TYPE_CHECKING:
    from marl_ray.analysis.players import Player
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
        metavar="SEAT=RUN",
        action="append",
        default=[],
        help="Let another run, or `random`, play a group or one agent. It can be given several times.",
    )
    parser.add_argument(
        "--save", action="store_true", help="Keep the score in the run's folder, for `marl-ray report`."
    )
    add_setting_flags(parser.add_argument_group("in place of the run's own settings"), FLAGS, defaults=False)


def run(arguments: argparse.Namespace) -> None:
    watching = bool(arguments.video or arguments.show)
    count = read_count("--episodes", arguments.episodes, WATCHED_EPISODES if watching else 100, MAX_EPISODES)
    given = read_setting_flags(arguments, FLAGS)
    Config.parse(given)
    if arguments.save:
        _check_saving(arguments, given)

    import torch

    from marl_ray.analysis.video import check_video
    from marl_ray.config.plan import env_recipe
    from marl_ray.data.episodes import episode_metrics, join_episodes, scores
    from marl_ray.runs.folder import find_checkpoint, locate, save_evaluation

    if arguments.video:
        check_video(Path(arguments.video))
    torch.set_num_threads(1)
    checkpoint = find_checkpoint(arguments.run, arguments.best)
    config = Config.parse(checkpoint.config | {"env": portable(checkpoint.config["env"])} | given)
    stage = checkpoint.snapshot.stage if "env_kwargs" not in given else FIRST
    staged = "env_kwargs" not in given and bool(config.curriculum or stage.number > 1)
    config = config.model_copy(update={"env_kwargs": merge(config.env_kwargs, stage.env_kwargs), "curriculum": ()})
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
        players, seats = _players(arguments, checkpoint, spec, config.seed)
        episodes, notes = _play(arguments, config, spec, players, count)

    returns = episodes.returns.sum(1)
    result = {"env": config.env, "env_steps": checkpoint.snapshot.env_steps, "episodes": len(returns)}
    result |= {"stage": stage.number} if staged else {}
    metrics = episode_metrics(spec, episodes, config.score) | {"episode_return_std": float(returns.std())}
    if arguments.save:
        seconds = checkpoint.counters.get("seconds", 0.0)
        save_evaluation(Path(locate(arguments.run)), result | {"seconds": seconds, "seed": config.seed} | metrics)
    if arguments.json:
        for note in notes:
            print(printable(f"note: {note}"), file=sys.stderr)
        print(json.dumps(result | metrics | ({"players": seats} if arguments.play else {})))
        return
    error = f" +- {number(returns.std(ddof=1) / len(returns) ** 0.5)} (standard error)" if len(returns) > 1 else ""
    heading = f"episodes of {config.env}"
    if arguments.run in seats.values():
        kind = "exploring" if arguments.explore else "greedy"
        heading = f"{kind} {heading}, after {checkpoint.snapshot.env_steps:,} training steps"
    else:
        heading += f", in which {arguments.run} played no seat"
    by_player = {who: [agent for agent in seats if seats[agent] == who] for who in seats.values() if arguments.play}
    lines = [
        f"{len(returns):,} {heading}",
        *(f"seats   {some(agents)}: {who}" for who, agents in by_player.items()),
        *[f"stage   {stage.number}, with env_kwargs {json.dumps(stage.env_kwargs)}"] * staged,
        f"length  {metrics['episode_length']:.1f}",
        *[f"score   {number(metrics['score'])} ({config.score})"] * (config.score != "sum"),
        f"return  {number(returns.mean())}{error}, summed over agents",
        *(f"  {agent}  {number(metrics[f'agent_return/{agent}'])}" for agent in spec.agents),
        *(f"{name}  {number(metrics[name])}" for name in episodes.tallies if name in metrics),
        *(f"note: {note}" for note in notes),
        *[f"wrote {arguments.video}"] * bool(arguments.video),
        *["saved for `marl-ray report`"] * arguments.save,
    ]
    print(printable("\n".join(lines)))


def _check_saving(arguments: argparse.Namespace, given: Mapping[str, object]) -> None:
    """A saved score stands in a report for the run's own final weights, on its own task."""
    from marl_ray.runs.folder import CONFIG, locate

    other = [name for name in ("best", "explore", "play") if getattr(arguments, name)]
    if other := other + [name for name in given if name != "seed"]:
        flag = other[0].replace("_", "-")
        raise InputError(
            f"--save keeps the score of the run's own final weights and task, so it cannot go with --{flag}."
        )
    if not (Path(locate(arguments.run)) / CONFIG).exists():
        raise InputError(f"--save needs a run folder on this machine, and {arguments.run} is not one.")


def _players(
    arguments: argparse.Namespace, checkpoint: "Checkpoint", spec: "Spec", seed: int
) -> "tuple[list[Player], dict[str, str]]":
    """A player for each group, and the name of who plays each agent."""
    from marl_ray.analysis.players import RandomPlayer, Seated
    from marl_ray.policy import restore_policy
    from marl_ray.runs.folder import find_checkpoint

    teams: dict[str, Sequence[Player]] = {arguments.run: restore_policy(checkpoint, arguments.model).actors}
    seats = {str(agent): arguments.run for agent in spec.agents}
    named = {agent: [agent] for agent in seats} | {it.name: list(map(str, it.agents)) for it in spec.groups}
    assignments = [assignment.partition("=")[::2] for assignment in arguments.play]
    # One agent's player wins over its group's, in whichever order they are given.
    for name, who in sorted(assignments, key=lambda it: -len(named.get(it[0], ()))):
        if not who:
            raise InputError(f"--play takes SEAT=RUN or SEAT=random, but it was given {name!r}.")
        if name not in named:
            raise InputError(f"--play names {name!r}, which is no group or agent of this env. {suggest(name, named)}")
        if who.lower() == "random":
            who = "random"
            teams[who] = [RandomPlayer(group, seed + index) for index, group in enumerate(spec.groups)]
        elif who not in teams:
            other = find_checkpoint(who, arguments.best)
            if misfit := other.spec.misfit(spec):
                raise InputError(f"{who} cannot play {name!r}: {misfit}.")
            teams[who] = restore_policy(other, arguments.model).actors
        seats |= dict.fromkeys(named[name], who)
    by_seat = [[teams[seats[str(agent)]][index] for agent in group.agents] for index, group in enumerate(spec.groups)]
    return [own[0] if len(set(own)) == 1 else Seated(own) for own in by_seat], seats


def _play(
    arguments: argparse.Namespace, config: Config, spec: "Spec", players: "list[Player]", count: int
) -> "tuple[Episodes, list[str]]":
    """The episodes, and what else the user should hear."""
    from marl_ray.analysis import video
    from marl_ray.analysis.evaluation import Evaluation
    from marl_ray.config.plan import env_recipe
    from marl_ray.data.seeds import Stream
    from marl_ray.envs.scales import repeated_reward, repeated_reward_remark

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
        env = evaluation.stepper.env
        repeated = config.score == "sum" and repeated_reward(episodes) and not env.divides_reward
        return episodes, [*env.notices, *([repeated_reward_remark(spec)] if repeated else [])]
