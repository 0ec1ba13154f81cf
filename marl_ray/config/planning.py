"""From a config to its plan: every default worked out, and all of it checked against the env."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

from marl_ray.algorithms.base import Algorithm, OnPolicy
from marl_ray.algorithms.defaults import widths
from marl_ray.algorithms.off_policy import OffPolicy, ReplaySettings
from marl_ray.algorithms.registry import find_algorithm
from marl_ray.config import recipe
from marl_ray.config.findings import for_defaults, with_findings
from marl_ray.config.layers import BUDGET, merge
from marl_ray.config.plan import Plan, divisible, env_recipe
from marl_ray.config.replay import plan_replay
from marl_ray.config.schema import Config
from marl_ray.config.stages import check_fits, stage_at
from marl_ray.data.episodes import OVER_AGENTS, join_episodes, scores
from marl_ray.data.image_coding import Codings
from marl_ray.data.spec import Spec, Teams
from marl_ray.data.traits import Traits
from marl_ray.data.trajectory import row_bytes
from marl_ray.envs.adapters.regrouped import regrouped
from marl_ray.envs.grouping import check_teams
from marl_ray.envs.naming import BUILT_IN
from marl_ray.envs.sides import find_sides, need_sides
from marl_ray.envs.weighing import weigh
from marl_ray.nets.actor import Actor
from marl_ray.support.errors import InputError
from marl_ray.support.machine import memory
from marl_ray.support.settings import Settings
from marl_ray.support.user_code import absolute, blaming, find_member

MAX_BATCH_BYTES = 4 * 2**30
BYTES_PER_WEIGHT = 32  # with its gradient and momentum, and copies to undo an update, to save and to send
MAX_QUEUED_LAG = 64  # the queue holds a batch for each
# On-policy runs on cheap built-in envs have about one speed. Others differ a thousandfold, so no step count suits all.
NATIVE_BUDGET, TIME_BUDGET = {"steps": 6_000_000}, {"seconds": 60.0}
EVALUATION_SHARE = 1 / 8  # with the survey's sixteenth, under a fifth
GROWING_SECONDS = 1800.0  # a cloud node takes 5 to 15 minutes to boot and install the package

Survey = Callable[[Plan], Traits]
TimeStep = Callable[[Plan], float | None]
WatchImages = Callable[[Plan], Codings | None]


class Draft(NamedTuple):
    """A plan as far as the env decides it. Its batch and its algorithm's settings wait for the hardware."""

    plan: Plan
    traits: Traits
    actors: Sequence[Actor]
    codings: Codings
    weighed: str  # a remark on the cost of a copy


def make_plan(
    config: Config,
    time_step: TimeStep | None = None,
    watch_images: WatchImages | None = None,
    gpu: bool = False,
    survey: Survey | None = None,
) -> Plan:
    """For hardware that has room for all the workers that are asked for."""
    return fit_plan(draft_plan(config, survey, watch_images), recipe.Hardware(config.workers or 1, gpu), time_step)


def draft_plan(config: Config, survey: Survey | None = None, watch_images: WatchImages | None = None) -> Draft:
    """`survey` and `watch_images` make trial runs."""
    config = _with_full_names(config)
    algorithm = find_algorithm(config.algo)
    settings = algorithm.settings_type.parse(config.algorithm, "algorithm.")  # before the env, which may be slow
    if issubclass(algorithm, OffPolicy) and not isinstance(settings, ReplaySettings):
        raise InputError(f"the settings_type of {config.algo} should be a subclass of marl_ray.ReplaySettings.")
    config = _with_lag(config, queued=algorithm.feed != "gradients")
    if config.self_play and not algorithm.self_play:
        raise InputError(
            f"{config.algo} cannot learn by self-play, which needs a policy that mixes its moves and learns from fresh "
            "games. Use --algo mappo or --algo ippo."
        )
    config = recipe.with_model_defaults(config, algorithm.model_defaults)
    algorithm.check_model(config.algo, config.model)
    labels = _labels(config)
    config, spec, weighed = _probe(config)
    config, spec = _with_what_the_policy_sees(config, spec), recipe.with_time_limit(spec, config)
    if default_budget := all(getattr(config, name) is None for name in BUDGET):
        steady = spec.batched and config.env in BUILT_IN and issubclass(algorithm, OnPolicy)
        config = config.model_copy(update=NATIVE_BUDGET if steady else TIME_BUDGET)
    plan = Plan(config, spec, 1, 1, algorithm.feed, default_budget=default_budget, stage=stage_at(config, None, 0, {}))
    algorithm.check(config.algo, replace(spec, teams=_teams(config, spec, algorithm)), settings, MAX_BATCH_BYTES)

    traits = survey(plan) if survey else Traits()
    config, findings = with_findings(config, spec, algorithm, traits)
    spec = replace(spec, teams=_teams(config, spec, algorithm), labels=labels, doubles=bool(config.model.float64))
    if not config.groups and (groups := dict(algorithm.groups(spec))):
        config, spec = config.model_copy(update={"groups": groups}), replace(spec, groups=regrouped(spec, groups))
        scores(spec, join_episodes(spec, []), config.score)
    if config.self_play:
        config, spec = _with_like_sides_joined(config, spec)
    config = recipe.with_model_defaults(config, {"hidden": tuple(widths(for_defaults(spec, config, traits)))})
    if config.model.communication != "none" and all(len(team) < 2 for team in spec.teams):
        raise InputError(
            "model.communication is between team-mates, but no agent of this env has one. If all cooperate, add "
            "--set teams=all."
        )
    _check_networks(config, spec, settings)

    plan = replace(plan, config=config, spec=spec, findings=tuple(findings))
    with blaming(f"could not make the model {config.model.custom or ''}".strip()):
        policy = plan.make_policy()
    policy.freeze(config.model.frozen)
    built_in = algorithm.make_policy.__func__ is Algorithm.make_policy.__func__  # type: ignore[attr-defined]
    layouts = tuple(actor.layout for actor in policy.actors)
    plan = replace(plan, layouts=layouts, blueprints=policy.blueprints() if built_in else ())
    compact = isinstance(settings, ReplaySettings) and settings.compact_images and spec.has_images
    codings = (watch_images(plan) if compact and watch_images else None) or ()
    return Draft(plan, traits, policy.actors, codings, weighed)


def fit_plan(draft: Draft, hardware: recipe.Hardware, time_step: TimeStep | None = None) -> Plan:
    """`time_step` makes a trial run, and is called only if the recipe depends on it."""
    plan, spec, algorithm = draft.plan, draft.plan.spec, draft.plan.algorithm
    config = _with_rollouts(plan.config, spec, algorithm, hardware.gpu)
    config, timed = with_step_cost(config, spec, hardware.workers, lambda: time_step(plan) if time_step else None)
    remembers = any(layout.memory_size for layout in plan.layouts)
    filled, scale = recipe.work_out(config, algorithm, for_defaults(spec, config, draft.traits), remembers, hardware)
    settings = algorithm.settings_type.parse(filled["algorithm"], "algorithm.")
    if algorithm.feed != "gradients" and config.rollouts != "learner":
        running = min(hardware.workers, scale.most_workers or hardware.workers)
        filled["batch"]["envs"] = divisible(filled["batch"]["envs"], running, config.learners)
    envs, length = filled["batch"]["envs"], filled["batch"]["length"]
    filled["algorithm"] = settings.model_dump(mode="json")
    _check_batch(spec, envs, length)
    if config.evaluation.episodes is None:
        filled["evaluation"] = {"episodes": 256 if spec.batched else 32}
    if not (config.evaluation.is_sized or config.evaluation.share):
        filled["evaluation"]["share"] = EVALUATION_SHARE
    algorithm.check(config.algo, spec, settings, -(-envs // config.learners))
    replay = None
    if issubclass(algorithm, OffPolicy):
        assert isinstance(settings, ReplaySettings)
        codings = draft.codings
        if config.rollouts == "learner":  # nobody would see a later image being rounded
            codings = tuple({name: it._replace(grid=None) for name, it in own.items()} for own in codings)
        replay = plan_replay(settings, spec, draft.actors, envs, length, config.steps, codings, config.learners)
    return replace(
        plan,
        config=Config.parse(merge(config.model_dump(), filled)),
        batch_envs=envs,
        batch_length=length,
        episode_steps=draft.traits.mean_length or spec.horizon,
        replay=replay,
        scale=replace(scale, said=scale.said + timed + draft.weighed),
    )


def with_time_to_grow(plan: Plan) -> Plan:
    """For a cluster that has yet to add nodes: a default budget of time must outlast their booting."""
    if not (plan.default_budget and plan.config.seconds):
        return plan
    return replace(plan, config=plan.config.model_copy(update={"seconds": GROWING_SECONDS}))


def with_step_cost(
    config: Config, spec: Spec, workers: int, time_step: Callable[[], float | None]
) -> tuple[Config, str]:
    """The config with the class of its steps filled in, and a remark on how that was found."""
    cost, remark = "slow", ""
    if config.step_cost or not recipe.follows_step_cost(config, workers):
        return config, ""
    if spec.batched and config.env in BUILT_IN:
        cost = "compiled"
    elif config.max_lag == 0:
        remark = "; steps are not timed at --max-lag 0, so set step_cost if they are quicker"
    elif seconds := time_step():
        cost, remark = recipe.classify(seconds, spec), f"; a step took {seconds * 1e3:.2g} ms"
    else:
        remark = "; a step could not be timed, so set step_cost if it is quicker"
    return config.model_copy(update={"step_cost": cost}), remark


def _with_full_names(config: Config) -> Config:
    """Actors, and a resumed run, may start in another folder."""
    return config.with_code(lambda name: name.lower() if name.lower() in BUILT_IN else absolute(name))


def _with_what_the_policy_sees(config: Config, spec: Spec) -> Config:
    model = config.model
    usual = {"last_action": spec.takes_turns, "hear_ended": model.communication != "none" or model.custom is not None}
    unset = {name: value for name, value in usual.items() if getattr(model, name) is None}
    return config.model_copy(update={"model": model.model_copy(update=unset)})


def _with_lag(config: Config, queued: bool) -> Config:
    lag = 1 if config.max_lag is None and queued else config.max_lag
    if lag is not None and config.sync_interval > lag + 1:
        raise InputError(
            f"with sync_interval {config.sync_interval}, workers would wait for ever for weights that are at most "
            f"max_lag {lag} updates old. Use --max-lag {config.sync_interval - 1}, or sync more often."
        )
    if lag and lag > MAX_QUEUED_LAG and queued:
        raise InputError(f"max_lag cannot be {lag}: for {config.algo} the limit is {MAX_QUEUED_LAG}.")
    return config.model_copy(update={"max_lag": lag})


def _with_rollouts(config: Config, spec: Spec, algorithm: type[Algorithm], gpu: bool) -> Config:
    if algorithm.feed == "gradients":
        if config.learners > 1 or config.rollouts == "learner":
            asked = "several learners" if config.learners > 1 else "rollouts=learner"
            raise InputError(f"{config.algo} takes its gradients on the workers, so it cannot go with {asked}.")
        return config
    if config.rollouts == "learner" and not spec.tensors:
        raise InputError(
            f"rollouts=learner needs an env on tensors (VMAS, JaxMARL or a marl_ray.TensorEnv), and {config.env} is "
            "not one. Leave it out."
        )
    chosen = config.rollouts == "auto" and gpu and spec.tensors == "gpu" and not config.self_play
    return config.model_copy(update={"rollouts": "learner"}) if chosen else config


def _with_like_sides_joined(config: Config, spec: Spec) -> tuple[Config, Spec]:
    """A group on each side, with the same spaces and size, become one, unless the config says how to group or score."""
    sides, joined = need_sides(spec, "self-play"), {}
    firsts, seconds = ([it for it in spec.groups if set(it.agents) <= set(side.agents)] for side in sides)
    for first in firsts:
        for second in seconds:
            if (
                len(first.agents) == len(second.agents)
                and replace(first, name=second.name, agents=second.agents) == second
            ):
                joined[f"{first.name}_{second.name}"] = (*first.agents, *second.agents)
                seconds.remove(second)
                break
    by_group = config.groups or config.model.frozen or config.init_from or config.score.lower() not in OVER_AGENTS
    if by_group or not joined:
        return config, spec
    grouped = replace(spec, groups=regrouped(spec, joined))
    if not find_sides(grouped):  # they were known only by their groups
        return config, spec
    return config.model_copy(update={"groups": joined}), grouped


def _labels(config: Config) -> tuple[tuple[str, int], ...]:
    """Those that the model wants of the env."""
    labels = {}
    if custom := config.model.custom:
        if not config.model.share_weights:
            raise InputError(
                "model.share_weights cannot be false with model.custom, which sees all of a group at once."
            )
        with blaming(f"could not load the model {custom}"):
            labels = {str(name): int(size) for name, size in getattr(find_member(custom), "labels", {}).items()}
    elif config.model.kwargs:
        raise InputError("model.kwargs is for a model of your own, but model.custom names none.")
    return tuple(labels.items())


def _probe(config: Config) -> tuple[Config, Spec, str]:
    """The config with the cost of a copy filled in, the env's spec, and a remark if copies were found heavy."""
    if config.copy_cost:
        spec, remark = env_recipe(config).probe(), ""
    else:
        spec, why = weigh(env_recipe(config), timed=config.max_lag != 0)
        config = config.model_copy(update={"copy_cost": "heavy" if why else "light"})
        remark = f"; few copies of the env (copy_cost), because {why}" if why else ""
    if config.isolate_envs and spec.native:
        raise InputError(f"{config.env} steps all its copies in one call, so it cannot go with isolate_envs.")
    for position in range(len(config.curriculum) - 1):
        stage = stage_at(config, None, position, {})
        check_fits(spec, env_recipe(config, stage).probe(), f"stage {position + 1} of the curriculum")
    scores(spec, join_episodes(spec, []), config.score)
    return config, spec, remark


def _teams(config: Config, spec: Spec, algorithm: type[Algorithm]) -> Teams:
    if isinstance(config.teams, str):
        teams = {"auto": spec.teams, "env": spec.teams, "all": (spec.agents,), "none": ()}[config.teams]
    else:
        teams = check_teams(config.teams, spec.agents)
    return algorithm.teams(replace(spec, teams=teams))


def _check_networks(config: Config, spec: Spec, settings: Settings) -> None:
    """From the widths alone, because merely making networks that cannot fit takes minutes."""
    model, weights = config.model, 0
    for group in spec.groups if model.custom is None else ():
        sizes = [group.observation_size, *model.hidden, group.action_size]
        recurrent = {"none": 0, "gru": 6, "lstm": 8}[config.memory] * model.hidden[-1] ** 2
        weights += (sum(a * b for a, b in pairwise(sizes)) + recurrent) * (
            1 if model.share_weights else len(group.agents)
        )
    weights += sum(a * b for a, b in pairwise(getattr(settings, "critic_hidden", ())))
    if (size := weights * BYTES_PER_WEIGHT) > (total := memory().total):
        raise InputError(
            f"the networks have {weights:,} weights or more, and training them needs about {size / 2**30:,.1f} GiB, "
            f"but this machine has {total / 2**30:,.1f} GiB. Make model.hidden or algorithm.critic_hidden narrower."
        )


def _check_batch(spec: Spec, envs: int, length: int) -> None:
    if (size := envs * row_bytes(spec) * (length + 1)) > MAX_BATCH_BYTES:
        raise InputError(
            f"a batch of {envs:,} envs x {length:,} steps would take {size / 2**30:,.1f} GiB, and the limit "
            f"is {MAX_BATCH_BYTES // 2**30} GiB. Lower batch.envs or batch.length."
        )
