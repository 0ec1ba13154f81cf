"""The process that turns a call into a program for this processor, by torch's AOTInductor and a C++ compiler.

It is given a scratch folder that holds the call, and where to put the program. It ends when its standard input closes.
"""

import os
import pickle
import shutil
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch._inductor import aot_compile, ir, lowering, mkldnn_ir
from torch.fx.experimental.proxy_tensor import make_fx

from marl_ray.optim.calls import Call
from marl_ray.optim.programs import Program, keep
from marl_ray.support.errors import describe

OPTIONS = {
    "fallback_random": True,  # it draws the same numbers as the method
    # Only its matrix products use more. With `cpp.dynamic_threads`, torch 2.13 has every thread add to a scalar.
    "cpp.threads": 1,
    "cpp.dynamic_threads": False,
    "cpp.vec_isa_ok": True,  # trying each instruction set takes as long as all the rest. The program is tried instead.
    "aot_inductor.precompile_headers": False,
}


def build(call: Call, path: Path) -> None:
    # Inductor's own rules for oneDNN's products take only weights that never change.
    product = torch.ops.mkldnn._linear_pointwise
    for op, node in ((product.default, mkldnn_ir.LinearUnary), (product.binary, mkldnn_ir.LinearBinary)):
        lowering.register_lowering(op, type_promotion_kind=None)(partial(_lowered, node.create))
    torch.compiler._is_compiling_flag = True
    # Fake tensors have no numbers, so a method whose course depends on them fails here, and is never compiled.
    trace = make_fx(lambda *tensors: call.replay(tensors), SPELLED_OUT, "fake")
    graph = trace(*(it.zeros() for it in call.blanks))
    examples = tuple(it.zeros().detach() for it in call.blanks)
    with torch.no_grad():
        aot_compile(graph, examples, options=OPTIONS | {"aot_inductor.output_path": str(path)})
    Program(path)(examples)  # a crash here costs no learner


def _lowered(create: Callable[..., ir.IRNode], *args: object) -> object:
    return ir.TensorBox.create(create(*args))


def _nanmedian(x: Tensor, dim: int, keepdim: bool = False) -> tuple[Tensor, Tensor]:
    """NaN is sorted last."""
    middle = ((~x.isnan()).sum(dim, keepdim=True) - 1).clamp(min=0) // 2
    values, indices = (it.gather(dim, middle) for it in x.sort(dim))
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


def _lerp_each(tensors: list[Tensor], ends: list[Tensor], weights: list[Tensor]) -> None:
    for tensor, end, weight in zip(tensors, ends, weights, strict=True):
        tensor.lerp_(end, weight)


def _scale_each(tensors: list[Tensor], factors: list[float]) -> list[Tensor]:
    return [tensor * factor for tensor, factor in zip(tensors, factors, strict=True)]


# A program can call only some of torch's operations, and these are not among them.
SPELLED_OUT: dict[Any, Callable[..., object]] = {
    torch.ops.aten.nanmedian.dim: _nanmedian,
    torch.ops.aten._foreach_lerp_.List: _lerp_each,
    torch.ops.aten._foreach_mul.ScalarList: _scale_each,
}


def _end_with_learner(scratch: Path) -> None:
    os.read(sys.stdin.fileno(), 1)
    shutil.rmtree(scratch, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)


def main() -> None:
    scratch, kept = map(Path, sys.argv[1:])
    threading.Thread(target=_end_with_learner, args=(scratch,), daemon=True).start()
    try:
        build(pickle.loads((scratch / "call").read_bytes()), scratch / "program.so")
    except Exception as error:
        sys.exit(describe(error))
    keep(scratch / "program.so", kept)
