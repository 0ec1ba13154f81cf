"""The network that reads a game's board: residual convolutions, a value, and a logit for each move that is a place."""

import math

import torch
from gymnasium import spaces
from torch import Tensor, nn

from marl_ray.data.spaces import grid_channels_first, grid_shape
from marl_ray.models.layers import Dense, Output
from marl_ray.models.pieces import in_pieces, shapes_are_free

VALUE_WIDTH = 64


class Board(nn.Module):
    """Its percept is the most and the mean of each channel, after a guess at the return, which shapes them.

    Moves are taken to be cells in the order of rows, or columns, or a run of kinds for each cell. The logits are added
    to those of the dense layers, which can make up for a game that numbers its moves in another way.
    """

    def __init__(self, start: int, space: spaces.Space, inputs: int, channels: int, blocks: int, moves: int) -> None:
        super().__init__()
        shape = grid_shape(space)
        assert shape is not None and space.shape is not None
        self._shape, self._numbers, self._moves = shape, slice(start, start + math.prod(shape)), moves
        self._first = len(space.shape) == 3 and grid_channels_first(space.shape)
        self.size, cells = 2 * channels + 1, shape[1] * shape[2]
        # A board may show the first player's pieces first, whoever looks. So the other inputs can turn the stem over.
        self.stem = nn.Conv2d(shape[0], 2 * channels, 3, padding=1)
        self.context = Dense(1 + inputs - math.prod(shape), 2 * channels, gain=1.0)
        self.layers = nn.ModuleList(nn.Conv2d(channels, channels, 3, padding=1) for _ in range(2 * blocks))
        self.judge = nn.Sequential(Dense(2 * channels, VALUE_WIDTH), nn.ReLU(), Output(VALUE_WIDTH, 1, gain=0.1))
        self._by_column = moves == shape[2]
        kinds = 1 if self._by_column else moves // cells if moves % cells <= 1 else 0  # one more is a pass
        self.places = Output(channels, kinds, gain=0.01) if kinds else None

    def planes(self, observed: Tensor, sizes: Tensor | None) -> Tensor:
        """[..., planes, height, width] of flat observations. All cells of a plane are scaled alike."""
        planes = self._as_planes(observed).float()
        return planes if sizes is None else planes / self._as_planes(sizes).amax((-2, -1), keepdim=True)

    def forward(self, planes: Tensor, vector: Tensor, moving: Tensor) -> tuple[Tensor, Tensor]:
        """The percept and the logits, which are zeros for an agent that is not `moving`."""
        others = [vector[..., : self._numbers.start], vector[..., self._numbers.stop :], moving.unsqueeze(-1).float()]
        planes, context, moving = planes.flatten(0, -4), torch.cat(others, -1).flatten(0, -2), moving.flatten()
        if shapes_are_free(planes):  # reading only for those who move saves half
            numbers = self.stem.out_channels * math.prod(self._shape[1:])
            found = in_pieces(self._read, numbers, planes[moving], context[moving])
            found = found.new_zeros(len(moving), found.shape[-1]).index_put((moving,), found)
        else:
            found = self._read(planes, context) * moving.unsqueeze(-1)
        percept, logits = found.unflatten(0, vector.shape[:-1]).split([self.size, self._moves], -1)
        return percept, logits

    def _read(self, planes: Tensor, context: Tensor) -> Tensor:
        plain, turned = self.stem(planes.contiguous(memory_format=torch.channels_last)).chunk(2, 1)
        gain, shift = self.context(context)[..., None, None].chunk(2, 1)
        x = (plain + gain * turned + shift).contiguous(memory_format=torch.channels_last)
        for first, second in zip(self.layers[::2], self.layers[1::2], strict=True):
            x = x + second(first(x.relu()).relu_())
        x = x.movedim(1, -1)
        x = nn.functional.rms_norm(x, x.shape[-1:]).relu()
        pooled = torch.cat([x.amax((1, 2)), x.mean((1, 2))], -1)
        logits = pooled[:, :0] if self.places is None else self.places(x)
        logits = (logits.sum(1) if self._by_column else logits).flatten(1)
        logits = nn.functional.pad(logits, (0, self._moves - logits.shape[1]))
        return torch.cat([self.judge(pooled), pooled, logits], -1).float()

    def _as_planes(self, flat: Tensor) -> Tensor:
        (planes, height, width), cells = self._shape, flat[..., self._numbers]
        if self._first:
            return cells.unflatten(-1, self._shape)
        return cells.unflatten(-1, (height, width, planes)).movedim(-1, -3)
