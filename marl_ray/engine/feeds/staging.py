"""Moves what workers deliver onto the learner's device."""

from typing import Any

import torch
from torch import Tensor

from marl_ray.data.trajectory import map_arrays


class Stager:
    """On a GPU, copies go through pinned memory on a stream of their own, beside the update that is running."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def stage(self, payload: Any) -> Any:
        tensors = map_arrays(torch.from_numpy, payload)
        if self._stream is None:
            return map_arrays(lambda tensor: tensor.to(self._device), tensors)
        with torch.cuda.stream(self._stream):
            staged = map_arrays(self._upload, tensors)
        self._stream.synchronize()  # holds up this thread alone
        return staged

    def _upload(self, tensor: Tensor) -> Tensor:
        tensor = tensor.pin_memory().to(self._device, non_blocking=True)
        tensor.record_stream(torch.cuda.default_stream(self._device))  # where the update will read it
        return tensor
