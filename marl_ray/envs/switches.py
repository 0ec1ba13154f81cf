"""`no` and `on` are words in YAML, but a user who types one for an argument that is a switch means a boolean."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from marl_ray.support.user_code import find_module

WORDS = {"yes": True, "on": True, "no": False, "off": False}


def with_switches(kwargs: Mapping[str, Any], factory: Callable[..., Any], name: str) -> dict[str, Any]:
    """With booleans for those words, where the env's parameter has a boolean default or type."""
    found = dict(kwargs)
    if worded := {key for key, value in kwargs.items() if isinstance(value, str) and value.lower() in WORDS}:
        for receiver in _receivers(factory, name):
            for parameter in inspect.signature(receiver).parameters.values():
                is_switch = isinstance(parameter.default, bool) or "bool" in str(parameter.annotation)
                if parameter.name in worded and is_switch:
                    found[parameter.name] = WORDS[kwargs[parameter.name].lower()]
                worded.discard(parameter.name)
    return found


def _receivers(factory: Callable[..., Any], name: str) -> Iterator[Any]:
    """The factory, and what it is likely to pass its arguments on to."""
    registered = gymnasium.registry.get(name.rpartition(":")[2])
    if registered and registered.entry_point:
        entry = registered.entry_point
        factory = entry if callable(entry) else load_env_creator(entry)
    module = None if ":" in name else find_module(name)
    for receiver in (factory, getattr(module, "raw_env", None)):  # the second is PettingZoo's custom
        if isinstance(receiver, type):
            yield from (it.__init__ for it in receiver.__mro__)  # type: ignore[misc]
        elif callable(receiver):
            yield receiver
