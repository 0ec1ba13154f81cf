"""Drawing in proportion to priority (Schaul et al. 2016), in a time that hardly depends on how many there are."""

import torch
from torch import Tensor

FAN = 32


class SumTree:
    """Each level holds the sums of the one below. They are added up afresh at each change, so no error builds up."""

    def __init__(self, size: int, device: torch.device | None = None) -> None:
        self._levels = [torch.zeros(-(-size // FAN), FAN, dtype=torch.float64, device=device)]
        while len(self._levels[-1]) > 1:
            self._levels.append(self._levels[0].new_zeros(-(-len(self._levels[-1]) // FAN), FAN))
        self.priorities = self._levels[0].view(-1)[:size]

    def set(self, indices: Tensor, priorities: Tensor) -> None:
        """`priorities` has one for each index, or is a scalar."""
        for level in self._levels:
            level.view(-1).scatter_(0, indices, priorities.expand(indices.shape))
            indices = indices // FAN
            priorities = level.index_select(0, indices).sum(1)

    def draw(self, uniform: Tensor) -> Tensor:
        """An index for each number in [0, 1)."""
        nodes = torch.zeros_like(uniform, dtype=torch.int64)
        share = (1 - uniform).clamp(max=1 - 1e-12)[:, None]
        for level in reversed(self._levels):
            children = level.index_select(0, nodes)
            cumulative = children.cumsum(1)
            point = share * cumulative[:, -1:]
            # A GPU adds in another order, so a sum may rise by a rounding error across a priority of zero.
            child = ((cumulative >= point) & (children > 0)).max(1, keepdim=True).indices
            width = children.gather(1, child)
            share = ((point - cumulative.gather(1, child) + width) / width).clamp(1e-12, 1 - 1e-12)
            nodes = nodes * FAN + child[:, 0]
        return nodes
