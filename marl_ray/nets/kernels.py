"""A stack of dense layers as one node of the graph, through oneDNN and with its ReLUs fused in.

Torch's own layer goes through MKL, which takes about twice as long on some AMD processors. One node also spares the
views between layers, masks gradients in place, and works out an input's gradient only for the parts that want one.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

FEWEST_ROWS = 512  # below this, calling it costs more than it saves
FEWEST_ROWS_FORWARD = 2048  # the same, where no backward pass follows
AVAILABLE = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def suits(parts: Sequence[Tensor]) -> bool:
    x = parts[0]
    plain = x.is_cpu and all(it.dtype == torch.float32 for it in parts) and not torch.is_autocast_enabled("cpu")
    if not (AVAILABLE and plain) or torch.compiler.is_compiling():
        return False
    fewest = FEWEST_ROWS if torch.is_grad_enabled() else FEWEST_ROWS_FORWARD
    return x.shape[:-1].numel() >= fewest and any(it.shape[-1] for it in parts)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x [rows, inputs] times the transpose of weight [outputs, inputs]."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "relu" if relu else "none", [], "")


class Stack(torch.autograd.Function):
    """Takes whether the last layer has a ReLU, how many parts the input has, the parts, then each weight and bias.

    Gives [rows, outputs].
    """

    @staticmethod
    def forward(ctx: Any, relu: bool, count: int, *tensors: Tensor) -> Tensor:
        parts, weights, biases = tensors[:count], tensors[count::2], tensors[count + 1 :: 2]
        seen = [(torch.cat(parts, -1) if count > 1 else parts[0]).flatten(0, -2)]
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            seen.append(product(seen[-1], weight[0], bias, relu or index < len(weights) - 1))
        ctx.shapes = [part.shape for part in parts]
        ctx.save_for_backward(*weights, *seen[:-1], seen[-1] if relu else None)
        return seen[-1]

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        saved, count = ctx.saved_tensors, len(ctx.shapes)
        weights, seen, wanted = saved[: len(saved) // 2], saved[len(saved) // 2 :], ctx.needs_input_grad[2:]
        found: list[Tensor | None] = [None] * len(wanted)
        if seen[-1] is not None:
            gradient = torch.ops.aten.threshold_backward.default(gradient, seen[-1], 0)
        for index in reversed(range(len(weights))):
            x, at = seen[index], count + 2 * index
            if wanted[at]:  # the product is up to seven times quicker with its wider factor on the right
                found[at] = ((x.T @ gradient).T if x.shape[1] < gradient.shape[1] else gradient.T @ x)[None]
            if wanted[at + 1]:
                found[at + 1] = gradient.sum(0)
            if index:
                weight = weights[index][0]
                gradient = gradient * weight if len(weight) == 1 else product(gradient, weight.T)
                torch.ops.aten.threshold_backward.grad_input(gradient, x, 0, grad_input=gradient)
        for index, columns in enumerate(weights[0][0].split([shape[-1] for shape in ctx.shapes], 1)):
            if wanted[index]:
                found[index] = product(gradient, columns.T.contiguous()).view(ctx.shapes[index])
        return None, None, *found
