"""Scales that would mislead without a word: of images, and of a reward that every agent gets whole."""

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.spaces import image_range
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive
from marl_ray.data.trajectory import Step

SLIVER = 1 / 4  # of the range that images are divided by
TELLING_EPISODES = 3


class ImageWatch:
    """The least and the most that each image has held."""

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._seen: dict[tuple[int, str], tuple[float, float]] = {}

    def see(self, steps: Step) -> None:
        for index, (group, step) in enumerate(zip(self._spec.groups, steps.groups, strict=True)):
            for name in group.images:
                if (pictures := step.observations[name][alive(step.status)]).size:
                    least, most = self._seen.get((index, name), (np.inf, -np.inf))
                    self._seen[index, name] = min(least, float(pictures.min())), max(most, float(pictures.max()))

    def better_bounds(self) -> dict[str, tuple[float, float]]:
        """By GROUP.image_N, the values that were seen, where the space's bounds are far wider or narrower."""
        found = {}
        for (index, name), (least, most) in self._seen.items():
            group = self._spec.groups[index]
            low, high = image_range(group.images[name])
            share, off_centre = (most - least) / (high - low), max(least - high, low - most) / (high - low)
            if share and (share < SLIVER or max(share, off_centre) > 1 / SLIVER):
                found[f"{group.name}.{name}"] = least, most
        return found


def repeated_reward(episodes: Episodes) -> bool | None:
    """Whether every agent earns the same in every episode. None while too few episodes have earned anything."""
    returns = episodes.returns
    if returns.shape[1] < 2 or (returns != returns[:, :1]).any():
        return False
    return True if np.count_nonzero(returns[:, 0]) >= TELLING_EPISODES else None


def repeated_reward_note(spec: Spec) -> str:
    return (
        f"every agent earns the same return, so the sum over agents is {len(spec.agents)} times the team's. Published "
        "scores of such envs are usually one agent's, which --score mean gives."
    )


def zero_sum(episodes: Episodes) -> bool | None:
    """Whether the agents' returns cancel out. None while too few episodes have earned anything."""
    returns = episodes.returns
    if (np.abs(returns.sum(1)) > 1e-5 * np.abs(returns).sum(1)).any():
        return False
    return True if np.count_nonzero(returns.any(1)) >= TELLING_EPISODES else None


def zero_sum_note(spec: Spec) -> str:
    other = f", or --score {spec.groups[0].name} for that group's return" * (len(spec.groups) > 1)
    return (
        "what one side wins the other loses, so the score, a sum over agents, is always 0 and cannot pick the best "
        f"checkpoint. Use --self-play with mappo or ippo, which gives a rating{other}."
    )
