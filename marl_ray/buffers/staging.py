"""Moves what workers deliver onto the learner's device."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from marl_ray.data.status import Array
from marl_ray.data.trajectory import leaves, map_arrays
from marl_ray.models.packing import Packing
from marl_ray.rollout.messages import Payload


class Stager:
    """On a GPU, a fragment is one copy from pinned memory, on a stream of its own beside the update that is running."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        # Torch deals out each priority's few streams in turn, and this must never be one that a graph is recorded on.
        self._stream = torch.cuda.Stream(device, priority=-1) if device.type == "cuda" else None

    def stage(self, payload: Payload) -> Payload:
        """Arrays, or tensors, as tensors on the device."""
        tensors = map_arrays(torch.as_tensor, payload)
        found = leaves(tensors)
        if self._stream is None or found[0].is_cuda:
            return map_arrays(lambda tensor: tensor.to(self._device), tensors)
        packing = Packing(found)
        pinned = torch.empty(packing.size, dtype=torch.uint8, pin_memory=True)
        for place, tensor in zip(packing.arrays(pinned.numpy()), found, strict=True):
            np.copyto(place, tensor.numpy())
        with torch.cuda.stream(self._stream):
            vector = pinned.to(self._device)  # it holds up this thread alone
        vector.record_stream(torch.cuda.default_stream(self._device))  # where the update will read it
        staged = iter(packing.tensors(vector))
        return map_arrays(lambda _: next(staged), tensors)

    def receive(self, payload: Payload) -> Payload:
        """A fragment, as it waits for its batch to be whole. On a CPU it stays as it came."""
        return payload if self._stream is None else self.stage(payload)

    def join(self, payloads: Sequence[Payload]) -> Payload:
        """Parts side by side, as one batch of tensors on the device."""
        return self.stage(map_arrays(_side_by_side, *payloads) if len(payloads) > 1 else payloads[0])


def _side_by_side(*arrays: Array) -> Array:
    return torch.cat(arrays, 1) if isinstance(arrays[0], Tensor) else np.concatenate(arrays, 1)
