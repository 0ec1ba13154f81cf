"""From an env's name to the function that makes it."""

import pkgutil
import sys
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from marl_ray.envs.api import Factory
from marl_ray.support.errors import InputError, suggest
from marl_ray.support.user_code import SCRIPT, PackedCode, find_member, find_module, held, pack_code, split_name

_PARTICLES = ("adversary", "crypto", "push", "reference", "speaker_listener", "spread", "tag", "world_comm")
BUILT_IN = {
    "simple": "marl_ray.envs.native.scenarios:Simple",
    **{f"simple_{it}": f"marl_ray.envs.native.scenarios:{it.title().replace('_', '')}" for it in _PARTICLES},
    "matrix_game": "marl_ray.envs.native.matrix_game:MatrixGame",
    "predator_prey": "marl_ray.envs.native.predator_prey:PredatorPrey",
    "tennis": "marl_ray.envs.native.tennis:Tennis",
    "camera_tracking": "marl_ray.envs.native.cameras:CameraTracking",
}
# Libraries whose adapters step a whole batch. The rest of the name is their scenario.
BATCHED = {
    "vmas": "marl_ray.envs.adapters.vmas:Vmas",
    "smax": "marl_ray.envs.adapters.smax:Smax",
    "jaxmarl": "marl_ray.envs.adapters.jaxmarl:JaxMarl",
    "spiel": "marl_ray.envs.adapters.spiel:Spiel",
}
_rllib_creators: dict[str, Factory] = {}  # Ray forgets them when it shuts down


def find_factory(name: str) -> Factory:
    if name.startswith(SCRIPT) or held(name) is not None:
        return find_member(name)
    if creator := _from_rllib(name):
        return creator
    prefix, _, rest = name.partition(":")
    if prefix.lower() in BATCHED and rest:
        return partial(find_member(BATCHED[prefix.lower()]), scenario=rest)
    if prefix.lower() == "gym" and rest:
        return partial(_from_gymnasium, rest)
    name = BUILT_IN.get(name.lower(), name)
    source, factory = split_name(name)
    if (module := find_module(name)) is None:
        return _from_registry(name)
    if factory:
        return find_member(name)
    for attribute in ("parallel_env", "env"):
        if callable(getattr(module, attribute, None)):
            return getattr(module, attribute)
    raise InputError(f"{source} has no parallel_env or env. Name the function that makes the env: {source}:NAME.")


def pack_names(env: str | None, others: Iterable[str] = ()) -> PackedCode:
    """What this process's script has defined or registered, of an env and of a model or an algorithm."""
    objects = {name: find_member(name) for name in others if name.startswith(SCRIPT)}
    if env is None:
        return pack_code(objects)
    factory = find_factory(env)  # first, because a factory that has come in a packed registers its ids now
    registry = getattr(sys.modules.get("gymnasium"), "registry", {})
    if env.startswith(SCRIPT):  # it may make any id. Those that would need an import to arrive are left out.
        specs = [it for it in registry.values() if isinstance(it.entry_point, str) or _of_script(it.entry_point)]
    else:
        specs = [registry[name] for name in [env[4:] if env.lower().startswith("gym:") else env] if name in registry]
    if specs or env.startswith(SCRIPT) or held(env) is not None or _from_rllib(env):
        objects[env] = _Registering(list(map(_with_entry_point, specs)), factory)
    return pack_code(objects)


class _Registering:
    """It arrives as its factory, and registers Gymnasium's ids on the way."""

    def __init__(self, specs: list[Any], factory: Factory) -> None:
        self._arguments = specs, factory

    def __reduce__(self) -> tuple[Any, ...]:
        return _register, self._arguments


def _register(specs: list[Any], factory: Factory) -> Factory:
    import gymnasium

    gymnasium.registry.update({it.id: it for it in specs})
    return factory


def _of_script(entry_point: Any) -> bool:
    return getattr(getattr(entry_point, "func", entry_point), "__module__", None) == "__main__"


def _with_entry_point(spec: Any) -> Any:
    named = isinstance(spec.entry_point, str) and spec.entry_point.startswith(SCRIPT)
    return replace(spec, entry_point=find_member(spec.entry_point)) if named else spec


def remember_rllib_ids() -> None:
    """Call this before Ray starts, which takes the ids that are registered so far and never gives them back."""
    if registry := sys.modules.get("ray.tune.registry"):
        for _, name in registry._global_registry._to_flush:
            _from_rllib(name)


def _from_rllib(name: str) -> Factory | None:
    """An id that this process has given to `ray.tune.register_env`."""
    registry = sys.modules.get("ray.tune.registry")
    if registry and registry._global_registry.contains(registry.ENV_CREATOR, name):
        creator = registry._global_registry.get(registry.ENV_CREATOR, name)
        _rllib_creators[name] = lambda config: creator(config)  # whatever it calls its one parameter
    return _rllib_creators.get(name)


def _from_gymnasium(name: str, /, **kwargs: Any) -> Any:
    import gymnasium

    module, _, env_id = name.rpartition(":")
    if module and find_module(module) is None:
        raise ModuleNotFoundError(f"No module named {module!r}", name=module)
    # Gymnasium's checker takes a reward for each agent for a mistake.
    return gymnasium.make(env_id, **{"disable_env_checker": True} | kwargs)


def _from_registry(name: str) -> Factory:
    import gymnasium
    import mpe2  # noqa: F401  (it joins the registry on import)
    import pettingzoo
    from pettingzoo.env_registry.exceptions import PettingZooRegistryError

    for kind in ("parallel", "aec"):
        try:
            pettingzoo.spec(kind, name)
        except PettingZooRegistryError:
            continue
        return partial(pettingzoo.make, kind, name)
    if name in gymnasium.registry:
        return partial(_from_gymnasium, name)
    known = [*BUILT_IN, *pettingzoo.aec_registry, *gymnasium.registry]
    parent = name.rpartition(".")[0]
    if folders := getattr(sys.modules.get(parent), "__path__", None):
        known += [f"{parent}.{module.name}" for module in pkgutil.iter_modules(folders)]
    hint = suggest(name, known)
    if not hint.endswith("?"):
        hint = "Give a built-in name (see `marl-ray list`), a module, a registry id, module:factory or file.py:factory."
    raise InputError(f"unknown env {name!r}. {hint}")
