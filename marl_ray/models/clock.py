"""How far an episode has come. What is left of its return depends on that, so critics are shown it."""

import torch
from torch import Tensor, nn

FEATURES, LAST_STEPS = 2, 4


class Clock(nn.Module):
    horizon: Tensor  # as the env declares it, or the longest episode so far if that is more

    def __init__(self, horizon: int | None) -> None:
        super().__init__()
        self.register_buffer("horizon", torch.tensor(float(horizon or 0)))

    def forward(self, age: Tensor) -> Tensor:
        """[..., FEATURES]: the share of the episode that is left, and whether its last few steps have come."""
        left = (self.horizon - age).clamp(min=0)
        return torch.stack([2 * left / self.horizon.clamp(min=1) - 1, (-left / LAST_STEPS).exp()], -1)
