"""Let runs and checkpoints of a two-sided game play each other, and rate them."""

import argparse
import json
import sys
from contextlib import closing, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from marl_ray.cli.flags import (
    add_search_flag,
    add_setting_flags,
    add_style_flags,
    read_count,
    read_search,
    read_setting_flags,
)
from marl_ray.config.schema import Config
from marl_ray.support.errors import InputError
from marl_ray.support.importing import importing
from marl_ray.support.terminal import aligned, say

if TYPE_CHECKING:
    from marl_ray.rollout.players import Entrant

FLAGS = {"env": "ENV", "env_kwargs": "JSON", "env_python": "PATH", "max_episode_steps": "N", "seed": "N"}
MOST_PLAYERS, MOST_GAMES = 64, 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    players = "Run folders, checkpoints, or functions as file.py:name. Random play always takes part."
    parser.add_argument("runs", metavar="RUNS", nargs="+", help=players)
    parser.add_argument("--episodes", metavar="N", help="Games of each pair from each side. Default: 100.")
    parser.add_argument("--past", metavar="N", help="Also enter N snapshots from each run's pool, evenly spread.")
    parser.add_argument("--best", action="store_true", help="Take each run's best checkpoint, not its latest.")
    parser.add_argument("--model", metavar="FILE:CLASS", help="The model, for runs that have one of your own.")
    add_style_flags(parser)
    add_search_flag(parser, "0")
    parser.add_argument("--json", action="store_true", help="Print the result as one JSON object.")
    parser.add_argument("--out", metavar="DIR", help="Write index.html, with a heat map, and tournament.json there.")
    add_setting_flags(parser.add_argument_group("in place of the first run's settings"), FLAGS, defaults=False)


def run(arguments: argparse.Namespace) -> None:
    games = read_count("--episodes", arguments.episodes, 100, MOST_GAMES)
    past = read_count("--past", arguments.past, 1, MOST_PLAYERS) if arguments.past else 0
    given, search = read_setting_flags(arguments, FLAGS), read_search(arguments) or 0
    Config.parse(given)
    _check_count(len(set(arguments.runs)))

    with importing():
        import torch

        from marl_ray.analysis.copying import positions_to_search
        from marl_ray.config.players import RANDOM
        from marl_ray.data.seeds import Stream, draw_seed
        from marl_ray.envs.from_config import env_recipe, task_of
        from marl_ray.rollout.evaluation import Evaluation, most_copies
        from marl_ray.rollout.players import check_entrant
        from marl_ray.runs.folder import find_entrant
        from marl_ray.selfplay.sides import need_sides
        from marl_ray.selfplay.tournament import METHOD, play_tournament, standings, write_tournament

    torch.set_num_threads(1)
    named = [find_entrant(name, arguments.best) for name in (RANDOM, *arguments.runs)]
    entrants = {it.name: it for entrant in named for it in (*_past(entrant, past), entrant)}
    _check_count(len(entrants) - 1)
    if (first := next((it.checkpoint for it in named if it.checkpoint), None)) is None:
        raise InputError("a tournament takes its game from its first run, so one player must be a run or a checkpoint.")
    config = task_of(first, given)
    with redirect_stdout(sys.stderr):  # an env that prints must not spoil the JSON
        spec = replace(env_recipe(config).probe(), teams=first.spec.teams, doubles=first.spec.doubles)
        for entrant in entrants.values():
            check_entrant(entrant, spec, config.env)
        sides = need_sides(spec, "a tournament")
        runs = [it.checkpoint for it in entrants.values() if it.checkpoint]
        how = arguments.model, arguments.explore, positions_to_search(search, env_recipe(config), spec, runs)
        players = {
            name: entrant.player(spec, draw_seed(config.seed, Stream.PLAYER, index), *how)
            for index, (name, entrant) in enumerate(entrants.items())
        }
        copies = most_copies(recipe := env_recipe(config), spec, list(players.values()), rated=True)
        with closing(Evaluation(recipe, spec, games, config.seed, Stream.EVALUATION, copies)) as evaluation:
            played = play_tournament(evaluation, spec, sides, players, config.seed, _progress)
    result = {"env": config.env, **({"search": search} if search else {}), **played}
    _progress(0, 0)
    if arguments.out:
        try:
            write_tournament(result, out := Path(arguments.out).expanduser())
            (out / "tournament.json").write_text(json.dumps(result, indent=1))
        except OSError as error:
            raise InputError(f"cannot write the page to {arguments.out}: {error.strerror}.") from None
    if arguments.json:
        say(json.dumps(result))
        return
    ahead = f", and runs searched {search:,} positions for each move" * bool(search)
    say(f"{config.env}: each pair played {games:,} games from each side{ahead}\n", *aligned(standings(result), left=1))
    say(f"\nA numbered column has each player's share of the points against that one. {METHOD}")
    if arguments.out:
        say(f"wrote {out / 'index.html'}")


def _check_count(players: int) -> None:
    if players > MOST_PLAYERS:
        raise InputError(f"there are {players} players, and the limit is {MOST_PLAYERS}.")


def _past(entrant: "Entrant", count: int) -> "list[Entrant]":
    """The snapshots that lie nearest to 1, 2, ... `count` parts in `count` + 1 of a run's updates."""
    from marl_ray.rollout.seating import LEAGUE
    from marl_ray.selfplay.past import unpack_policies

    if (checkpoint := entrant.checkpoint) is None or not (pool := unpack_policies(checkpoint.snapshot.learner, LEAGUE)):
        return []
    marks = [checkpoint.snapshot.version * part / (count + 1) for part in range(1, count + 1)]
    found = []
    for version in dict.fromkeys(min(pool, key=lambda it: abs(it - mark)) for mark in marks):
        earlier = replace(checkpoint, snapshot=replace(checkpoint.snapshot, policy=dict(pool[version])))
        found.append(entrant._replace(name=f"{entrant.name} at update {version:,}", checkpoint=earlier))
    return found


def _progress(done: int, matches: int) -> None:
    if sys.stderr.isatty():
        say(f"match {done + 1} of {matches}" if matches else " " * 24, aside=True, end="\r")
