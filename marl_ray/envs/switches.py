"""`no` and `on` are words in YAML, but a user who types one for an argument that is a switch means a boolean."""

import inspect
from collections.abc import Iterator
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from marl_ray.envs.api import Factory
from marl_ray.support.values import Section, Values

WORDS = {"yes": True, "on": True, "no": False, "off": False}


def with_switches(kwargs: Section, factory: Factory, name: str = "") -> Values:
    """With booleans for those words, where the parameter has a boolean default or type.

    Where no signature shows the parameter, a library is taken to want a boolean, and the user's own code the word.
    """
    worded = [key for key, value in kwargs.items() if isinstance(value, str) and value.lower() in WORDS]
    if not worded:
        return dict(kwargs)
    receivers = list(_receivers(factory, name))
    shown = {key: it for receiver in reversed(receivers) for key, it in inspect.signature(receiver).parameters.items()}
    switches = [key for key in worded if (_is_switch(shown[key]) if key in shown else _is_library(receivers[0]))]
    return {**kwargs, **{key: WORDS[kwargs[key].lower()] for key in switches}}


def _is_switch(parameter: inspect.Parameter) -> bool:
    return isinstance(parameter.default, bool) or "bool" in str(parameter.annotation)


def _is_library(receiver: Any) -> bool:
    module = inspect.getmodule(getattr(receiver, "func", receiver))
    adapts = getattr(module, "__name__", "").startswith("marl_ray.envs.adapters")
    return adapts or "site-packages" in str(getattr(module, "__file__", ""))


def _receivers(factory: Factory, name: str) -> Iterator[Any]:
    """The factory, and what it is likely to pass its arguments on to."""
    registered = gymnasium.registry.get(name.rpartition(":")[2])
    if registered and registered.entry_point:
        entry = registered.entry_point
        factory = entry if callable(entry) else load_env_creator(entry)
    yield factory
    if isinstance(factory, type):
        yield from (it.__init__ for it in factory.__mro__)  # type: ignore[misc]
