"""The first step of a launch: what the env is like."""

from dataclasses import dataclass, replace
from functools import cached_property

from marl_ray.algorithms.off_policy import OffPolicy, ReplaySettings
from marl_ray.algorithms.registry import find_algorithm
from marl_ray.config.schema import Config
from marl_ray.config.stages import check_fits, stage_at
from marl_ray.data.image_coding import Codings
from marl_ray.data.spec import Spec
from marl_ray.data.stage import Stage
from marl_ray.data.traits import Traits
from marl_ray.envs.from_config import env_recipe
from marl_ray.envs.loading import EnvRecipe
from marl_ray.envs.naming import BATCHED, BUILT_IN, find_factory
from marl_ray.envs.numbering import Owner, Owners
from marl_ray.envs.profiling import profile_env
from marl_ray.launch.apart import apart
from marl_ray.launch.sharing import why_not_shared
from marl_ray.launch.survey.traits import survey
from marl_ray.launch.trials import time_step, watch_images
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

    @cached_property
    def step_seconds(self) -> float | None:
        """None if it is not known."""
        return apart(self.config, time_step, self._recipe(self.config), self.spec) if self.measured else None

    @cached_property
    def opponents(self) -> list[Entrant]:
        return [find_entrant(it) for it in self.config.self_play.opponents] if self.config.self_play else []

    def codings(self, config: Config, spec: Spec) -> Codings:
        """How a replay can hold each image, once the groups and the images' bounds are settled."""
        if self._codings is None and self.measured and spec.has_images:
            self._codings = apart(config, watch_images, self._recipe(config), spec, config.model) or ()
        return self._codings or ()

    def _recipe(self, config: Config) -> EnvRecipe:
        return replace(env_recipe(config, self.stage), owner=Owners().driver)


def probe(config: Config, stage: Stage | None = None, surveyed: bool = True, measured: bool = True) -> Probe:
    """Unless it is `surveyed`, the task counts as plain. Unless it is `measured`, steps are slow and images raw."""
    # Actors, and a resumed run, may start in another folder.
    config = config.with_code(lambda name: name.lower() if name.lower() in BUILT_IN else absolute(name))
    _refuse_early(config)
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


def _refuse_early(config: Config) -> None:
    """What needs no env is refused before it is made, which may be slow."""
    algorithm = find_algorithm(config.algo)
    settings = algorithm.settings_type.parse(config.algorithm, "algorithm.")
    if issubclass(algorithm, OffPolicy) and not isinstance(settings, ReplaySettings):
        raise InputError(f"the settings_type of {config.algo} should be a subclass of marl_ray.ReplaySettings.")
    if config.self_play and not algorithm.self_play:
        raise InputError(
            f"{config.algo} cannot learn by self-play, which needs a policy that mixes its moves and learns from fresh "
            "games. Use --algo mappo or --algo ippo."
        )
    if config.model.custom and not config.model.share_weights:
        raise InputError("model.share_weights cannot be false with model.custom, which sees all of a group at once.")
    if config.model.kwargs and not config.model.custom:
        raise InputError("model.kwargs is for a model of your own, but model.custom names none.")
