"""Play a trained policy and report its returns."""

import argparse
import json
import sys
from collections.abc import Mapping
from contextlib import ExitStack, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from marl_ray.cli.flags import add_run_arguments, add_setting_flags, add_style_flags, read_count, read_setting_flags
from marl_ray.config.layers import merge
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import read_yaml
from marl_ray.support.errors import InputError
from marl_ray.support.terminal import number, printable, some
from marl_ray.support.user_code import blaming

if TYPE_CHECKING:
    from marl_ray.analysis.seating import Cast
    from marl_ray.data.checkpoint import Checkpoint
    from marl_ray.data.episodes import Episodes
    from marl_ray.data.spec import Spec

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
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    add_style_flags(parser)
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
    given = read_setting_flags(arguments, FLAGS)
    Config.parse(given)
    if arguments.save:
        _check_saving(arguments, given)

    import torch

    from marl_ray.analysis.seating import seat_players
    from marl_ray.analysis.video import check_video
    from marl_ray.data.episodes import episode_metrics, join_episodes, scores
    from marl_ray.envs.from_config import task_of
    from marl_ray.maths.interval import mean_interval, say_interval
    from marl_ray.runs.folder import find_checkpoint, locate, save_evaluation
    from marl_ray.selfplay.sides import find_sides, say_rates, with_rates

    if arguments.video:
        check_video(Path(arguments.video))
    torch.set_num_threads(1)
    checkpoint = find_checkpoint(arguments.run, arguments.best)
    config, stage = task_of(checkpoint, given), checkpoint.snapshot.stage
    if arguments.max_entities:
        config = Config.parse(
            merge(config.model_dump(), {"model": {"max_entities": read_yaml(arguments.max_entities, "--max-entities")}})
        )
    staged = "env_kwargs" not in given and bool(checkpoint.config.get("curriculum") or stage.number > 1)
    explore = checkpoint.samples if arguments.explore is None else arguments.explore
    if arguments.save and checkpoint.self_played:
        raise InputError("--save keeps a return, but this run is scored by its rating. Use `marl-ray tournament`.")
    if arguments.save and explore != checkpoint.samples:
        raise InputError("--save keeps the score of the run's own way of playing, so it cannot go with --greedy.")
    with redirect_stdout(sys.stderr):  # an env that prints must not spoil the JSON
        checkpoint, spec = _fitted(arguments.run, checkpoint, config)
        scores(spec, join_episodes(spec, []), config.score)
        seating = seat_players(
            arguments.run,
            checkpoint,
            spec,
            arguments.play,
            config.seed,
            arguments.best,
            arguments.model,
            arguments.explore,
        )
        exact = (
            {"exploitability": _exploitability(arguments, checkpoint, config, explore)}
            if arguments.exploitability
            else {}
        )
        episodes, notes = _play(arguments, config, spec, seating, count, explore)

    seats, own_tallies, sides = seating.names, list(episodes.tallies), find_sides(spec)
    sides = sides if checkpoint.self_played or arguments.play else ()
    for side in sides:
        episodes = with_rates(episodes, side)
    if checkpoint.self_played and not arguments.play:
        notes.append(
            f"the run played both sides. To judge it, try --play {sides[1].name}=random, or `marl-ray tournament`."
        )
    returns, scored = episodes.returns.sum(1), scores(spec, episodes, config.score)
    interval = mean_interval(scored)
    result = {"env": config.env, "env_steps": checkpoint.snapshot.env_steps, "episodes": len(returns)}
    result |= {"stage": stage.number} if staged else {}
    metrics = episode_metrics(spec, episodes, config.score) | {"episode_return_std": float(returns.std())} | exact
    if arguments.save:
        seconds = checkpoint.counters.get("seconds", 0.0)
        save_evaluation(Path(locate(arguments.run)), result | {"seconds": seconds, "seed": config.seed} | metrics)
    if arguments.json:
        for note in notes:
            print(printable(f"note: {note}"), file=sys.stderr)
        each = {"interval": interval, "scores": scored.tolist()}
        print(json.dumps(result | metrics | each | ({"players": seats} if arguments.play else {})))
        return
    error = (
        f" +- {number(returns.std(ddof=1) / len(returns) ** 0.5)} (standard error)" if mean_interval(returns) else ""
    )
    heading = f"episodes of {config.env}"
    if arguments.run in seats.values():
        kind = "greedy" if not explore else "sampled" if checkpoint.samples else "exploring"
        heading = f"{kind} {heading}, after {checkpoint.snapshot.env_steps:,} training steps"
    else:
        heading += f", in which {arguments.run} played no seat"
    by_player = {who: [agent for agent in seats if seats[agent] == who] for who in seats.values() if arguments.play}
    lines = [
        f"{len(returns):,} {heading}",
        *(f"seats   {some(agents)}: {who}" for who, agents in by_player.items()),
        *[f"stage   {stage.number}, with env_kwargs {json.dumps(stage.env_kwargs)}"] * staged,
        f"length  {metrics['episode_length']:.1f}",
        f"score   {number(metrics['score'])} ({config.score}): {say_interval(interval, len(scored))}",
        f"return  {number(returns.mean())}{error}, summed over agents",
        *(f"  {agent}  {number(metrics[f'agent_return/{agent}'])}" for agent in spec.agents),
        *(f"{name}  {number(metrics[name])}" for name in own_tallies if name in metrics),
        *(f"{side.name} {say_rates(metrics, side)}" for side in sides),
        *(
            f"exploitability  {number(value)}: what a best response wins in a game, on average"
            for value in exact.values()
        ),
        *(f"note: {note}" for note in notes),
        *[f"wrote {arguments.video}"] * bool(arguments.video),
        *["saved for `marl-ray report`"] * arguments.save,
    ]
    print(printable("\n".join(lines)))


def _fitted(run: str, checkpoint: "Checkpoint", config: Config) -> "tuple[Checkpoint, Spec]":
    """The checkpoint for as many agents as the env has, and the env's spec."""
    from marl_ray.envs.from_config import env_recipe
    from marl_ray.models.restoring import resized, why_one_size

    spec = env_recipe(config).probe()
    checkpoint = resized(checkpoint, spec)
    if misfit := checkpoint.spec.misfit(spec):
        pairs = zip(checkpoint.spec.groups, spec.groups, strict=False)
        hints = (
            why_one_size(config.model, old) for old, new in pairs if old.name == new.name and old.agents != new.agents
        )
        raise InputError(f"{run} cannot play {config.env}: {misfit}. {next(hints, '')}".strip())
    own = checkpoint.spec
    return checkpoint, replace(spec, labels=own.labels, teams=own.teams, doubles=own.doubles)


def _check_saving(arguments: argparse.Namespace, given: Mapping[str, object]) -> None:
    """A saved score stands in a report for the run's own final weights, on its own task."""
    from marl_ray.runs.folder import CONFIG, locate

    other = [name for name in ("best", "explore", "play") if getattr(arguments, name)]
    if other := other + [name for name in given if name not in ("seed", "env_python")]:
        flag = other[0].replace("_", "-")
        raise InputError(
            f"--save keeps the score of the run's own final weights and task, so it cannot go with --{flag}."
        )
    if not (Path(locate(arguments.run)) / CONFIG).exists():
        raise InputError(f"--save needs a run folder on this machine, and {arguments.run} is not one.")


def _exploitability(arguments: argparse.Namespace, checkpoint: "Checkpoint", config: Config, explore: bool) -> float:
    from marl_ray.models.restoring import restore_policy

    prefix, _, name = config.env.partition(":")
    if prefix.lower() != "spiel":
        raise InputError(
            f"--exploitability needs one of OpenSpiel's games, as spiel:GAME, and {config.env} is not one."
        )
    from marl_ray.envs.adapters.spiel import load_game
    from marl_ray.selfplay.exploitability import exploitability

    policy = restore_policy(checkpoint, arguments.model)
    return exploitability(load_game(name, config.env_kwargs), policy, checkpoint.spec, greedy=not explore)


def _play(
    arguments: argparse.Namespace, config: Config, spec: "Spec", seating: "Cast", count: int, explore: bool
) -> "tuple[Episodes, list[str]]":
    """The episodes, and what else the user should hear."""
    from marl_ray.analysis import video
    from marl_ray.data.seeds import Stream
    from marl_ray.envs.from_config import env_recipe
    from marl_ray.envs.scales import repeated_reward, repeated_reward_remark
    from marl_ray.rollout.evaluation import Evaluation, most_copies
    from marl_ray.support.turns import to_the_end

    watching = bool(arguments.video or arguments.show)
    with ExitStack() as stack:
        with blaming(f"could not make the env {config.env}"):
            recipe = replace(env_recipe(config), pictures=watching)
            copies = 1 if watching or seating.person else most_copies(recipe, spec, [it for it, _ in seating.players])
            evaluation = Evaluation(recipe, spec, count, config.seed, Stream.EVALUATION, copies)
            stack.callback(evaluation.close)
        viewers = [stack.enter_context(video.recorder(Path(arguments.video).expanduser()))] if arguments.video else []
        viewers += [stack.enter_context(video.window(config.env))] if arguments.show else []
        if seating.person:
            seating.person.env = evaluation.runner.stepper.env

        def watch() -> None:
            if seating.person and evaluation.runner.stepper.ended[0]:
                seating.person.see_end(evaluation.runner.row)
            if viewers:
                with blaming(f"could not draw {config.env}"):
                    picture = evaluation.runner.stepper.env.render(0)
                if picture is None:
                    raise InputError(f"{config.env} draws no picture: its render() must return an RGB array.")
                for view in viewers:
                    view(picture)

        episodes = to_the_end(evaluation.play(seating.policy, explore, seating.players), watch)
        env = evaluation.runner.stepper.env
        repeated = config.score == "sum" and repeated_reward(episodes) and not env.divides_reward
        return episodes, [*env.notices, *([repeated_reward_remark(spec)] if repeated else [])]
