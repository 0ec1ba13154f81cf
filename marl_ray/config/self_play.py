"""The settings of self-play, and the names of players."""

from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from marl_ray.support.settings import Count, Settings, Share
from marl_ray.support.user_code import SCRIPT, name_of, split_name

RANDOM = "random"


def is_function(name: str) -> bool:
    """Whether a player's name is that of a function, and not a run's."""
    return name.startswith(SCRIPT) or (bool(split_name(name)[1]) and "://" not in name and not Path(name).is_dir())


def _as_names(value: object) -> object:
    listed = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [name_of(it) if callable(it) else str(it) if isinstance(it, Path) else it for it in listed]


class SelfPlaySettings(Settings):
    pool_share: Share = 0.2
    """The share of episodes in which one side is played from the pool. In the others, the policy plays both."""
    pool_size: Annotated[Count, Field(le=1000)] = 20
    """The most snapshots in the pool. Those that stay are spread evenly over the run."""
    snapshot_updates: Count = 20
    """Updates from one snapshot to the next."""
    opponents: Annotated[tuple[str, ...], Field(max_length=100), BeforeValidator(_as_names)] = ()
    """Fixed members of the pool: `random`, a run or a checkpoint, or a function of yours as file.py:name."""


def switch_as_section(value: object) -> object:
    return {} if value is True else None if value is False else value
