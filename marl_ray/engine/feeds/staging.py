"""Moves what workers deliver onto the learner's device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marl_ray.data.trajectory import map_arrays


class Stager:
    """On a GPU, copies go through pinned memory on a stream of their own, beside the update that is running."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._stream = torch.cuda.Stream(device) if device.type == "cuda" else None

    def receive(self, payload: Any) -> Any:
        """A part, as it waits for its batch to be whole. On a CPU it stays as it came."""
        return payload if self._stream is None else self.stage(payload)

    def join(self, payloads: Sequence[Any]) -> Any:
        """Received parts side by side, as one batch of tensors."""
        if self._stream is None:
            return self.stage(map_arrays(lambda *arrays: np.concatenate(arrays, 1), *payloads))
        return map_arrays(lambda *tensors: torch.cat(tensors, 1), *payloads)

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
