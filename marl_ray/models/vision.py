"""The encoders for images, and for small grids."""

import math
from collections.abc import Sequence

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_ray.data.spaces import channels_first, grid_channels_first, grid_shape, image_range, image_shape
from marl_ray.models.layers import Dense
from marl_ray.models.pieces import in_pieces

FIRST_MAP_SIDE = 20  # the first stride brings any picture to about this size, so that cost hardly follows resolution


class Pixels(nn.Module):
    """From a picture as its space has it to floats [..., channels, height, width], in [0, 1] if it is bounded."""

    def __init__(self, space: spaces.Box, bounds: tuple[float, float] | None = None) -> None:
        super().__init__()
        shape = image_shape(space)
        assert shape is not None
        self.shape, self._rank = shape, len(space.shape)
        self._last = self._rank == 3 and not channels_first(space.shape)
        low, high = bounds or image_range(space)
        self._low, self._span = low, high - low

    def forward(self, image: Tensor) -> Tensor:
        image = image.unsqueeze(-3) if self._rank == 2 else image.movedim(-1, -3) if self._last else image
        return image.to(torch.float32, copy=True).sub_(self._low).div_(self._span)


class Cnn(nn.Module):
    """Pictures [T, B, N, ...] to [T, B, N, features], with one set of weights or one for each agent."""

    def __init__(self, shape: tuple[int, int, int], channels: Sequence[int], features: int, copies: int) -> None:
        super().__init__()
        before, height, width = shape
        self._copies, self.layers, self._widest = copies, nn.ModuleList(), math.prod(shape)
        stride = min(max(2, round(math.sqrt(height * width) / FIRST_MAP_SIDE)), height, width)
        for after in channels:
            kernel = stride + 1
            layer = nn.Conv2d(before * copies, after * copies, kernel, stride, kernel // 2, groups=copies)
            for weight in layer.weight.detach().chunk(copies):
                nn.init.orthogonal_(weight, math.sqrt(2))
            self.layers.append(layer)
            height, width = ((side + kernel // 2 * 2 - kernel) // stride + 1 for side in (height, width))
            before, stride, self._widest = after, 2, max(self._widest, after * height * width)
        self.dense = Dense(before * height * width, features, copies, gain=1.0)

    def forward(self, stored: Tensor, pixels: Pixels) -> Tensor:
        def maps(rows: Tensor) -> Tensor:
            x = pixels(rows).sub_(0.5).flatten(1, 2).contiguous(memory_format=torch.channels_last)
            for layer in self.layers:
                x = layer(x).relu_()
            return x.flatten(1)

        found = in_pieces(maps, self._copies * self._widest, stored.reshape(-1, self._copies, *stored.shape[3:]))
        features = self.dense(found.reshape(*stored.shape[:3], -1))
        return torch.tanh(nn.functional.layer_norm(features, features.shape[-1:]))  # in scale with the other inputs


class GridCnn(nn.Module):
    """From flat observations [..., N, numbers] to the most and the mean of each channel over a grid that they hold.

    Those say whether a pattern is anywhere. Where things are is left to the dense layers, which see the grid too.
    """

    def __init__(self, start: int, space: spaces.Space, channels: int, copies: int) -> None:
        super().__init__()
        shape = grid_shape(space)
        assert shape is not None and space.shape is not None
        self._shape, self._numbers = shape, slice(start, start + math.prod(shape))
        self._first = len(space.shape) == 3 and grid_channels_first(space.shape)
        self._copies, self._widest = copies, copies * channels * math.prod(shape[1:])
        self.layers = nn.ModuleList(
            nn.Conv2d(before * copies, channels * copies, 3, padding=1, groups=copies)
            for before in (shape[0], channels)
        )

    def forward(self, vector: Tensor) -> Tensor:
        (channels, height, width), cells = self._shape, vector[..., self._numbers]
        if not self._first:
            cells = cells.unflatten(-1, (height * width, channels)).mT
        rows = cells.reshape(-1, self._copies * channels, height, width)
        return in_pieces(self._read, self._widest, rows).reshape(*vector.shape[:-1], -1)

    def _read(self, x: Tensor) -> Tensor:
        x = self.layers[0](x.contiguous(memory_format=torch.channels_last)).relu_()
        x = (x + self.layers[1](x)).flatten(2)
        return torch.stack([x.max(-1).values, x.mean(-1)], -1)
