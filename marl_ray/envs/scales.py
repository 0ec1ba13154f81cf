"""Scales that would mislead without a word: of images, of actions, and of a reward that every agent gets whole."""

from collections.abc import Iterator

import numpy as np

from marl_ray.data.episodes import Episodes
from marl_ray.data.spaces import UNBOUNDED, image_range, parts, whole_ranges
from marl_ray.data.spec import Spec
from marl_ray.data.status import alive
from marl_ray.data.trajectory import Step

SLIVER = 1 / 16  # of the range that images are divided by
TELLING_EPISODES = 3


class ImageWatch:
    """The least and the most that each image has held."""

    def __init__(self, spec: Spec, bounds: tuple[float, float] | None) -> None:
        self._spec, self._bounds = spec, bounds
        self._seen: dict[tuple[int, str], tuple[float, float]] = {}

    def see(self, steps: Step) -> None:
        for index, (group, step) in enumerate(zip(self._spec.groups, steps.groups, strict=True)):
            for name in group.images:
                if (pictures := step.observations[name][alive(step.status)]).size:
                    least, most = self._seen.get((index, name), (np.inf, -np.inf))
                    self._seen[index, name] = min(least, float(pictures.min())), max(most, float(pictures.max()))

    def remarks(self) -> Iterator[str]:
        for (index, name), (least, most) in self._seen.items():
            group = self._spec.groups[index]
            low, high = self._bounds or image_range(group.images[name])
            if 0 < (share := (most - least) / (high - low)) < SLIVER or share > 1 / SLIVER:
                yield (
                    f"the images of the group {group.name!r} hold {least:g} to {most:g}, but are scaled as if they "
                    f"held {low:g} to {high:g}, which slows or stops learning. If that is all their range, set "
                    f"model.image_bounds=[{least:g},{most:g}]."
                )


def unbounded_actions(spec: Spec) -> Iterator[str]:
    for group in spec.groups:
        boxes = [part for _, part in parts(group.action_space) if not whole_ranges(part)[1]]
        if any((box.low < -UNBOUNDED).any() or (box.high > UNBOUNDED).any() for box in boxes):
            yield (
                f"the actions of the group {group.name!r} lack a bound. The DDPG and SAC families then act only from "
                "-1 to 1, or within 2 of a single bound. Give bounds with model.action_bounds=[LOW,HIGH]."
            )


def repeated_reward(episodes: Episodes) -> bool | None:
    """Whether every agent earns the same in every episode. None while too few episodes have earned anything."""
    returns = episodes.returns
    if returns.shape[1] < 2 or (returns != returns[:, :1]).any():
        return False
    return True if np.count_nonzero(returns[:, 0]) >= TELLING_EPISODES else None


def repeated_reward_remark(spec: Spec) -> str:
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


def zero_sum_remark(spec: Spec) -> str:
    other = f", or --score {spec.groups[0].name} for that group's return" * (len(spec.groups) > 1)
    return (
        "what one side wins the other loses, so the score, a sum over agents, is always 0 and cannot pick the best "
        f"checkpoint. Use --self-play with mappo or ippo, which gives a rating{other}."
    )
