"""Drawing in proportion to priority (Schaul et al. 2016), in a time that hardly depends on how many there are."""

import numpy as np

FAN = 32


class SumTree:
    """Each level holds the sums of the one below. They are added up afresh at each change, so no error builds up."""

    def __init__(self, size: int) -> None:
        self._levels = [np.zeros((-(-size // FAN), FAN))]
        while len(self._levels[-1]) > 1:
            self._levels.append(np.zeros((-(-len(self._levels[-1]) // FAN), FAN)))
        self.priorities = self._levels[0].reshape(-1)[:size]

    def set(self, indices: np.ndarray, priorities: np.ndarray | float) -> None:
        for level in self._levels:
            level.reshape(-1)[indices] = priorities
            indices = indices // FAN
            priorities = level[indices].sum(1)

    def draw(self, uniform: np.ndarray) -> np.ndarray:
        """An index for each number in [0, 1)."""
        nodes, rows = np.zeros(len(uniform), np.int64), np.arange(len(uniform))
        share = 1 - uniform  # in (0, 1], so that it never falls on a priority of zero
        for level in reversed(self._levels):
            children = level[nodes]
            cumulative = children.cumsum(1)
            point = share * cumulative[:, -1]
            child = (cumulative < point[:, None]).sum(1)
            width = children[rows, child]
            share = ((point - cumulative[rows, child] + width) / width).clip(1e-12, 1)
            nodes = nodes * FAN + child
        return nodes
