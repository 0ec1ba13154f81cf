"""Whether a copy of an env is so costly to keep that a run should start few."""

from contextlib import closing, suppress
from typing import NamedTuple

import psutil

from marl_ray.data.spec import Spec
from marl_ray.envs.loading import EnvRecipe, inspect_env
from marl_ray.support.errors import InputError
from marl_ray.support.stopwatch import unhindered_seconds

HEAVY_SECONDS, HEAVY_BYTES = 1.0, 100 * 2**20


class Profile(NamedTuple):
    spec: Spec
    why_heavy: str  # or ''


def profile_env(recipe: EnvRecipe, timed: bool = True) -> Profile:
    """Probe the env. The first copy also pays for its imports, so one that seems heavy is weighed again."""
    if recipe.isolated:
        return Profile(recipe.probe(), "each has a process of its own")
    first = _profile_once(recipe, timed)
    if first.spec.native:
        return Profile(first.spec, "")
    with suppress(InputError):  # a simulator may start only once in a process
        return _profile_once(recipe, timed) if first.why_heavy else first
    return first


def _profile_once(recipe: EnvRecipe, timed: bool) -> Profile:
    here = psutil.Process()
    children, size, began = set(here.children()), here.memory_info().rss, unhindered_seconds()
    with recipe.blaming(), closing(recipe.make(1)) as env:
        spec, seconds, grown = inspect_env(env), unhindered_seconds() - began, here.memory_info().rss - size
        if set(here.children()) - children:
            return Profile(spec, "each starts a program")
    if grown >= HEAVY_BYTES:
        return Profile(spec, f"each takes {grown >> 20:,} MiB")
    return Profile(spec, f"each takes {seconds:.1f} s to start" if timed and seconds >= HEAVY_SECONDS else "")
