"""From a name, arguments and wrappers to a batched env."""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, cast

import numpy as np

from marl_ray.config.layers import merge
from marl_ray.data.sets import DEFAULT_MAX_ENTITIES
from marl_ray.data.spaces import parts
from marl_ray.data.spec import AgentId, Spec
from marl_ray.data.stage import Stage
from marl_ray.data.status import alive, waits
from marl_ray.data.trajectory import VECTOR, Step, blank_step, leaves
from marl_ray.envs.adapters.regrouped import Regrouped
from marl_ray.envs.api import Factory, Foreign
from marl_ray.envs.base import BatchedEnv, TensorEnv
from marl_ray.envs.naming import BATCHED, find_factory
from marl_ray.envs.numbering import PARAMETER, EnvConfig, Owner, claim_index
from marl_ray.envs.random_play import RandomPolicy
from marl_ray.envs.switches import with_switches
from marl_ray.support import heartbeat
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.limits import MAX_ACTION_SIZE, MAX_IMAGE_SIZE, MAX_OBSERVATION_SIZE, check_agents
from marl_ray.support.user_code import blaming, find_member, portable
from marl_ray.support.values import Section

# Base classes by which the envs of libraries that step a whole batch are known, without importing those.
VMAS_SCENARIO, VMAS_ENV = "vmas.BaseScenario", "vmas.Environment"
JAXMARL_ENVS = {"jaxmarl.MultiAgentEnv", "jaxmarl.JaxMARLWrapper"}
TELLING_STEPS = 32  # in which agents that take turns are seen to
LARGE = 1e4  # beside such a number, float32 loses a change of 0.001


@dataclass(frozen=True)
class EnvRecipe:
    name: str
    kwargs: Section = field(default_factory=dict)
    wrappers: Sequence[str | Mapping[str, Section]] = ()
    max_episode_steps: int | None = None
    groups: Mapping[str, Sequence[AgentId]] = field(default_factory=dict)
    pictures: bool = False  # whether `render` will be called
    split_tuples: bool | None = None
    max_agents: int | None = None
    max_entities: int | None = None
    isolated: bool = False
    python: str | None = None  # the interpreter under which it runs, if that is not ours
    heavy: bool = False  # whether copies should be few
    final_limits: bool = False  # whether a time limit is reported as an end, from which nothing bootstraps
    keeps_turns: bool = False  # whether a time limit leaves an agent that waits as TRUNCATED_WAITING
    as_deployed: bool = False  # whether an agent that has ended is ABSENT just when a deployed policy is not shown it
    costs: tuple[str, ...] = ()  # metrics whose totals are limited
    owner: Owner = field(default_factory=Owner)
    first_copy: int = 0  # among its owner's
    device: Any = None  # if given, the env takes tensors there instead of NumPy arrays

    def at(self, stage: Stage, owner: Owner) -> Self:
        return replace(self, kwargs=merge(self.kwargs, stage.env_kwargs), owner=owner)

    def make(self, count: int) -> BatchedEnv:
        if self.isolated:
            from marl_ray.envs.isolation import Isolated

            return Isolated(self, count)
        factory: Factory = _elsewhere if self.python else find_factory(self.name)
        made = getattr(factory, "func", factory)
        if isinstance(made, type) and issubclass(made, BatchedEnv):
            env = self._batched(partial(factory, count, **with_switches(self.kwargs, factory, self.name)))
        elif isinstance(made, type) and VMAS_SCENARIO in _ancestry(made):
            env = self._batched(partial(find_member(BATCHED["vmas"]), count, factory, **self.kwargs))
        else:
            env = self._of_copies(factory, count)
        most = max(env.spec.state_sets.most, *(group.sets.most for group in env.spec.groups))
        if self.max_entities and most > self.max_entities:
            env.close()
            raise InputError(f"the env has sets of {most:,} entities, but model.max_entities is {self.max_entities:,}.")
        return Regrouped(env, self.groups) if self.groups else env

    def probe(self) -> Spec:
        """Make and reset one copy, so that whatever is wrong with the recipe shows before a run starts."""
        with self.blaming(), closing(self.make(1)) as env:
            return inspect_env(env)

    def blaming(self) -> AbstractContextManager[None]:
        return blaming(f"could not make the env {portable(self.name)}")

    def _batched(self, make: "partial[BatchedEnv]") -> BatchedEnv:
        if self.wrappers:
            raise InputError(f"wrappers need a PettingZoo env, but {self.name} is a batched one.")
        kind: Any = getattr(make.func, "func", make.func)
        if not issubclass(kind, TensorEnv):
            return make()
        env: Foreign
        if self.device is not None or kind.takes_numpy:
            env = make(device=self.device)
        else:
            import torch

            from marl_ray.envs.adapters.on_host import OnHost

            env = OnHost(cast(TensorEnv, make(device=torch.device("cpu"))))
        env.spec = replace(env.spec, native=True, tensors=kind.quickest_on)
        return env

    def _of_copies(self, factory: Factory, count: int) -> BatchedEnv:
        from marl_ray.envs.adapters.kinds import as_parallel
        from marl_ray.envs.adapters.parallel import ParallelAdapter
        from marl_ray.envs.adapters.slotted import Slotted

        with ExitStack() as made:  # if one copy fails, those before it are closed
            copies, raws = list[Any](), list[Any]()
            for copy in range(self.first_copy, self.first_copy + count):
                heartbeat.beat()
                make = self._bind(factory, copy, made)
                try:
                    kinds = _ancestry(type(raw := make()))
                except Exception as error:
                    if copies:
                        error.add_note("The first copy in this process was made. `marl-ray check` tries two at once.")
                    raise
                if kinds & {VMAS_SCENARIO, VMAS_ENV}:
                    return self._batched(partial(find_member(BATCHED["vmas"]), count, make))
                if kinds & JAXMARL_ENVS:
                    return self._batched(partial(find_member(BATCHED["jaxmarl"]), count, raw))
                with ExitStack() as unwrapped:
                    unwrapped.callback(_close, raw)
                    env = as_parallel(raw, self.name, self._wrap, self.split_tuples)
                    copies.append(Slotted(env, self.max_agents) if self.max_agents else env)
                    unwrapped.pop_all()
                made.callback(_close, env)
                raws.append(raw)
            adapter = ParallelAdapter(copies, self.max_entities or DEFAULT_MAX_ENTITIES, raws, self.as_deployed)
            adapter.costs, adapter.closing = self.costs, made.pop_all()
            return adapter

    def _bind(self, factory: Factory, copy: int, until: ExitStack) -> Callable[[], Any]:
        """The factory with the arguments of one copy."""
        if self.python:
            from marl_ray.envs.adapters.foreign import open_foreign

            offered = {PARAMETER: claim_index(self.owner, until)} | (
                {"render_mode": "rgb_array"} if self.pictures else {}
            )
            numbers = vars(EnvConfig({}, self.owner.number, copy, self.owner.among))
            return partial(open_foreign, self.python, self.name, self.kwargs, offered, numbers)
        parameters = inspect.signature(factory).parameters
        kwargs = with_switches(self.kwargs, factory, self.name)
        if list(parameters) in (["config"], ["env_config"]) and kwargs.keys() != parameters.keys():
            return partial(factory, EnvConfig(kwargs, self.owner.number, copy, self.owner.among))
        if PARAMETER in parameters and PARAMETER not in kwargs:
            kwargs[PARAMETER] = claim_index(self.owner, until)
        if self.pictures and any(it.name == "render_mode" or it.kind == it.VAR_KEYWORD for it in parameters.values()):
            kwargs["render_mode"] = "rgb_array"

        def make() -> Any:
            try:
                return factory(**kwargs)
            except TypeError as error:
                unknown = [key for key in self.kwargs if f"unexpected keyword argument '{key}'" in str(error)]
                if not unknown:
                    raise
                known = [key for key, it in parameters.items() if it.kind != it.VAR_KEYWORD]
                hint = f" {suggest(unknown[0], known)}" if known else ""
                raise InputError(f"env_kwargs has {unknown[0]!r}, which the env does not take.{hint}") from error

        return make

    def _wrap(self, env: Foreign) -> Any:
        if self.wrappers and getattr(env, "turn_based", False):
            raise InputError(f"wrappers need a PettingZoo or Gymnasium env, but {self.name} is an RLlib one.")
        for wrapper in self.wrappers:
            name, arguments = (wrapper, {}) if isinstance(wrapper, str) else next(iter(wrapper.items()))
            env = _supersuit(name)(env, **with_switches(arguments, _supersuit(name)))
        return env


def inspect_env(env: BatchedEnv) -> Spec:
    """The spec of an env of one copy, once it is known to be within the limits and to reset."""
    _check_limits(env.spec)
    env.reset([0], first := blank_step(replace(env.spec, doubles=not env.spec.native), 1))
    numbers = leaves((first.state, *(group.observations[VECTOR] for group in first.groups)))
    large = [it[np.isfinite(it) & (abs(it) >= LARGE)] for it in numbers]
    spec = replace(env.spec, doubles=any((it != it.astype(np.float32)).any() for it in large))
    return replace(spec, takes_turns=True, horizon=None) if spec.turn_based and _anyone_waits(env, first) else spec


def _anyone_waits(env: BatchedEnv, row: Step) -> bool:
    """RLlib's API allows turns, but in most of its envs all agents move at once."""
    policy = RandomPolicy(env.spec, 0)
    for _ in range(TELLING_STEPS):
        if any(waits(step.status[alive(row.status)]).any() for step in row.groups):
            return True
        choices = policy.act(row)
        restart, row = ~alive(row.status), blank_step(env.spec, 1)
        env.step([it.env_actions for it in choices], restart, row)
    return False


def _elsewhere() -> None:
    """Stands for a factory that only another Python can import."""


def _ancestry(kind: type) -> set[str]:
    return {f"{it.__module__.partition('.')[0]}.{it.__name__}" for it in kind.__mro__}


def _close(env: Foreign) -> None:
    if hasattr(env, "close"):
        env.close()


def _supersuit(name: str) -> Factory:
    import supersuit

    wrappers = {key: value for key, value in vars(supersuit).items() if key[-1].isdigit() and "vec" not in key}
    if name not in wrappers:
        raise InputError(f"unknown SuperSuit wrapper {name!r}. {suggest(name, wrappers)}")
    return wrappers[name]


def _check_limits(spec: Spec) -> None:
    check_agents(len(spec.agents))
    spec.to_json()  # refuses spaces that a checkpoint could not hold
    fewer = " Lower model.max_entities."
    for group in spec.groups:
        agent, pixels = group.agents[0], sum(math.prod(space.shape) for space in group.images.values())
        sizes = [
            (f"observes {group.observation_size:,} numbers", group.observation_size, MAX_OBSERVATION_SIZE, ""),
            (f"observes images of {pixels:,} numbers", pixels, MAX_IMAGE_SIZE, " Try the wrapper resize_v1."),
            (f"observes sets with room for {group.sets.size:,} numbers", group.sets.size, MAX_IMAGE_SIZE, fewer),
            (f"has {group.action_size:,} actions in {group.action_space}", group.action_size, MAX_ACTION_SIZE, ""),
        ]
        for found, size, limit, advice in sizes:
            if size > limit:
                raise InputError(f"{agent!r} {found}, and the limit is {limit:,}.{advice}")
        if not group.action_size or not list(parts(group.observation_space)):
            raise InputError(f"{agent!r} has an empty observation or action space.")
