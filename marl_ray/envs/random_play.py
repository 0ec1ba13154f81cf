"""Random play. It imports no torch."""

from collections.abc import Sequence

import numpy as np

from marl_ray.data.spaces import assemble, parts, real_ranges, whole_ranges
from marl_ray.data.spec import Group, Spec
from marl_ray.data.trajectory import Choice, GroupStep, Step


class RandomPlayer:
    """Any legal option of each choice, and any value between each real's bounds."""

    def __init__(self, group: Group, seed: int) -> None:
        """Groups that are given one seed still draw apart."""
        self._group, self._rng = group, np.random.default_rng([seed, *group.name.encode()])
        self._parts = [(part, *whole_ranges(part), real_ranges(part)) for _, part in parts(group.action_space)]

    def act(self, step: GroupStep) -> Choice:
        """The choice's `actions` are each option one-hot, and each real from -1 to 1."""
        shape, at, arrays, encoded = step.status.shape, 0, [], []
        for part, starts, sizes, (centre, radius) in self._parts:
            if sizes:
                chosen = []
                for size in sizes:
                    lots = 1 - self._rng.random((*shape, size))
                    chosen.append((lots if step.masks is None else lots * step.masks[..., at : at + size]).argmax(-1))
                    encoded.append(chosen[-1][..., None] == np.arange(size))
                    at += size
                values = np.stack(chosen, -1) + starts
            else:
                encoded.append(self._rng.uniform(-1, 1, (*shape, len(centre))))
                values = (centre + radius * encoded[-1]).clip(part.low.ravel(), part.high.ravel())
            arrays.append(values.reshape(*shape, *part.shape).astype(part.dtype))
        actions = np.concatenate(encoded, -1, dtype=np.float32)
        return Choice(
            assemble(self._group.action_space, iter(arrays)), actions, np.zeros(shape), np.zeros((*shape, 0)), {}
        )


class RandomPolicy:
    """Of every group. It draws from generators of its own."""

    def __init__(self, spec: Spec, seed: int) -> None:
        self._spec, self._players = spec, [RandomPlayer(group, seed) for group in spec.groups]

    def blank_memory(self, envs: int) -> list[np.ndarray]:
        return [np.zeros((envs, len(group.agents), 0)) for group in self._spec.groups]

    def make_generator(self, seed: int) -> None:
        return None

    def act(self, step: Step, memory: Sequence[np.ndarray] = (), generator: None = None) -> list[Choice]:
        return [player.act(row) for player, row in zip(self._players, step.groups, strict=True)]
