"""Runs an algorithm's marked methods as CUDA graphs, or through `torch.compile`. The marks alone change nothing.

A small network's update is a thousand kernels that each take longer to launch than to run. A CUDA graph launches them
all at once, and `torch.compile` also merges many of them.

A marked method takes and returns tensors, nested in tuples and dicts. A float that it is given arrives as a scalar
tensor. It never reads a tensor's value on the host, and keeps what it changes in parameters and buffers.
"""

import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from marl_ray.data.trajectory import leaves, map_arrays
from marl_ray.optim.calls import state_of, tensors_in
from marl_ray.support import heartbeat
from marl_ray.support.errors import InputError

Method = TypeVar("Method", bound=Callable[..., Any])
EAGER_CALLS = 2  # before a capture, in which libraries load and choose their kernels
LONGEST_SECONDS = 2.0  # a longer call gains nothing from a graph, and would give no heartbeat while it ran
COMPILING_SECONDS = 1800.0  # for which a first call is not taken for a hang
INDUCTOR = {"loop_ordering_after_fusion": False}  # on a GPU, torch 2.11 fails an assertion of its own in that pass


def capturable(method: Method) -> Method:
    """Marks a method that can be one CUDA graph."""
    vars(method)["capturable"] = True
    return method


def compilable(method: Method) -> Method:
    """Marks a method to be compiled. It should hold no long loop, because that would be unrolled."""
    vars(method)["compilable"] = True
    return method


def accelerate(algorithm: nn.Module, device: torch.device, compiling: bool) -> None:
    """Replace its marked methods. On a GPU they are captured, whether they are compiled first or not."""
    for name in marked(algorithm, "compilable") if compiling else ():
        setattr(algorithm, name, compile_step(getattr(algorithm, name), device, options=INDUCTOR))
    for name in marked(algorithm, "capturable") if device.type == "cuda" else ():
        setattr(algorithm, name, Graphed(getattr(algorithm, name), algorithm, device))


def marked(algorithm: nn.Module, mark: str) -> list[str]:
    """The names of its methods that have the mark."""
    return [name for name, it in inspect.getmembers(type(algorithm), inspect.isfunction) if mark in vars(it)]


def compile_step(method: Callable[..., Any], device: torch.device, **options: Any) -> Callable[..., Any]:
    """The forward pass, the backward pass and the optimiser as one program."""
    compiled = torch.compile(method, dynamic=False, **options)
    seen = set()

    def call(*args: object) -> object:
        args = floats_as_tensors(args, device)
        kind = kind_of(args)
        patience = 0.0 if kind in seen else COMPILING_SECONDS
        seen.add(kind)
        heartbeat.beat()
        with torch._dynamo.config.patch(trace_autograd_ops=True), heartbeat.excused(patience):
            return compiled(*args)

    return call


@dataclass
class _Capture:
    inputs: list[Tensor]
    outputs: object
    graph: torch.cuda.CUDAGraph


class Graphed:
    """A method with one CUDA graph for each combination of shapes and plain values that it is called with."""

    def __init__(self, method: Callable[..., Any], owner: nn.Module, device: torch.device) -> None:
        self._method, self._owner, self._device = method, owner, device
        self._stream = torch.cuda.Stream(device)
        self._pool = torch.cuda.graph_pool_handle()  # its graphs never run at once, so they share their scratch memory
        self._seconds: dict[tuple[object, ...], list[float]] = {}  # of each eager call
        self._captures: dict[tuple[object, ...], _Capture] = {}

    def __call__(self, *args: object) -> object:
        args = floats_as_tensors(args, self._device)
        kind = kind_of(args)
        if kind not in self._captures:
            seconds = self._seconds.setdefault(kind, [])
            if len(seconds) < EAGER_CALLS:
                return self._warm_up(args, seconds)
            if seconds[-1] > LONGEST_SECONDS:
                return self._method(*args)
            self._captures[kind] = self._capture(args)
        capture = self._captures[kind]
        torch._foreach_copy_(capture.inputs, tensors_in(args))
        capture.graph.replay()
        heartbeat.beat()
        return map_arrays(torch.clone, capture.outputs)  # the next replay overwrites them

    def _warm_up(self, args: tuple[object, ...], seconds: list[float]) -> object:
        """A real call, on the stream that will be captured."""
        places, began = self._places(), time.perf_counter()
        torch.cuda.synchronize(self._device)
        with torch.cuda.stream(self._stream):
            outputs = self._method(*args)
        torch.cuda.synchronize(self._device)
        seconds.append(time.perf_counter() - began)
        if len(seconds) > 1 and places != self._places():
            raise InputError(
                "the model replaces its parameters or buffers as it runs, as flatten_parameters() does, so a CUDA "
                "graph would use stale ones. Change them in place, or use --set compile=off."
            )
        return outputs

    def _capture(self, args: tuple[object, ...]) -> _Capture:
        """Records the kernels without running them. Other threads may go on staging parts meanwhile."""
        fixed = map_arrays(lambda it: it.clone() if isinstance(it, Tensor) else it, args)
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, pool=self._pool, stream=self._stream, capture_error_mode="thread_local"):
            outputs = self._method(*fixed)
        return _Capture(tensors_in(fixed), outputs, graph)

    def _places(self) -> list[int]:
        return [it.data_ptr() for it in state_of(self._owner)]


def kind_of(args: tuple[object, ...]) -> tuple[object, ...]:
    return tuple((it.shape, it.dtype) if isinstance(it, Tensor) else it for it in leaves(args))


def floats_as_tensors(args: tuple[object, ...], device: torch.device) -> tuple[object, ...]:
    """A float would be built into the graph, though it is another at the next call."""
    return tuple(torch.full((), it, device=device) if isinstance(it, float) else it for it in args)
