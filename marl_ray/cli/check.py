"""Play an env at random, describe it, and name each breach of its contract."""

import argparse
import os
from contextlib import suppress
from typing import TYPE_CHECKING

from marl_ray.algorithms.registry import ONLINE, find_algorithm, parse_config
from marl_ray.cli.flags import add_set_flag, add_setting_flags, read_count, read_layers
from marl_ray.config.schema import Config
from marl_ray.support.errors import EnvBreachError, InputError, RunError
from marl_ray.support.importing import importing
from marl_ray.support.terminal import number, say, some

if TYPE_CHECKING:
    from marl_ray.analysis.checking import Findings
    from marl_ray.data.spec import Spec
    from marl_ray.launch.probe import Probe

FLAGS = {"env_kwargs": "JSON", "env_python": "PATH", "max_episode_steps": "N"}
SHOWN = ("gamma", "epochs", "replay_ratio", "sample_size")  # of each algorithm's defaults, beside its learning rates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help=Config.model_fields["env"].description)
    parser.add_argument("--episodes", metavar="N", help="Default: 5.")
    add_setting_flags(parser, FLAGS)
    add_set_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    episodes = read_count("--episodes", arguments.episodes, 5, 10_000)
    config = parse_config(read_layers(arguments, FLAGS) | {"env": arguments.env})

    with importing():
        from marl_ray.analysis.checking import check_env
        from marl_ray.envs.from_config import env_recipe
        from marl_ray.launch.probe import probe
        from marl_ray.launch.sharing import why_not_shared

    try:
        # One algorithm's settings would not suit the others.
        probed = probe(config.changed(algo="mappo", algorithm={}, groups={}).with_members(config.members))
    except EnvBreachError as error:
        raise RunError(f"{config.env} breaks its contract: {error}") from None
    spec, why_heavy = probed.spec, probed.why_heavy
    findings = check_env(env_recipe(probed.config), spec, episodes)
    if config.isolate_envs is not None and not spec.native and (why := why_not_shared(config, env_recipe(config))):
        index = "a parameter env_index in the env's factory, for a port or a folder of its own"
        findings.breach(
            True, f"{why}. Give each copy {index if config.isolate_envs else 'a process: isolate_envs=true'}"
        )
    probed.surveyed = not any(harmful for harmful, _ in findings.breaches.values())
    probed.step_seconds = findings.step_seconds
    rows = [("env", config.env), *_describe(spec, findings), *_defaults(probed)]
    rows += [("copies", f"heavy, because {why_heavy}, so a run starts few")] * bool(why_heavy)
    rows += _budget(probed) + [("note", note) for note in _notes(spec, findings)]
    rows += [("HARMFUL" if harmful else "harmless", f"{text}.") for harmful, text in findings.breaches.values()]
    for name, text in rows + [("breaches", "none found")] * (not findings.breaches):
        say(f"{name:<11} {text}")
    if harmful := sum(harmful for harmful, _ in findings.breaches.values()):
        raise RunError(f"{config.env} breaks its contract in {harmful} harmful way{'s' * (harmful > 1)}.")


def _describe(spec: "Spec", findings: "Findings") -> list[tuple[str, str]]:
    from marl_ray.data.episodes import join_episodes

    rows = [("agents", f"{len(spec.agents)}, {'which may wait their turn' if spec.takes_turns else 'moving at once'}")]
    for group in spec.groups:
        rows += [
            ("group", f"{group.name}: {some(group.agents)}"),
            ("  observes", " ".join(str(group.observation_space).split())),
            ("  acts in", " ".join(str(group.action_space).split())),
            ("  masks", "yes" if group.name in findings.masked else "none seen"),
        ]
    rows.append(("teams", "; ".join(map(some, spec.teams)) or "none declared"))
    sets = len(spec.state_sets.shapes)
    state = [f"{spec.state_size or 0:,} numbers"] * bool(spec.state_size) + [f"{sets} set{'s' * (sets > 1)}"] * bool(
        sets
    )
    rows.append(("state", " and ".join(state) or "all observations joined"))
    played = join_episodes(spec, findings.episodes)
    if count := len(played.lengths):
        returns = played.returns.sum(1)
        spread = f"{number(returns.min())} to {number(returns.max())} in {count} episodes"
        spread += f" of {played.lengths.mean():.0f} steps"
        rows.append(("random", f"return {number(returns.mean())}, summed over agents ({spread})"))
    if seconds := findings.step_seconds:
        rows.append(("speed", f"{1 / seconds:,.{0 if seconds < 0.1 else 2}f} steps/s for one copy"))
    return rows


def _defaults(probed: "Probe") -> list[tuple[str, str]]:
    """The algorithms that fit, a line for each recipe with those that get it, and what random play found."""
    from marl_ray.launch.recipe import Hardware
    from marl_ray.launch.resolve import resolve

    given, runs, getting = probed.config, [], dict[str, list[str]]()
    for name in ONLINE:
        probed.config = given.changed(algo=name, self_play=given.self_play if find_algorithm(name).self_play else None)
        with suppress(InputError):
            runs.append(resolve(probed, Hardware(given.workers or 1)))
    for config in (it.config for it in runs):
        names = [it for it in (*SHOWN, *find_algorithm(config.algo).learning_rates) if it in config.algorithm]
        values = [f"{it} {config.algorithm[it]:g}" for it in names]
        recipe = ", ".join([f"{config.batch.envs} envs x {config.batch.length} steps", *values])
        getting.setdefault(recipe, []).append(config.algo)
    rows = [("algorithms", ", ".join(it.config.algo for it in runs) or "none, with these settings")]
    for first in runs[:1]:
        horizon, networks = first.spec.horizon or probed.traits.length, " x ".join(map(str, first.config.model.hidden))
        episodes = f"episodes of at most {horizon:,} steps" if horizon else "episodes of no declared length"
        rows.append(("  defaults", f"for {episodes} and a long run; hidden layers of {networks}"))
        rows += [("  defaults", f"{', '.join(names)}: {text}") for text, names in getting.items()]
        rows += [("found", line) for line in first.findings]
    return rows


def _budget(probed: "Probe") -> list[tuple[str, str]]:
    """How long a Python env takes here, and how many workers one learner keeps up with."""
    from marl_ray.launch.recipe import COSTS, DEAR, classify

    if probed.spec.native or not (seconds := probed.step_seconds):
        return []
    cost, cpus = classify(seconds, probed.spec), os.cpu_count() or 1
    steps, workers = 100_000 if cost in DEAR else 1_000_000, COSTS[cost].kept_up_with
    minutes = steps * seconds / min(cpus, workers) / 60
    took = f"{minutes:,.0f} minutes" if minutes >= 2 else f"{60 * minutes:.0f} s"
    return [("budget", f"{steps:,} steps take {took} or more on these {cpus} CPUs. Up to {workers} workers help fully")]


def _notes(spec: "Spec", findings: "Findings") -> list[str]:
    from marl_ray.data.episodes import join_episodes
    from marl_ray.envs.scales import (
        repeated_reward,
        repeated_reward_remark,
        zero_sum,
        zero_sum_remark,
    )

    notes = list(spec.notes)
    if repeated_reward(join_episodes(spec, findings.episodes)) and not findings.divides_reward:
        notes.append(repeated_reward_remark(spec))
    if zero_sum(join_episodes(spec, findings.episodes)):
        notes.append(zero_sum_remark(spec))
    return notes
