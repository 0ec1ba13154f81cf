"""The work of `marl-ray evaluate`, once its flags have been read: play, and say the result as text or as JSON."""

import argparse
import json
import sys
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from pathlib import Path

import torch

from marl_ray.analysis.baselines import compare, comparison_lines
from marl_ray.analysis.copying import positions_to_search
from marl_ray.analysis.seating import Cast, seat_baselines, seat_players
from marl_ray.analysis.showing import play_and_show
from marl_ray.analysis.subject import find_subject
from marl_ray.analysis.video import check_video
from marl_ray.config.schema import Config
from marl_ray.config.yaml_text import read_yaml
from marl_ray.data.checkpoint import Checkpoint
from marl_ray.data.episodes import COST, OUTCOME, Episodes, join_episodes, scores
from marl_ray.data.spec import Spec
from marl_ray.envs.from_config import env_recipe
from marl_ray.maths.interval import mean_interval, say_interval
from marl_ray.models.restoring import restore_policy
from marl_ray.rollout.limits import WithinLimits, say_cost
from marl_ray.rollout.scoring import BOUNDS, way_of_playing
from marl_ray.runs.folder import CONFIG, save_evaluation
from marl_ray.runs.locations import locate
from marl_ray.selfplay.sides import DECIDED, Side, are_decided, find_sides, say_rates, with_rates
from marl_ray.support.errors import InputError
from marl_ray.support.terminal import number, say, some
from marl_ray.support.values import Section, Values


@dataclass(frozen=True)
class Result:
    checkpoint: Checkpoint | None
    config: Config
    spec: Spec
    origin: dict[str, int]
    cast: Cast
    sides: tuple[Side, ...]
    explore: bool
    episodes: Episodes
    without_search: Episodes | None
    baselines: dict[str, Episodes]
    exploitability: float | None
    notes: list[str]

    def metrics_of(self, episodes: Episodes) -> dict[str, float]:
        scoring = WithinLimits(self.spec, self.config.score, "auto", len(episodes.lengths), False)
        return scoring.result(reduce(with_rates, self.sides, episodes))

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self.metrics_of(self.episodes)

    @property
    def interval(self) -> tuple[float, float] | None:
        low, high = BOUNDS
        return (self.metrics[low], self.metrics[high]) if low in self.metrics else None


def evaluate(arguments: argparse.Namespace, given: Section, count: int, search: int | None) -> None:
    """`given` are settings in place of the run's own."""
    if arguments.save and not (Path(locate(arguments.run)) / CONFIG).exists():
        raise InputError(f"--save needs a run folder on this machine, and {arguments.run} is not one.")
    if arguments.video:
        check_video(Path(arguments.video))
    torch.set_num_threads(1)
    with redirect_stdout(sys.stderr):  # an env that prints must not spoil the JSON
        result = _play(arguments, given, count, search)
    if arguments.save and result.checkpoint:
        when = {"seconds": result.checkpoint.counters.get("seconds", 0.0), "seed": result.config.seed}
        save_evaluation(Path(locate(arguments.run)), _means(result) | when)
    if arguments.json:
        for note in result.notes:
            say(f"note: {note}", aside=True)
        say(json.dumps(_as_json(arguments, result)))
    else:
        say(*_heading(arguments, result), *_returns(result), *_outcomes(result), *_ending(arguments, result))


def _play(arguments: argparse.Namespace, given: Section, count: int, search: int | None) -> Result:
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
    if cast.search and not cast.person:
        say("searching before each move, which is slow. --search 0 plays the network alone.", aside=True)
        casts += [] if arguments.video or arguments.show else [seated(lambda _: 0)]
    exact = _exploitability(arguments, checkpoint, config, explore) if arguments.exploitability else None
    rivals = seat_baselines(arguments.baseline, config, spec, arguments.best, arguments.model)
    played, baselines, notes = play_and_show(
        config, spec, casts, rivals, count, explore, arguments.video, arguments.show
    )
    sides = find_sides(spec) if is_rated or arguments.play else ()
    if is_rated and not arguments.play:
        notes.append(
            f"the run played both sides. To judge it, try --play {sides[1].name}=random, or `marl-ray tournament`."
        )
    origin, alone = _origin(checkpoint, given), played[1] if len(played) > 1 else None
    return Result(checkpoint, config, spec, origin, cast, sides, explore, played[0], alone, baselines, exact, notes)


def _means(result: Result) -> Values:
    episodes = result.episodes
    found: Values = {"env": result.config.env, **result.origin, "episodes": len(episodes.lengths)}
    found |= {name: it for name, it in result.metrics.items() if name not in BOUNDS}
    found["episode_return_std"] = float(episodes.returns.sum(1).std())
    return found if result.exploitability is None else found | {"exploitability": result.exploitability}


def _as_json(arguments: argparse.Namespace, result: Result) -> Values:
    spec, score = result.spec, result.config.score
    found = _means(result) | {"interval": result.interval, "scores": scores(spec, result.episodes, score).tolist()}
    if arguments.play:
        found["players"] = result.cast.names
    if result.cast.search:
        alone = result.without_search
        found |= {"search": result.cast.search, "without_search": alone and result.metrics_of(alone)}
    if result.baselines:
        found["baselines"] = compare(spec, score, result.episodes, result.baselines)
    return found


def _heading(arguments: argparse.Namespace, result: Result) -> list[str]:
    checkpoint, seats, what = result.checkpoint, result.cast.names, f"episodes of {result.config.env}"
    if arguments.run not in seats.values():
        what += f", in which {arguments.run} played no seat"
    elif checkpoint:
        unusual = arguments.explore and (checkpoint.epsilon or not checkpoint.samples)
        kind = "exploring" if unusual else way_of_playing(result.explore, checkpoint.epsilon)
        what = f"{kind} {what}, after {checkpoint.snapshot.env_steps:,} training steps"
    else:
        what += f", played by {arguments.run}"
    by_player = {who: [agent for agent in seats if seats[agent] == who] for who in seats.values() if arguments.play}
    lines = [f"{len(result.episodes.lengths):,} {what}"]
    lines += [f"seats   {some(agents)}: {who}" for who, agents in by_player.items()]
    if result.cast.search:
        lines.append(f"search  {result.cast.search:,} positions for each move, as in policy.act(..., env=env)")
    if checkpoint and "stage" in result.origin:
        stage = checkpoint.snapshot.stage
        lines.append(f"stage   {stage.number}, with env_kwargs {json.dumps(stage.env_kwargs)}")
    return lines


def _returns(result: Result) -> list[str]:
    metrics, returns = result.metrics, result.episodes.returns.sum(1)
    error = (
        f" +- {number(returns.std(ddof=1) / len(returns) ** 0.5)} (standard error)" if mean_interval(returns) else ""
    )
    tallied = [name for name in result.episodes.tallies if name in metrics and not name.startswith((COST, OUTCOME))]
    return [
        f"length  {metrics['episode_length']:.1f}",
        f"score   {number(metrics['score'])} ({result.config.score}): {say_interval(result.interval, len(returns))}",
        f"return  {number(returns.mean())}{error}, summed over agents",
        *(f"  {agent}  {number(metrics[f'agent_return/{agent}'])}" for agent in result.spec.agents),
        *(f"{name}  {number(metrics[name])}" for name in tallied),
        *(say_cost(name, limit, metrics, len(returns)) for name, limit in result.spec.limits),
    ]


def _outcomes(result: Result) -> list[str]:
    """Of a game with two sides."""
    sides = result.sides
    decided = {DECIDED: float(bool(sides) and are_decided(sides, [result.episodes]))}
    lines = [f"{side.name} {say_rates(result.metrics | decided, side)}" for side in sides]
    if result.without_search:
        rates = say_rates(result.metrics_of(result.without_search) | decided, sides[0])
        lines.append(f"without search, as ONNX plays: {sides[0].name} {rates}")
    if result.exploitability is not None:
        lines.append(
            f"exploitability  {number(result.exploitability)}: what a best response wins in a game, on average"
        )
    return lines


def _ending(arguments: argparse.Namespace, result: Result) -> list[str]:
    lines = comparison_lines(arguments.run, result.spec, result.config.score, result.episodes, result.baselines)
    lines += [f"note: {note}" for note in result.notes]
    return (
        lines + [f"wrote {arguments.video}"] * bool(arguments.video) + ["saved for `marl-ray report`"] * arguments.save
    )


def _with_epsilon(arguments: argparse.Namespace, checkpoint: Checkpoint | None) -> Checkpoint:
    if checkpoint is None:
        raise InputError(f"--epsilon needs a run, and {arguments.run} is not one.")
    chance = read_yaml(arguments.epsilon, "--epsilon")
    if isinstance(chance, bool) or not isinstance(chance, int | float) or not 0 <= chance <= 1:
        raise InputError(f"--epsilon cannot be {arguments.epsilon!r}: give a number from 0 to 1.")
    evaluation = checkpoint.config["evaluation"] | {"play": chance, "rated": False}
    config = checkpoint.config | {"evaluation": evaluation, "self_play": None}
    return replace(checkpoint, config=config, samples=chance > 0)


def _origin(checkpoint: Checkpoint | None, given: Section) -> dict[str, int]:
    """Of a run's weights: their step, and their stage if they play in it."""
    if checkpoint is None:
        return {}
    stage = checkpoint.snapshot.stage
    staged = "env_kwargs" not in given and bool(checkpoint.config.get("curriculum") or stage.number > 1)
    return {"env_steps": checkpoint.snapshot.env_steps} | ({"stage": stage.number} if staged else {})


def _exploitability(
    arguments: argparse.Namespace, checkpoint: Checkpoint | None, config: Config, explore: bool
) -> float:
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
