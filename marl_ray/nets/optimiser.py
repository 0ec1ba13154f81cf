"""Gradient clipping, then Muon on hidden weight matrices and Adam on everything else, or Adam or RMSprop on all."""

import math
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from marl_ray.nets.layers import Dense
from marl_ray.support import heartbeat
from marl_ray.support.stopwatch import timed

Kind = Literal["muon", "adam", "rmsprop"]
MIN_HIDDEN_ROWS = 16  # a narrower layer in a user's model is most likely an output, which Muon serves badly
RMSPROP: dict[str, Any] = {"alpha": 0.99, "eps": 1e-5, "weight_decay": 0.0, "momentum": 0.0, "centered": False}
MUON_MOMENTUM = 0.95
ADAM: dict[str, Any] = {
    "beta1": 0.9,
    "beta2": 0.999,
    "eps": 1e-5,
    "weight_decay": 0.0,
    "amsgrad": False,
    "maximize": False,
}


def orthogonalise(matrices: Tensor) -> Tensor:
    """Move the singular values of each of [copies, rows, columns] near 1, by Muon's Newton-Schulz iteration.

    `torch.optim.Muon` does the same in bfloat16, which is about 20 times slower on a CPU without bfloat16 units,
    and it takes no stack of matrices.
    """
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-7)
    for _ in range(5):
        gram = torch.bmm(x, x.mT)
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315), x, beta=3.4445)
    return x.mT if tall else x


class Optimiser(nn.Module):
    """Its moments are buffers, so they are saved, restored and moved between devices with the networks."""

    def __init__(
        self,
        network: nn.Module,
        kind: Kind = "adam",
        max_grad_norm: float = 1.0,
        muon_lr_scale: float = 4.0,
        without: nn.Module | None = None,
    ) -> None:
        """It moves the parameters of `network` that are neither frozen nor part of `without`."""
        super().__init__()
        self._kind, self._max_grad_norm, self._muon_lr_scale = kind, max_grad_norm, muon_lr_scale
        self._matrices: list[nn.Parameter] = []
        self._others: list[nn.Parameter] = []
        self._shapes: list[tuple[int, int, int]] = []
        left_out = set(without.parameters()) if without else set()
        for name, parameter in network.named_parameters():
            if parameter.requires_grad and parameter not in left_out and parameter.numel():
                owner = network.get_submodule(name.rpartition(".")[0])
                shape = _as_matrices(owner, parameter) if kind == "muon" and "head" not in name else None
                (self._matrices if shape else self._others).append(parameter)
                self._shapes += [shape] if shape else []
        self.momentum = _Buffers([torch.zeros_like(parameter) for parameter in self._matrices])
        self.first = _Buffers([torch.zeros_like(parameter) for parameter in self._others if kind != "rmsprop"])
        self.second = _Buffers([torch.zeros_like(parameter) for parameter in self._others])
        self.steps = _Buffers([torch.zeros(()) for _ in self._others])

    def step(self, loss: Tensor, lr: float) -> Tensor:
        """Descend `loss`. Returns the gradient's norm before clipping."""
        return self.descend(self.gradient(loss), lr)

    @timed("backward")
    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss` for all its parameters, as one vector."""
        heartbeat.beat()
        gradients = torch.autograd.grad(loss, self._matrices + self._others, materialize_grads=True)
        return torch.cat([gradient.reshape(-1) for gradient in gradients])

    @timed("optimiser")
    @torch.no_grad()
    def descend(self, gradient: Tensor, lr: float) -> Tensor:
        """Clip `gradient` and take a step against it. Returns its norm before clipping."""
        norm = torch.linalg.vector_norm(gradient)
        clipped = gradient * (self._max_grad_norm / (norm + 1e-6)).clamp(max=1.0)
        parameters = self._matrices + self._others
        pieces = clipped.split([parameter.numel() for parameter in parameters])
        gradients = [piece.view_as(parameter) for piece, parameter in zip(pieces, parameters, strict=True)]
        self._muon(gradients[: len(self._matrices)], lr * self._muon_lr_scale)
        self._adaptive(gradients[len(self._matrices) :], lr)
        return norm

    def _muon(self, gradients: list[Tensor], lr: float) -> None:
        matrices = zip(self._matrices, self._shapes, gradients, self.momentum.tensors(), strict=True)
        for weight, (copies, rows, columns), gradient, momentum in matrices:
            momentum.lerp_(gradient, 1 - MUON_MOMENTUM)
            direction = orthogonalise(gradient.lerp(momentum, MUON_MOMENTUM).view(copies, rows, columns))
            weight.sub_(direction.reshape(weight.shape), alpha=lr * math.sqrt(max(1, rows / columns)))

    def _adaptive(self, gradients: list[Tensor], lr: float) -> None:
        # The functions rather than the classes, which spend seconds importing torch's compiler.
        first, second, steps = (part.tensors() for part in (self.first, self.second, self.steps))
        if self._kind == "rmsprop":
            rmsprop(list(self._others), gradients, second, [], [], steps, foreach=False, lr=lr, **RMSPROP)
        else:
            adam(list(self._others), gradients, first, second, [], steps, fused=True, lr=lr, **ADAM)


def _as_matrices(owner: nn.Module, parameter: Tensor) -> tuple[int, int, int] | None:
    """The copies, rows and columns that Muon sees in a hidden layer's weights, or None if they are something else."""
    if parameter.ndim < 2 or isinstance(owner, nn.Embedding):
        return None
    if isinstance(owner, Dense):
        return parameter.shape[0], parameter.shape[1], parameter.shape[2]
    copies = getattr(owner, "groups", 1) if isinstance(owner, nn.Conv2d) else 1
    rows = len(parameter) // copies
    return (copies, rows, parameter[0].numel()) if rows >= MIN_HIDDEN_ROWS else None


class _Buffers(nn.Module):
    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        for index, tensor in enumerate(tensors):
            self.register_buffer(str(index), tensor)

    def tensors(self) -> list[Any]:
        return list(self._buffers.values())
