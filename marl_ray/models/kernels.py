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
FEWEST_SPARED = 400  # columns of repeats, below which a product of their own costs more than it saves
WIDE = 64  # columns that keep a matrix product at its full rate
AVAILABLE = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def usable(parts: Sequence[Tensor]) -> bool:
    plain = parts[0].is_cpu and all(it.dtype == torch.float32 for it in parts) and not torch.is_autocast_enabled("cpu")
    return AVAILABLE and plain and not (torch.compiler.is_dynamo_compiling() or torch.compiler.is_exporting())


def suits(parts: Sequence[Tensor]) -> bool:
    fewest = FEWEST_ROWS if torch.is_grad_enabled() else FEWEST_ROWS_FORWARD
    return usable(parts) and parts[0].shape[:-1].numel() >= fewest and any(it.shape[-1] for it in parts)


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    """x [rows, inputs] times the transpose of weight [outputs, inputs]."""
    return torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "relu" if relu else "none", [], "")


def stack(parts: Sequence[Tensor], tensors: Sequence[Tensor], relu: bool) -> Tensor:
    """`parts`, side by side, through the layers whose weights and biases take turns in `tensors`.

    A part that `expand` has repeated for every agent, as a critic's state is, is multiplied once and joins the bias.
    """
    leading, (weight, bias, *later) = parts[0].shape[:-1], tensors
    repeated = [index for index, it in enumerate(parts) if it.ndim > 1 and it.stride(-2) == 0]
    spared = (leading[-1] - 1) * sum(parts[index].shape[-1] for index in repeated)
    if spared >= FEWEST_SPARED and (own := [index for index in range(len(parts)) if index not in repeated]):
        columns = weight.split([it.shape[-1] for it in parts], -1)
        once, others = (torch.cat([columns[index] for index in it], -1) for it in (repeated, own))
        bias = stack([parts[index][..., :1, :] for index in repeated], [once, bias], relu=False)
        parts, weight = [parts[index] for index in own], others
    return Stack.apply(relu, len(parts), *parts, weight, bias, *later).unflatten(0, leading)


def _layer(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    if bias.ndim == 1:
        return product(x, weight, bias, relu)
    y = product(x, weight)
    _by_agent(y, bias.shape).add_(bias)
    return y.relu_() if relu else y


def _by_agent(rows: Tensor, bias: torch.Size) -> Tensor:
    return rows.view(*bias[:-2], -1, bias[-1])


class Stack(torch.autograd.Function):
    """Takes whether the last layer has a ReLU, how many parts the input has, the parts, then each weight and bias.

    A bias is [outputs], or [..., 1, outputs] for parts that are [..., agents, inputs]. Gives [rows, outputs].
    """

    @staticmethod
    def forward(ctx: Any, relu: bool, count: int, *tensors: Tensor) -> Tensor:
        parts, weights, biases = tensors[:count], tensors[count::2], tensors[count + 1 :: 2]
        seen = [(torch.cat(parts, -1) if count > 1 else parts[0]).flatten(0, -2)]
        for index, (weight, bias) in enumerate(zip(weights, biases, strict=True)):
            seen.append(_layer(seen[-1], weight[0], bias, relu or index < len(weights) - 1))
        ctx.shapes, ctx.biases = [part.shape for part in parts], [bias.shape for bias in biases]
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
            if wanted[at]:  # the product is up to seven times quicker with a narrow factor on the left
                found[at] = ((x.T @ gradient).T if gradient.shape[1] >= min(x.shape[1], WIDE) else gradient.T @ x)[None]
            if wanted[at + 1]:
                bias = ctx.biases[index]
                found[at + 1] = gradient.sum(0) if len(bias) == 1 else _by_agent(gradient, bias).sum(-2, keepdim=True)
            if index:
                weight = weights[index][0]
                gradient = gradient * weight if len(weight) == 1 else product(gradient, weight.T)
                torch.ops.aten.threshold_backward.grad_input(gradient, x, 0, grad_input=gradient)
        for index, columns in enumerate(weights[0][0].split([shape[-1] for shape in ctx.shapes], 1)):
            if wanted[index]:
                found[index] = product(gradient, columns.T.contiguous()).view(ctx.shapes[index])
        return None, None, *found
