"""A dense layer through oneDNN, with its ReLU fused in.

Torch's own goes through MKL, which takes about twice as long on AMD processors.
"""

from typing import Any

import torch
from torch import Tensor

FEWEST_ROWS = 512  # below this, calling it costs more than it saves
AVAILABLE = hasattr(torch.ops.mkldnn, "_linear_pointwise")


def linear(x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
    """Of x [rows, inputs]."""
    plain = x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if AVAILABLE and plain and not torch.compiler.is_exporting() and len(x) >= FEWEST_ROWS and x.shape[1]:
        return _Linear.apply(x, weight, bias, relu)
    y = torch.nn.functional.linear(x, weight, bias)
    return y.relu_() if relu else y


def _product(x: Tensor, weight: Tensor, bias: Tensor | None = None, relu: bool = False) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "relu" if relu else "none", [], "")


class _Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, relu: bool) -> Tensor:
        y = _product(x, weight, bias, relu)
        ctx.save_for_backward(x, weight, y if relu else None)
        return y

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, y = ctx.saved_tensors
        if y is not None:
            gradient = torch.ops.aten.threshold_backward(gradient, y, 0)
        wanted = ctx.needs_input_grad
        of_x = _product(gradient, weight.T) if wanted[0] else None
        of_weight = None
        if wanted[1]:  # the product is up to seven times quicker with its wider factor on the right
            of_weight = (x.T @ gradient).T if x.shape[1] < gradient.shape[1] else gradient.T @ x
        return of_x, of_weight, gradient.sum(0) if wanted[2] else None, None
