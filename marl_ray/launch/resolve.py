"""The second step of a launch: every default worked out, for this env and this hardware."""

import math
import sys
from dataclasses import dataclass, replace
from typing import Self

from marl_ray.algorithms.base import Algorithm
from marl_ray.algorithms.defaults import widths
from marl_ray.algorithms.parts import check_group_names, plan_algorithm
from marl_ray.algorithms.registry import FROM_LOGS, algorithm_of
from marl_ray.config.layers import BUDGET, merge
from marl_ray.config.schema import Config
from marl_ray.data.sets import Sets
from marl_ray.data.spec import TAUGHT, Spec, Teams
from marl_ray.data.traits import Task
from marl_ray.envs.adapters.regrouped import regrouped
from marl_ray.envs.grouping import check_teams
from marl_ray.envs.naming import BUILT_IN
from marl_ray.launch.findings import with_findings
from marl_ray.launch.probe import Probe
from marl_ray.launch.recipe import DEAR, Hardware, Scale, classify, follows_step_cost
from marl_ray.launch.sources import SOURCES
from marl_ray.models.policy import check_epsilon
from marl_ray.selfplay.defaults import with_board, with_like_sides_joined, with_opponents
from marl_ray.support.user_code import blaming, find_member
from marl_ray.support.values import Values

# On-policy runs on cheap built-in envs have about one speed. Others differ a thousandfold, so no step count suits all.
NATIVE_STEPS, FIRST_LOOK_SECONDS = 6_000_000, 60.0
FIRST_LOOK_EPISODES, FIRST_LOOK_STEPS = 24, 5000  # on a slow env, it lasts for these
EVALUATION_SHARE = 1 / 8  # with the survey's sixteenth, under a fifth
FEW_EPISODES, MANY_EPISODES = 32, 256
MATCH_STEPS, RATIONED_MATCHES = 1024, 8  # where a share of the steps bounds them, matches may be that many times longer
GROWING_SECONDS = 1800.0  # a cloud node takes 5 to 15 minutes to boot and install the package


@dataclass(frozen=True)
class Resolved:
    probe: Probe
    config: Config  # in full, as the run saves it
    spec: Spec  # with the run's teams and groups
    scale: Scale
    findings: tuple[str, ...]  # what was chosen because of what random play showed

    def with_time_to_grow(self) -> Self:
        """For a cluster that has yet to add nodes: a default budget of time must outlast their booting."""
        if _has_budget(self.probe.config) or not self.config.seconds:
            return self
        return replace(self, config=self.config.changed(seconds=GROWING_SECONDS))


def resolve(probe: Probe, hardware: Hardware) -> Resolved:
    config, spec, algorithm = probe.config, probe.spec, algorithm_of(probe.config)
    source = SOURCES[algorithm.learns_from]
    check_group_names(config, spec)
    config = _with_model(source.placed(config, spec, hardware), spec, algorithm)
    # What the algorithm cannot learn with any batch is refused before the survey, which takes a while.
    plan_algorithm(config, replace(spec, teams=_teams(config, spec))).check(sys.maxsize)
    check_epsilon(spec, config.evaluation.epsilon)

    config, findings = with_findings(config, spec, algorithm, probe.traits)
    findings += filter(None, [probe.why_isolated])
    config = with_opponents(with_board(config, probe.config.model, spec, probe.traits), spec, probe.traits)
    config, spec = _with_groups(config, spec, algorithm)
    plan_algorithm(config, spec).check(sys.maxsize)  # with the teams that were found
    config, timing = _with_step_cost(config, probe, hardware.workers)
    config = _with_budget(config, probe, algorithm, hardware.workers)
    budget = config.budget_in_steps(spec.horizon or probe.traits.mean_length)  # episodes may grow as it learns
    task = Task.of(spec, budget, probe.traits)
    config = config.changed(model=config.model.unless_set(hidden=tuple(widths(task))))

    sections, scale = source.work_out(config, algorithm, task, _remembers(config, spec), hardware)
    sections["algorithm"] = algorithm.settings_type.parse(sections["algorithm"], "algorithm.").model_dump(mode="json")
    sections["evaluation"] = _evaluation(config, spec, probe.traits.mean_length)
    config = Config.parse(merge(config.model_dump(exclude={"algorithm"}), sections))
    heavy = f"; few copies of the env (copy_cost), because {probe.why_heavy}" if probe.why_heavy else ""
    return Resolved(probe, config, spec, replace(scale, said=scale.said + timing + heavy), tuple(findings))


def _has_budget(config: Config) -> bool:
    return any(getattr(config, name) is not None for name in BUDGET)


def _with_budget(config: Config, probe: Probe, algorithm: type[Algorithm], workers: int) -> Config:
    if _has_budget(config):
        return config
    if probe.spec.batched and config.env in BUILT_IN and algorithm.learns_from == "batches":
        return config.changed(steps=NATIVE_STEPS)
    if config.step_cost not in DEAR or not probe.traits.step_seconds:
        return config.changed(seconds=FIRST_LOOK_SECONDS)
    length = probe.episode_steps or 2 * probe.traits.longest
    seconds = max(FIRST_LOOK_EPISODES * length, FIRST_LOOK_STEPS) * probe.traits.step_seconds / workers
    return config.changed(seconds=min(GROWING_SECONDS, 60.0 * math.ceil(seconds / 60)))


def _with_model(config: Config, spec: Spec, algorithm: type[Algorithm]) -> Config:
    """With what the algorithm wants of it, and what the policy is shown."""
    model = config.model.unless_set(**algorithm.model_defaults)
    shown = {"last_action": spec.takes_turns, "hear_ended": model.communication != "none" or bool(config.models.code)}
    unset = {name: value for name, value in shown.items() if getattr(model, name) is None}
    return config.changed(model=model.changed(**unset))


def _with_groups(config: Config, spec: Spec, algorithm: type[Algorithm]) -> tuple[Config, Spec]:
    """Who learns together, who shares weights, and what the rows of each hold."""
    teams, labels = _teams(config, spec), _labels(config.models.code)
    if config.teacher or config.data:
        labels += ((TAUGHT, max(len(it.choices) + it.reals for it in spec.groups)),)
    spec = replace(spec, teams=teams, labels=labels, doubles=bool(config.model.float64))
    spec = replace(spec, limits=tuple(config.constraints.items()))
    if algorithm.learns_from in FROM_LOGS:  # which hold no global state
        spec = replace(spec, state_size=None, state_sets=Sets())
    elif config.teacher or config.data:
        spec = replace(spec, guided="teacher" if config.teacher else "data")
    if not config.members and (groups := dict(algorithm.groups(spec))):
        config, spec = config.with_members(groups), replace(spec, groups=regrouped(spec, groups))
    return with_like_sides_joined(config, spec) if config.self_play else (config, spec)


def _teams(config: Config, spec: Spec) -> Teams:
    if isinstance(config.teams, str):
        teams = {"auto": spec.teams, "env": spec.teams, "all": (spec.agents,), "none": ()}[config.teams]
    else:
        teams = check_teams(config.teams, spec.agents)
    return plan_algorithm(config, replace(spec, teams=teams)).teams()


def _labels(custom: str | None) -> tuple[tuple[str, int], ...]:
    """Those that a user's model wants of the env."""
    with blaming(f"could not load the model {custom}"):
        labels = getattr(find_member(custom), "labels", {}) if custom else {}
        return tuple((str(name), int(size)) for name, size in labels.items())


def _remembers(config: Config, spec: Spec) -> bool:
    """Only a user's model has to be made to find out."""
    if config.memory != "none" or any(config.models.of(it.name).last_action for it in spec.groups):
        return True
    actors = plan_algorithm(config, spec).make_policy().actors if config.models.code else ()
    return any(actor.layout.memory_size for actor in actors)


def _with_step_cost(config: Config, probe: Probe, workers: int) -> tuple[Config, str]:
    """With the class of its steps, if the recipe depends on it, and a remark on how that was found."""
    if config.step_cost:
        return config, ""
    if config.max_lag != 0 and (seconds := probe.traits.step_seconds) and classify(seconds, probe.spec) in DEAR:
        return config.changed(step_cost=classify(seconds, probe.spec)), f"; a step took {seconds * 1e3:.2g} ms"
    if not follows_step_cost(config, workers):
        return config, ""
    if probe.spec.batched and config.env in BUILT_IN:
        return config.changed(step_cost="compiled"), ""
    if config.max_lag != 0 and (seconds := probe.step_seconds):
        return config.changed(step_cost=classify(seconds, probe.spec)), f"; a step took {seconds * 1e3:.2g} ms"
    why = "steps are not timed at --max-lag 0" if config.max_lag == 0 else "a step could not be timed"
    return config.changed(step_cost="slow"), f"; {why}, so set step_cost if it is quicker"


def _evaluation(config: Config, spec: Spec, length: float | None) -> Values:
    settings, found = config.evaluation, Values()
    if settings.episodes is None:
        found["episodes"] = MANY_EPISODES if spec.batched or config.constraints else FEW_EPISODES
        if (config.self_play or settings.rated) and length:  # short games are mostly luck, and cheap
            games = min(MANY_EPISODES, round(MATCH_STEPS / length)) * (1 if settings.is_sized else RATIONED_MATCHES)
            found["episodes"] = max(found["episodes"], games)
    if not (settings.is_sized or settings.share):
        found["share"] = EVALUATION_SHARE
    return found
