"""The names of players: `random`, `mcts:N`, a run, a checkpoint, or a user's controller."""

import re
from pathlib import Path
from typing import Annotated

from pydantic import BeforeValidator, Field

from marl_ray.support.user_code import SCRIPT, name_of, split_name

RANDOM = "random"
MCTS = re.compile(r"mcts:(\d{1,7})", re.IGNORECASE)  # OpenSpiel's bot, with so many rollouts for each move
POSITIONS, MOST_POSITIONS = 128, 4096  # that a run on a board looks ahead at, for each move


def is_function(name: str) -> bool:
    """Whether a player's name is that of a function, and not a run's."""
    if MCTS.fullmatch(name):
        return False
    return name.startswith(SCRIPT) or (bool(split_name(name)[1]) and "://" not in name and not Path(name).is_dir())


def _as_names(value: object) -> object:
    listed = value if isinstance(value, list | tuple) else [] if value is None else [value]
    return [name_of(it) if callable(it) else str(it) if isinstance(it, Path) else it for it in listed]


Players = Annotated[tuple[str, ...], Field(max_length=100), BeforeValidator(_as_names)]
