"""What self-play's league, matchmakers and ratings are given. It imports no torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

from marl_ray.config.self_play import SelfPlaySettings
from marl_ray.data.spec import Spec

if TYPE_CHECKING:
    from marl_ray.rollout.players import Entrant


@dataclass(frozen=True)
class SelfPlay:
    settings: SelfPlaySettings
    spec: Spec
    seed: int
    fixed: "tuple[Entrant, ...]"  # of `settings.opponents`
    model: str | None  # the user's, which those may need
