"""Who plays each seat: a trained actor, random play, or several of those within one group."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
import torch

from marl_ray.data.spec import Group
from marl_ray.data.trajectory import Choice, GroupStep, map_arrays
from marl_ray.nets.actions import Actions
from marl_ray.nets.distributions import Categorical


class Player(Protocol):
    """Acts for one group."""

    memory_size: int

    def act(self, step: GroupStep, memory: np.ndarray, generator: torch.Generator | None) -> Choice: ...


class RandomPlayer:
    """Any legal option of each choice, and any value between each real's bounds."""

    memory_size = 0

    def __init__(self, group: Group, seed: int) -> None:
        self._actions, self._generator = Actions(group), torch.Generator().manual_seed(seed)

    def act(self, step: GroupStep, memory: np.ndarray, generator: torch.Generator | None) -> Choice:
        actions, shape = self._actions, step.status.shape
        drawn = 2 * torch.rand((*shape, actions.reals), generator=self._generator) - 1
        if actions.choices:
            logits = actions.logits(torch.zeros(*shape, actions.options), map_arrays(torch.from_numpy, step.masks))
            drawn = actions.join(Categorical(logits, None).sample(self._generator), drawn)
        return Choice(actions.to_env(drawn), drawn.numpy(), np.zeros(shape), memory, {})


class Seated:
    """A player for each seat of a group. Each sees the whole group, and only its own seats' actions are taken."""

    def __init__(self, seats: Sequence[Player]) -> None:
        self._players = list(dict.fromkeys(seats))
        self._owners = [self._players.index(player) for player in seats]
        self._bounds = np.cumsum([player.memory_size for player in self._players])
        self.memory_size = int(self._bounds[-1])

    def act(self, step: GroupStep, memory: np.ndarray, generator: torch.Generator | None) -> Choice:
        memories = np.split(memory, self._bounds[:-1], -1)
        choices = [player.act(step, own, generator) for player, own in zip(self._players, memories, strict=True)]

        def by_seat(*arrays: np.ndarray) -> np.ndarray:
            return np.stack([arrays[owner][:, seat] for seat, owner in enumerate(self._owners)], 1)

        env_actions = map_arrays(by_seat, *(choice.env_actions for choice in choices))
        return choices[0]._replace(env_actions=env_actions, memory=np.concatenate([it.memory for it in choices], -1))
