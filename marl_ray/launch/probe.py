"""The first step of a launch: what the env is like."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from marl_ray.algorithms.off_policy import OffPolicy, ReplaySettings
from marl_ray.algorithms.registry import ALGORITHMS, FROM_LOGS, algorithm_of, find_algorithm
from marl_ray.config.schema import NO_ENV, Config
from marl_ray.config.stages import check_fits, stage_at
from marl_ray.data.image_coding import Codings
from marl_ray.data.spec import Spec
from marl_ray.data.stage import FIRST, Stage
from marl_ray.data.traits import Traits
from marl_ray.envs.from_config import env_recipe
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import BATCHED, BUILT_IN, find_factory
from marl_ray.envs.numbering import Owner, Owners
from marl_ray.envs.profiling import profile_env
from marl_ray.launch.apart import apart
from marl_ray.launch.sharing import why_not_shared
from marl_ray.launch.survey.traits import survey
from marl_ray.launch.trials import reported_names, time_step, watch_images
from marl_ray.logs.dataset import spec_of
from marl_ray.rollout.players import Entrant
from marl_ray.runs.folder import find_entrant
from marl_ray.support.errors import InputError
from marl_ray.support.user_code import absolute


@dataclass
class Probe:
    """What takes a trial run is measured when it is first asked for."""

    config: Config  # with full names, and the cost of a copy
    spec: Spec
    stage: Stage  # at the start of this invocation
    why_heavy: str  # if copies were found to be so
    why_isolated: str  # the same
    surveyed: bool
    measured: bool
    _codings: Codings | None = None

    @cached_property
    def traits(self) -> Traits:
        return survey(self.config, self.spec, self._recipe(self.config)) if self.surveyed else Traits()

    @property
    def episode_steps(self) -> float | None:
        """As far as is known before anything is learned."""
        return self.traits.mean_length or self.spec.horizon

    @cached_property
    def step_seconds(self) -> float | None:
        """None if it is not known."""
        return apart(self.config, time_step, self._recipe(self.config), self.spec) if self.measured else None

    @cached_property
    def opponents(self) -> list[Entrant]:
        return [find_entrant(it) for it in self.config.self_play.opponents] if self.config.self_play else []

    @cached_property
    def baselines(self) -> list[Entrant]:
        return list(map(find_entrant, self.config.baseline))

    @cached_property
    def teacher(self) -> Entrant | None:
        return find_entrant(self.config.teacher) if self.config.teacher else None

    def codings(self, config: Config, spec: Spec) -> Codings:
        """How a replay can hold each image, once the groups and the images' bounds are settled."""
        if self._codings is None and self.measured and spec.has_images:
            self._codings = apart(config, watch_images, self._recipe(config), spec, config.model) or ()
        return self._codings or ()

    def _recipe(self, config: Config) -> EnvRecipe:
        return replace(env_recipe(config, self.stage), owner=Owners().driver)


def probe(config: Config, stage: Stage | None = None, surveyed: bool = True, measured: bool = True) -> Probe:
    """Unless it is `surveyed`, the task counts as plain. Unless it is `measured`, steps are slow and images raw."""
    given = config.model_fields_set
    # Actors, and a resumed run, may start in another folder.
    config = config.with_code(lambda name: name.lower() if name.lower() in BUILT_IN else absolute(name))
    offline = algorithm_of(config).learns_from in FROM_LOGS
    if config.data:
        alone = offline and "env" not in given
        config = config.changed(
            data=str(Path(config.data).expanduser().absolute()), env=NO_ENV if alone else config.env
        )
    _refuse_early(config, offline)
    surveyed &= not offline
    if config.data and not config.has_env:
        config = config.changed(isolate_envs=False, evaluation=config.evaluation.changed(episodes=0))
        return Probe(config, spec_of(config.data or ""), FIRST, "", "", surveyed=False, measured=False)
    why_isolated = ""
    if config.isolate_envs is None:
        why_isolated = _why_isolate(config) if measured else ""
        config = config.changed(isolate_envs=bool(why_isolated or config.env_python))
    if config.copy_cost:
        spec, why_heavy = env_recipe(config).probe(), ""
    else:
        spec, why_heavy = profile_env(env_recipe(config), timed=config.max_lag != 0)
        config = config.changed(copy_cost="heavy" if why_heavy else "light")
    if config.isolate_envs and spec.native:
        raise InputError(f"{config.env} steps all its copies in one call, so it cannot go with isolate_envs.")
    stages = [stage_at(config.curriculum, None, position, {}) for position in range(max(1, len(config.curriculum)))]
    for earlier in stages[:-1]:
        check_fits(spec, env_recipe(config, earlier).probe(), f"stage {earlier.position + 1} of the curriculum")
    if config.constraints and measured:
        _check_costs(config, spec)
    if stage and stage.changes:
        check_changes(config, spec, stage)
    if (limit := config.max_episode_steps) and not spec.takes_turns:  # there it counts moves, which tell less
        spec = replace(spec, horizon=min(limit, spec.horizon or limit))
    return Probe(config, spec, stage or stages[0], why_heavy, why_isolated, surveyed, measured)


def _why_isolate(config: Config) -> str:
    if config.env in BUILT_IN or config.env.partition(":")[0].lower() in BATCHED:
        return ""
    if config.env_python:
        return ""
    with env_recipe(config).blaming():
        find_factory(config.env)
    why = why_not_shared(config, env_recipe(config))
    return why and f"each copy of the env gets a process of its own (isolate_envs), because {why}"


def check_changes(config: Config, spec: Spec, stage: Stage, owner: Owner | None = None) -> None:
    """Those that a callback has made to the env's arguments."""
    recipe = replace(env_recipe(config, stage), owner=owner or Owner())
    check_fits(spec, recipe.probe(), f"the env with {stage.changes}")


def _check_costs(config: Config, spec: Spec) -> None:
    """Refuse a name that the env seems never to report."""
    names = apart(config, reported_names, env_recipe(config), spec)
    for name in config.constraints if names is not None else ():
        if name not in (names or ()):
            theirs = f"It reports: {', '.join(names)}." if names else "It reports no number at all."
            raise InputError(f"constraints names {name!r}, which the env did not report in random play. {theirs}")


def _refuse_early(config: Config, offline: bool) -> None:
    """What needs no env is refused before it is made, which may be slow."""
    algorithm = algorithm_of(config)
    settings = algorithm.settings_type.parse(config.algorithm, "algorithm.")
    if issubclass(algorithm, OffPolicy) and not isinstance(settings, ReplaySettings):
        raise InputError(f"the settings_type of {config.algo} should be a subclass of marl_ray.ReplaySettings.")
    if config.self_play and not algorithm.self_play:
        raise InputError(
            f"{config.algo} cannot learn by self-play, which needs a policy that mixes its moves and learns from fresh "
            "games. Use --algo mappo or --algo ippo."
        )
    if offline and not config.data:
        raise InputError(f"{config.algo} learns from logs. Give --data, which `marl-ray record` can write.")
    if offline and (config.teacher or config.curriculum or config.episodes):
        raise InputError(f"{config.algo} plays no episodes, so it cannot go with teacher, curriculum or episodes.")
    if config.teacher and config.data:
        raise InputError("teacher and data both say whom to match at first. Leave one of them out.")
    if not config.has_env and (config.baseline or not offline):
        raise InputError(f"{'baseline' if offline else config.algo} needs an env to play in. Give --env.")
    if config.constraints and not algorithm.keeps_limits:
        able = [name for name in ALGORITHMS if find_algorithm(name).keeps_limits]
        raise InputError(f"{config.algo} cannot keep constraints. Use one of: {', '.join(able)}.")
    for model in config.models.all:
        if model.custom and not model.share_weights:
            raise InputError("model.share_weights cannot be false with model.custom, which sees a whole group at once.")
        if model.kwargs and not config.models.code:
            raise InputError("model.kwargs is for a model of your own, but model.custom names none.")
