"""What `marl-ray check` says of an env: its shape, the defaults that it would get, and its breaches."""

import os
from contextlib import suppress

from marl_ray.algorithms.registry import ONLINE, find_algorithm
from marl_ray.analysis.checking import Findings, check_env
from marl_ray.config.schema import Config
from marl_ray.data.episodes import join_episodes
from marl_ray.data.spec import Spec
from marl_ray.envs.from_config import env_recipe
from marl_ray.envs.scales import repeated_reward, repeated_reward_note, zero_sum, zero_sum_note
from marl_ray.launch.probe import Probe, probe
from marl_ray.launch.recipe import COSTS, DEAR, Hardware, classify
from marl_ray.launch.resolve import resolve
from marl_ray.launch.sharing import why_not_shared
from marl_ray.support.errors import EnvBreachError, InputError, RunError
from marl_ray.support.terminal import number, some

SHOWN = ("gamma", "epochs", "replay_ratio", "sample_size")  # of each algorithm's defaults, beside its learning rates
Rows = list[tuple[str, str]]


def describe_env(config: Config, episodes: int) -> tuple[Rows, int]:
    """Headings with their texts, and how many breaches are harmful."""
    try:
        # One algorithm's settings would not suit the others.
        probed = probe(config.changed(algo="mappo", algorithm={}, groups={}).with_members(config.members))
    except EnvBreachError as error:
        raise RunError(f"{config.env} breaks its contract: {error}") from None
    spec, why_heavy = probed.spec, probed.why_heavy
    findings = check_env(env_recipe(probed.config), spec, episodes)
    if config.isolate_envs is not None and not spec.native and (why := why_not_shared(config, env_recipe(config))):
        index = "a parameter env_index in the env's factory, for a port or a folder of its own"
        cure = index if config.isolate_envs else "a process: isolate_envs=true"
        findings.breach(True, f"{why}. Give each copy {cure}")
    harmful = sum(harms for harms, _ in findings.breaches.values())
    probed.surveyed, probed.step_seconds = not harmful, findings.step_seconds
    rows = [("env", config.env), *_describe(spec, findings), *_defaults(probed)]
    rows += [("copies", f"heavy, because {why_heavy}, so a run starts few")] * bool(why_heavy)
    rows += _budget(probed) + [("note", note) for note in _notes(spec, findings)]
    breaches = [("HARMFUL" if harms else "harmless", f"{text}.") for harms, text in findings.breaches.values()]
    return rows + (breaches or [("breaches", "none found")]), harmful


def _describe(spec: Spec, findings: Findings) -> Rows:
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
    state = [f"{spec.state_size:,} numbers"] if spec.state_size else []
    state += [f"{sets} set{'s' * (sets > 1)}"] if sets else []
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


def _defaults(probed: Probe) -> Rows:
    """The algorithms that fit, a line for each recipe with those that get it, and what random play found."""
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


def _budget(probed: Probe) -> Rows:
    """How long a Python env takes here, and how many workers one learner keeps up with."""
    if probed.spec.native or not (seconds := probed.step_seconds):
        return []
    cost, cpus = classify(seconds, probed.spec), os.cpu_count() or 1
    steps, workers = 100_000 if cost in DEAR else 1_000_000, COSTS[cost].kept_up_with
    minutes = steps * seconds / min(cpus, workers) / 60
    took = f"{minutes:,.0f} minutes" if minutes >= 2 else f"{60 * minutes:.0f} s"
    return [("budget", f"{steps:,} steps take {took} or more on these {cpus} CPUs. Up to {workers} workers help fully")]


def _notes(spec: Spec, findings: Findings) -> list[str]:
    notes, played = list(spec.notes), join_episodes(spec, findings.episodes)
    if repeated_reward(played) and not findings.divides_reward:
        notes.append(repeated_reward_note(spec))
    if zero_sum(played):
        notes.append(zero_sum_note(spec))
    return notes
