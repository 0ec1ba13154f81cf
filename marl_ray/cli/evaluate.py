"""Play a trained policy or a controller, and report its returns beside those of any baselines."""

import argparse
import json
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial, reduce
from pathlib import Path
from typing import TYPE_CHECKING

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
from marl_ray.support.terminal import number, say, some
from marl_ray.support.values import Section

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
        import torch

        from marl_ray.analysis.baselines import compare, comparison_lines
        from marl_ray.analysis.copying import positions_to_search
        from marl_ray.analysis.seating import seat_baselines, seat_players
        from marl_ray.analysis.showing import play_and_show
        from marl_ray.analysis.subject import find_subject
        from marl_ray.analysis.video import check_video
        from marl_ray.data.episodes import COST, OUTCOME, join_episodes, scores
        from marl_ray.envs.from_config import env_recipe
        from marl_ray.rollout.limits import WithinLimits, say_cost
        from marl_ray.runs.folder import save_evaluation
        from marl_ray.runs.locations import locate
        from marl_ray.selfplay.sides import DECIDED, are_decided, find_sides, say_rates, with_rates

    if arguments.video:
        check_video(Path(arguments.video))
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):  # an env that prints must not spoil the JSON
        (_, checkpoint), config, spec = find_subject(arguments.run, arguments.best, given)
        if arguments.epsilon:
            checkpoint = _with_epsilon(arguments, checkpoint)
        samples, is_rated = (checkpoint.samples, checkpoint.is_rated) if checkpoint else (False, False)
        explore = samples if arguments.explore is None else arguments.explore
        if arguments.save and is_rated:
            raise InputError("--save keeps a return, but this run is scored by its rating. Use `marl-ray tournament`.")
        if arguments.save and explore != samples:
            raise InputError("--save keeps the score of the run's own way of playing, so it cannot go with --greedy.")
        scores(spec, join_episodes(spec, []), config.score)
        how = config.seed, arguments.best, arguments.model, arguments.explore
        seated = partial(seat_players, arguments.run, checkpoint, spec, arguments.play, *how)
        casts = [cast := seated(partial(positions_to_search, search, env_recipe(config), spec))]
        casts += [seated(lambda _: 0)] if cast.search and not (watching or cast.person) else []
        if cast.search and not cast.person:
            say("searching before each move, which is slow. --search 0 plays the network alone.", aside=True)
        exact = _exploitability(arguments, checkpoint, config, explore) if arguments.exploitability else None
        rivals = seat_baselines(arguments.baseline, config, spec, arguments.best, arguments.model)
        shown = play_and_show(config, spec, casts, rivals, count, explore, arguments.video, arguments.show)
        (episodes, *unsearched), baselines, notes = shown

    own_tallies = [name for name in episodes.tallies if not name.startswith((COST, OUTCOME))]
    sides = find_sides(spec) if is_rated or arguments.play else ()
    scoring = WithinLimits(spec, config.score, "auto", count, False)
    metrics, *alone = (scoring.result(reduce(with_rates, sides, it)) for it in (episodes, *unsearched))
    if is_rated and not arguments.play:
        notes.append(
            f"the run played both sides. To judge it, try --play {sides[1].name}=random, or `marl-ray tournament`."
        )
    scored, origin = scores(spec, episodes, config.score), _origin(checkpoint, given)
    interval = (metrics.pop("score_low"), metrics.pop("score_high")) if "score_low" in metrics else None
    result = {"env": config.env, **origin, "episodes": len(scored), **metrics}
    result["episode_return_std"] = float(episodes.returns.sum(1).std())
    if exact is not None:
        result["exploitability"] = exact
    if arguments.save and checkpoint:
        seconds = checkpoint.counters.get("seconds", 0.0)
        save_evaluation(Path(locate(arguments.run)), result | {"seconds": seconds, "seed": config.seed})
    if arguments.json:
        for note in notes:
            say(f"note: {note}", aside=True)
        result |= {"interval": interval, "scores": scored.tolist()}
        result |= {"players": cast.names} if arguments.play else {}
        result |= {"search": cast.search, "without_search": next(iter(alone), None)} if cast.search else {}
        result |= {"baselines": compare(spec, config.score, episodes, baselines)} if baselines else {}
        say(json.dumps(result))
        return

    lines = _heading(arguments, checkpoint, config, cast, len(scored), explore)
    if checkpoint and "stage" in origin:
        lines.append(f"stage   {origin['stage']}, with env_kwargs {json.dumps(checkpoint.snapshot.stage.env_kwargs)}")
    lines += _returns(spec, config, episodes, metrics, interval)
    lines += [f"{name}  {number(metrics[name])}" for name in own_tallies if name in metrics]
    lines += [say_cost(name, limit, metrics, len(scored)) for name, limit in spec.limits]
    decided = {DECIDED: float(bool(sides) and are_decided(sides, [episodes]))}
    lines += [f"{side.name} {say_rates(metrics | decided, side)}" for side in sides]
    for it in alone:
        lines.append(f"without search, as ONNX plays: {sides[0].name} {say_rates(it | decided, sides[0])}")
    if exact is not None:
        lines.append(f"exploitability  {number(exact)}: what a best response wins in a game, on average")
    lines += comparison_lines(arguments.run, spec, config.score, episodes, baselines)
    lines += [f"note: {note}" for note in notes]
    lines += [f"wrote {arguments.video}"] * bool(arguments.video) + ["saved for `marl-ray report`"] * arguments.save
    say(*lines)


def _with_epsilon(arguments: argparse.Namespace, checkpoint: "Checkpoint | None") -> "Checkpoint":
    if checkpoint is None:
        raise InputError(f"--epsilon needs a run, and {arguments.run} is not one.")
    chance = read_yaml(arguments.epsilon, "--epsilon")
    if isinstance(chance, bool) or not isinstance(chance, int | float) or not 0 <= chance <= 1:
        raise InputError(f"--epsilon cannot be {arguments.epsilon!r}: give a number from 0 to 1.")
    evaluation = checkpoint.config["evaluation"] | {"play": chance, "rated": False}
    config = checkpoint.config | {"evaluation": evaluation, "self_play": None}
    return replace(checkpoint, config=config, samples=chance > 0)


def _origin(checkpoint: "Checkpoint | None", given: Section) -> dict[str, int]:
    """Of a run's weights: their step, and their stage if they play in it."""
    if checkpoint is None:
        return {}
    stage = checkpoint.snapshot.stage
    staged = "env_kwargs" not in given and bool(checkpoint.config.get("curriculum") or stage.number > 1)
    return {"env_steps": checkpoint.snapshot.env_steps} | ({"stage": stage.number} if staged else {})


def _heading(
    arguments: argparse.Namespace,
    checkpoint: "Checkpoint | None",
    config: Config,
    cast: "Cast",
    count: int,
    explore: bool,
) -> list[str]:
    seats, what = cast.names, f"episodes of {config.env}"
    if arguments.run not in seats.values():
        what += f", in which {arguments.run} played no seat"
    elif checkpoint:
        from marl_ray.rollout.scoring import way_of_playing

        unusual = arguments.explore and (checkpoint.epsilon or not checkpoint.samples)
        kind = "exploring" if unusual else way_of_playing(explore, checkpoint.epsilon)
        what = f"{kind} {what}, after {checkpoint.snapshot.env_steps:,} training steps"
    else:
        what += f", played by {arguments.run}"
    by_player = {who: [agent for agent in seats if seats[agent] == who] for who in seats.values() if arguments.play}
    lines = [f"{count:,} {what}", *(f"seats   {some(agents)}: {who}" for who, agents in by_player.items())]
    if cast.search:
        lines.append(f"search  {cast.search:,} positions for each move, as in policy.act(..., env=env)")
    return lines


def _returns(
    spec: "Spec",
    config: Config,
    episodes: "Episodes",
    metrics: Mapping[str, float],
    interval: tuple[float, float] | None,
) -> list[str]:
    from marl_ray.maths.interval import mean_interval, say_interval

    returns = episodes.returns.sum(1)
    error = (
        f" +- {number(returns.std(ddof=1) / len(returns) ** 0.5)} (standard error)" if mean_interval(returns) else ""
    )
    return [
        f"length  {metrics['episode_length']:.1f}",
        f"score   {number(metrics['score'])} ({config.score}): {say_interval(interval, len(returns))}",
        f"return  {number(returns.mean())}{error}, summed over agents",
        *(f"  {agent}  {number(metrics[f'agent_return/{agent}'])}" for agent in spec.agents),
    ]


def _check_saving(arguments: argparse.Namespace, given: Mapping[str, object]) -> None:
    """A saved score stands in a report for the run's own final weights, on its own task."""
    from marl_ray.runs.folder import CONFIG
    from marl_ray.runs.locations import locate

    other = [name for name in ("best", "explore", "epsilon", "play", "search") if getattr(arguments, name)]
    if other := other + [name for name in given if name not in ("seed", "env_python")]:
        flag = other[0].replace("_", "-")
        raise InputError(
            f"--save keeps the score of the run's own final weights and task, so it cannot go with --{flag}."
        )
    if not (Path(locate(arguments.run)) / CONFIG).exists():
        raise InputError(f"--save needs a run folder on this machine, and {arguments.run} is not one.")


def _exploitability(
    arguments: argparse.Namespace, checkpoint: "Checkpoint | None", config: Config, explore: bool
) -> float:
    from marl_ray.models.restoring import restore_policy

    if checkpoint is None:
        raise InputError(f"--exploitability needs a run, and {arguments.run} is not one.")
    if checkpoint.epsilon and arguments.explore is None:
        raise InputError("--exploitability is of greedy or sampled play. Give --greedy or --explore.")
    prefix, _, name = config.env.partition(":")
    if prefix.lower() != "spiel":
        raise InputError(
            f"--exploitability needs one of OpenSpiel's games, as spiel:GAME, and {config.env} is not one."
        )
    from marl_ray.envs.adapters.spiel import load_game
    from marl_ray.selfplay.exploitability import exploitability

    policy = restore_policy(checkpoint, arguments.model)
    return exploitability(load_game(name, config.env_kwargs), policy, checkpoint.spec, greedy=not explore)
