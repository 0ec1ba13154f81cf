"""How a replay holds one image of one group: as bytes where it can, and each frame of a stack once."""

import numpy as np
import torch
from torch import Tensor

from marl_ray.data.image_coding import LEVELS, Coding


def repeated(one: Tensor, count: int) -> Tensor:
    """[count, ...]. On a CPU NumPy makes it, as it asks for huge pages, where scattered rows are found sooner."""
    if one.is_cpu:
        return torch.from_numpy(np.repeat(one.contiguous().numpy()[None], count, 0))
    return one.new_empty(count, *one.shape).copy_(one)


def to_stored(images: Tensor, coding: Coding) -> Tensor:
    if coding.grid is None:
        return images
    return ((images - coding.grid.low) / coding.grid.step).round_().clamp_(0, LEVELS).to(torch.uint8)


def from_stored(stored: Tensor, coding: Coding) -> Tensor:
    return stored if coding.grid is None else stored.float().mul_(coding.grid.step).add_(coding.grid.low)


def stack_frames(frames: Tensor, newest: Tensor, coding: Coding) -> Tensor:
    """The images [..., *shape] that end at the frames `newest` [...]. Places beyond the end wrap round."""
    places = (newest.unsqueeze(-1) + torch.arange(1 - coding.depth, 1, device=newest.device)) % len(frames)
    found = frames.index_select(0, places.flatten()).unflatten(0, places.shape)
    return found.movedim(-4, coding.axis - 1).flatten(coding.axis - 1, coding.axis)


class FrameRing:
    """A stack is `depth` frames in a row of the ring. One that moves the row before's on adds only its newest.

    Any other, as at an episode's start, adds all its frames. So nothing is lost, whatever the env does.
    """

    def __init__(self, image: Tensor, coding: Coding, size: int) -> None:
        """`image` is one as it is stored."""
        self._coding = coding
        self.frames = repeated(self._split(image)[0], size)
        self.written = 0  # frames ever added. The n-th is at n % size.

    @property
    def oldest(self) -> int:
        return max(0, self.written - len(self.frames))

    def add(self, images: Tensor) -> Tensor:
        """Take in [slots, T+1, N, *shape]. Returns the n of each one's newest frame."""
        stacks = self._split(images.transpose(1, 2))  # [slots, N, T+1, depth, *frame]
        moved_on = (stacks[:, :, 1:, :-1] == stacks[:, :, :-1, 1:]).flatten(3).all(-1)
        new = torch.ones(stacks.shape[:4], dtype=torch.bool, device=images.device)
        new[:, :, 1:, :-1] = ~moved_on.unsqueeze(-1)
        newest = self.written - 1 + new.flatten().cumsum(0).view(new.shape)[..., -1]
        added = stacks[new]
        self.frames[(self.written + torch.arange(len(added), device=added.device)) % len(self.frames)] = added
        self.written += len(added)
        return newest.transpose(1, 2)

    def _split(self, images: Tensor) -> Tensor:
        """[..., *shape] as [..., depth, *frame]."""
        return images.unflatten(self._coding.axis, (self._coding.depth, -1)).movedim(self._coding.axis - 1, -4)
