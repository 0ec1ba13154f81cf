"""From a name, arguments and wrappers to a batched env."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from marl_ray import heartbeat
from marl_ray.data.spaces import parts
from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.trajectory import blank_step
from marl_ray.envs.adapters.regrouped import Regrouped
from marl_ray.envs.base import BatchedEnv
from marl_ray.envs.naming import find_factory
from marl_ray.errors import InputError, suggest
from marl_ray.limits import MAX_ACTION_SIZE, MAX_IMAGE_SIZE, MAX_OBSERVATION_SIZE, check_agents
from marl_ray.user_code import blaming


@dataclass(frozen=True)
class EnvRecipe:
    name: str
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    wrappers: Sequence[str | Mapping[str, Mapping[str, Any]]] = ()
    max_episode_steps: int | None = None
    groups: Mapping[str, Sequence[AgentId]] = field(default_factory=dict)
    pictures: bool = False  # whether `render` will be called

    def make(self, count: int) -> BatchedEnv:
        factory = find_factory(self.name)
        made = getattr(factory, "func", factory)
        if isinstance(made, type) and issubclass(made, BatchedEnv):
            if self.wrappers:
                raise InputError(f"wrappers need a PettingZoo env, but {self.name} is a batched one.")
            env = factory(count, **self.kwargs)
        else:
            from marl_ray.envs.adapters.parallel import ParallelAdapter

            env = ParallelAdapter([self._make_parallel(factory) for _ in range(count)])
        return Regrouped(env, self.groups) if self.groups else env

    def probe(self) -> Spec:
        """Make and reset one copy, so that whatever is wrong with the recipe shows before a run starts."""
        with blaming(f"could not make the env {self.name}"), closing(self.make(1)) as env:
            _check_limits(env.spec)
            env.reset([0], blank_step(env.spec, 1))
            return env.spec

    def _make_parallel(self, factory: Callable[..., Any]) -> Any:
        from marl_ray.envs.adapters.kinds import as_parallel

        heartbeat.beat()
        return as_parallel(self._call(factory), self.name, self._wrap)

    def _call(self, factory: Callable[..., Any]) -> Any:
        parameters = inspect.signature(factory).parameters
        kwargs = dict(self.kwargs)
        if list(parameters) in (["config"], ["env_config"]) and kwargs.keys() != parameters.keys():
            return factory(kwargs)  # RLlib's envs take one dict
        if self.pictures and any(it.name == "render_mode" or it.kind == it.VAR_KEYWORD for it in parameters.values()):
            kwargs["render_mode"] = "rgb_array"
        try:
            return factory(**kwargs)
        except TypeError as error:
            unknown = [key for key in self.kwargs if f"unexpected keyword argument '{key}'" in str(error)]
            if not unknown:
                raise
            known = [key for key, it in parameters.items() if it.kind != it.VAR_KEYWORD]
            hint = f" {suggest(unknown[0], known)}" if known else ""
            raise InputError(f"env_kwargs has {unknown[0]!r}, which the env does not take.{hint}") from error

    def _wrap(self, env: Any) -> Any:
        if self.wrappers and getattr(env, "turn_based", False):
            raise InputError(f"wrappers need a PettingZoo or Gymnasium env, but {self.name} is an RLlib one.")
        for wrapper in self.wrappers:
            name, arguments = (wrapper, {}) if isinstance(wrapper, str) else next(iter(wrapper.items()))
            env = _supersuit(name)(env, **arguments)
        return env


def _supersuit(name: str) -> Callable[..., Any]:
    import supersuit

    wrappers = {key: value for key, value in vars(supersuit).items() if key[-1].isdigit() and "vec" not in key}
    if name not in wrappers:
        raise InputError(f"unknown SuperSuit wrapper {name!r}. {suggest(name, wrappers)}")
    return wrappers[name]


def _check_limits(spec: Spec) -> None:
    check_agents(len(spec.agents))
    spec.to_json()  # refuses spaces that a checkpoint could not hold
    for group in spec.groups:
        agent, pixels = group.agents[0], sum(math.prod(space.shape) for space in group.images.values())
        sizes = [
            (f"observes {group.observation_size:,} numbers", group.observation_size, MAX_OBSERVATION_SIZE, ""),
            (f"observes images of {pixels:,} numbers", pixels, MAX_IMAGE_SIZE, " Try the wrapper resize_v1."),
            (f"has {group.action_size:,} actions in {group.action_space}", group.action_size, MAX_ACTION_SIZE, ""),
        ]
        for found, size, limit, advice in sizes:
            if size > limit:
                raise InputError(f"{agent!r} {found}, and the limit is {limit:,}.{advice}")
        if not group.action_size or not list(parts(group.observation_space)):
            raise InputError(f"{agent!r} has an empty observation or action space.")
