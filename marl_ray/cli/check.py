"""Play an env at random, describe it, and name each breach of its contract."""

import argparse
import os
from typing import TYPE_CHECKING

from marl_ray.algorithms.registry import ALGORITHMS, find_algorithm
from marl_ray.cli.flags import add_set_flag, add_setting_flags, read_count, read_layers
from marl_ray.config.schema import Config
from marl_ray.support.errors import EnvBreachError, InputError, RunError
from marl_ray.support.terminal import number, printable, some

if TYPE_CHECKING:
    from marl_ray.analysis.checking import Findings
    from marl_ray.data.spec import Spec

FLAGS = {"env_kwargs": "JSON", "max_episode_steps": "N"}
SHOWN = ("gamma", "epochs", "replay_ratio", "sample_size")  # of each algorithm's defaults, beside its learning rates


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("env", metavar="ENV", help=Config.model_fields["env"].description)
    parser.add_argument("--episodes", metavar="N", help="Default: 5.")
    add_setting_flags(parser, FLAGS)
    add_set_flag(parser)


def run(arguments: argparse.Namespace) -> None:
    episodes = read_count("--episodes", arguments.episodes, 5, 10_000)
    config = Config.parse(read_layers(arguments, FLAGS) | {"env": arguments.env})

    from marl_ray.analysis.checking import check_env
    from marl_ray.config.plan import env_recipe
    from marl_ray.envs.weighing import weigh

    recipe = env_recipe(config)
    try:
        spec, why_heavy = weigh(recipe)
    except EnvBreachError as error:
        raise RunError(f"{config.env} breaks its contract: {error}") from None
    findings = check_env(recipe, spec, episodes)
    fitting = _fitting(spec)
    rows = [("env", config.env), *_describe(spec, findings), ("algorithms", ", ".join(fitting))]
    sound = not any(harmful for harmful, _ in findings.breaches.values())
    rows += _defaults(_with_costs(config, spec, findings, bool(why_heavy)), spec, fitting, sound)
    rows += [("copies", f"heavy, because {why_heavy}, so a run starts few")] * bool(why_heavy)
    rows += _advice(spec, findings) + [("note", note) for note in _notes(spec, findings)]
    rows += [("HARMFUL" if harmful else "harmless", f"{text}.") for harmful, text in findings.breaches.values()]
    for name, text in rows + [("breaches", "none found")] * (not findings.breaches):
        print(printable(f"{name:<11} {text}"))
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


def _with_costs(config: Config, spec: "Spec", findings: "Findings", heavy: bool) -> Config:
    """With what a run would measure at its start."""
    from marl_ray.config.planning import with_step_cost

    config = config.model_copy(update={"copy_cost": config.copy_cost or ("heavy" if heavy else "light")})
    return with_step_cost(config, spec, config.workers or 1, lambda: findings.step_seconds)[0]


def _defaults(config: Config, spec: "Spec", names: list[str], surveyed: bool) -> list[tuple[str, str]]:
    """What a run would find by random play, and a line for each recipe, with the algorithms that get it."""
    from marl_ray.algorithms.defaults import widths
    from marl_ray.config.findings import for_defaults, with_findings
    from marl_ray.config.plan import Plan
    from marl_ray.config.recipe import Hardware, with_model_defaults, with_time_limit, work_out
    from marl_ray.data.traits import Traits
    from marl_ray.engine.survey.traits import survey

    config = config.model_copy(update={"algorithm": {}})  # one algorithm's settings would not suit the others
    spec = with_time_limit(spec, config)
    traits = survey(Plan(config, spec, 1, 1, "queue")) if surveyed else Traits()
    found, said = with_findings(config, spec, find_algorithm("mappo"), traits)
    spec = for_defaults(spec, config, traits)
    networks = " x ".join(map(str, with_model_defaults(config, {"hidden": widths(spec)}).model.hidden))
    episodes = f"episodes of at most {spec.horizon:,} steps" if spec.horizon else "episodes of no declared length"
    getting: dict[str, list[str]] = {}
    for name in names:
        algorithm = find_algorithm(name)
        sections, _ = work_out(config, algorithm, spec, found.rnn != "none", Hardware(config.workers or 1))
        batch, settings = sections["batch"], sections["algorithm"]
        values = [f"{it} {settings[it]:g}" for it in (*SHOWN, *algorithm.learning_rates) if it in settings]
        getting.setdefault(", ".join([f"{batch['envs']} envs x {batch['length']} steps", *values]), []).append(name)
    lines = [
        f"for {episodes} and a long run; hidden layers of {networks}",
        *(f"{', '.join(it)}: {text}" for text, it in getting.items()),
    ]
    return [("  defaults", line) for line in lines] + [("found", line) for line in said]


def _advice(spec: "Spec", findings: "Findings") -> list[tuple[str, str]]:
    from marl_ray.config.recipe import advise_batch

    cpus = os.cpu_count() or 1
    if spec.native or not findings.step_seconds:
        return []
    seconds = findings.step_seconds / cpus
    default, advised = advise_batch(seconds, cpus)
    text = f"{default['envs'] * default['length'] * seconds:.2g} s for the default one on these {cpus} CPUs"
    if advised != default:
        text += f". For more frequent updates: --set batch.envs={advised['envs']} batch.length={advised['length']}"
    return [("batch", text)]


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


def _fitting(spec: "Spec") -> list[str]:
    from dataclasses import replace

    names = []
    for name in ALGORITHMS:
        algorithm = find_algorithm(name)
        try:
            algorithm.check(name, replace(spec, teams=algorithm.teams(spec)), algorithm.settings_type(), 64)
        except InputError:
            continue
        names.append(name)
    return names
