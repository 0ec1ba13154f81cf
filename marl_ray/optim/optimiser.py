"""Gradient clipping, then Muon on hidden weight matrices and Adam on everything else, or Adam or RMSprop on all."""

import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.optim.adam import adam

from marl_ray.maths import across
from marl_ray.models.layers import Dense, Output
from marl_ray.optim import threads
from marl_ray.support import heartbeat
from marl_ray.support.stopwatch import timed
from marl_ray.support.values import Values

Scalar = float | Tensor
Kind = Literal["muon", "adam", "rmsprop"]
MIN_HIDDEN_ROWS = 16  # a narrower layer in a user's model is most likely an output, which Muon serves badly
RMSPROP_DECAY, RMSPROP_EPS = 0.99, 1e-5
PADDED_SIDE = {"cpu": 64, "cuda": 256}  # up to this size, padding a matrix costs less than a call of its own
MUON_MOMENTUM = 0.95
ADAM: Values = {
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


def orthogonalise_all(stacks: Sequence[Tensor]) -> list[Tensor]:
    """`orthogonalise` of each, in few calls. Small ones are padded to one shape, as zeros change no singular value."""
    batches = defaultdict(list)
    for index, stack in enumerate(stacks):
        small = max(stack.shape[1:]) <= PADDED_SIDE.get(stack.device.type, 0)
        batches[() if small else tuple(stack.shape[1:])].append(index)
    found = list(stacks)
    for indices in batches.values():
        rows, columns = (max([stacks[index].shape[axis] for index in indices]) for axis in (1, 2))
        padded = [_padded(stacks[index], rows, columns) for index in indices]
        results = orthogonalise(torch.cat(padded) if len(padded) > 1 else padded[0])
        for index, result in zip(indices, results.split([len(it) for it in padded]), strict=True):
            found[index] = result[:, : stacks[index].shape[1], : stacks[index].shape[2]]
    return found


def _padded(stack: Tensor, rows: int, columns: int) -> Tensor:
    lacking = (0, columns - stack.shape[2], 0, rows - stack.shape[1])
    return nn.functional.pad(stack, lacking) if any(lacking) else stack


class Optimiser(nn.Module):
    """Its moments are buffers, so they are saved, restored and moved between devices with the networks."""

    def __init__(
        self,
        network: nn.Module,
        kind: Kind = "adam",
        max_grad_norm: float = 1.0,
        muon_lr_scale: float = 4.0,
        without: nn.Module | None = None,
        apart: Sequence[nn.Module] = (),
    ) -> None:
        """It moves the parameters of `network` that are neither frozen nor part of `without`.

        Each module in `apart` has its gradient clipped alone, so that a large one does not shorten another's step.
        """
        super().__init__()
        self._kind, self._max_grad_norm, self._muon_lr_scale = kind, max_grad_norm, muon_lr_scale
        self._matrices: list[nn.Parameter] = []
        self._others: list[nn.Parameter] = []
        self._shapes: list[tuple[int, int, int]] = []
        left_out = set(without.parameters()) if without else set()
        for name, parameter in network.named_parameters():
            if parameter.requires_grad and parameter not in left_out and parameter.numel():
                owner = network.get_submodule(name.rpartition(".")[0])
                shape = _as_matrices(name, owner, parameter) if kind == "muon" else None
                (self._matrices if shape else self._others).append(parameter)
                self._shapes += [shape] if shape else []
        owners = {parameter: index for index, module in enumerate(apart) for parameter in module.parameters()}
        self._clipped_together = defaultdict[int, list[int]](list)
        for index, parameter in enumerate(self._moved()):
            self._clipped_together[owners.get(parameter, -1)].append(index)
        self.momentum = _Buffers([torch.zeros_like(parameter) for parameter in self._matrices])
        self.first = _Buffers([torch.zeros_like(parameter) for parameter in self._others if kind != "rmsprop"])
        self.second = _Buffers([torch.zeros_like(parameter) for parameter in self._others])
        self.steps = _Buffers([torch.zeros(()) for _ in self._others])

    def _moved(self) -> list[nn.Parameter]:
        return self._matrices + self._others

    def step(self, loss: Tensor, lr: Scalar) -> Tensor:
        """Descend `loss`, or its mean over several learners. Returns the gradient's norm before clipping."""
        return self.descend(self.gradient(loss), lr)

    def gradient(self, loss: Tensor) -> Tensor:
        """The gradient of `loss` for all its parameters, as one vector."""
        with _section("backward"):
            gradients = torch.autograd.grad(loss, self._moved(), materialize_grads=True)
            return across.mean(torch.cat([gradient.reshape(-1) for gradient in gradients]))

    @torch.no_grad()
    def descend(self, gradient: Tensor, lr: Scalar) -> Tensor:
        """Clip `gradient` and take a step against it. Returns its norm before clipping."""
        with _section("optimiser"):
            norm = torch.linalg.vector_norm(gradient)
            pieces = self._clipped(gradient, norm)
            gradients = [_shaped(piece, it.shape) for piece, it in zip(pieces, self._moved(), strict=True)]
            if self._matrices:
                self._muon(gradients[: len(self._matrices)], lr)
            if self._others:
                adaptive = self._rmsprop if self._kind == "rmsprop" else self._adam
                adaptive(gradients[len(self._matrices) :], lr)
            return norm

    def _clipped(self, gradient: Tensor, norm: Tensor) -> Sequence[Tensor]:
        """A piece for each parameter."""
        sizes = [parameter.numel() for parameter in self._moved()]
        if len(self._clipped_together) < 2:
            return (gradient / (norm / self._max_grad_norm).clamp(min=1.0)).split(sizes)
        pieces = gradient.clone().split(sizes)
        for indices in self._clipped_together.values():
            own = [pieces[index] for index in indices]
            torch._foreach_div_(own, (torch.linalg.vector_norm(torch.cat(own)) / self._max_grad_norm).clamp(min=1.0))
        return pieces

    def _muon(self, gradients: list[Tensor], lr: Scalar) -> None:
        momenta = self.momentum.tensors()
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        ahead = torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM)  # Nesterov's
        stacks = [_shaped(it, shape) for it, shape in zip(ahead, self._shapes, strict=True)]
        directions = across.shared_out(orthogonalise_all, stacks)
        gains = [self._muon_lr_scale * math.sqrt(max(1, rows / columns)) for _, rows, columns in self._shapes]
        steps = torch._foreach_mul(directions, gains)
        self._subtract(self._matrices, steps, lr)

    def _adam(self, gradients: list[Tensor], lr: Scalar) -> None:
        # The function rather than the class, which spends seconds importing torch's compiler.
        first, second, steps = (part.tensors() for part in (self.first, self.second, self.steps))
        how: Values = {"foreach": True, "capturable": True} if torch.compiler.is_compiling() else {"fused": True}
        adam(list(self._others), gradients, first, second, [], steps, lr=lr, **how, **ADAM)

    def _rmsprop(self, gradients: list[Tensor], lr: Scalar) -> None:
        """Torch's own counts its steps on the host, which makes a GPU wait."""
        squares = self.second.tensors()
        torch._foreach_add_(self.steps.tensors(), 1)
        torch._foreach_lerp_(squares, torch._foreach_mul(gradients, gradients), 1 - RMSPROP_DECAY)
        deviations = torch._foreach_add(torch._foreach_sqrt(squares), RMSPROP_EPS)
        self._subtract(self._others, torch._foreach_div(gradients, deviations), lr)

    @staticmethod
    def _subtract(parameters: list[Any], steps: Sequence[Tensor], lr: Scalar) -> None:
        shaped = [_shaped(step, parameter.shape) for step, parameter in zip(steps, parameters, strict=True)]
        torch._foreach_sub_(parameters, torch._foreach_mul(shaped, lr))


def _shaped(tensor: Tensor, shape: Sequence[int]) -> Tensor:
    return tensor if tensor.shape == shape else tensor.reshape(shape)


def _section(name: str) -> AbstractContextManager[None]:
    """Timed, counted as progress, and given the cores that are free. A compiled step can have none of that."""
    if torch.compiler.is_compiling():
        return nullcontext()
    heartbeat.beat()
    threads.adjust()
    return timed(name)


def _as_matrices(name: str, owner: nn.Module, parameter: Tensor) -> tuple[int, int, int] | None:
    """The copies, rows and columns that Muon sees in a hidden layer's weights, or None if they are something else."""
    if parameter.ndim < 2 or isinstance(owner, Output | nn.Embedding):
        return None
    if isinstance(owner, Dense):
        return parameter.shape[0], parameter.shape[1], parameter.shape[2]
    if "head" in name:  # how a user's model marks its output layers
        return None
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
