"""A network's state as named arrays, which is how it is sent and saved."""

from collections.abc import Mapping
from typing import TypeVar

import numpy as np
from torch import Tensor, nn

Value = TypeVar("Value")
POLICY_PREFIX = "policy."


def policy_share(state: Mapping[str, Value]) -> dict[str, Value]:
    """The part of an algorithm's state that is its policy's, by the names that it has there."""
    return {name.removeprefix(POLICY_PREFIX): it for name, it in state.items() if name.startswith(POLICY_PREFIX)}


def distinct_state(module: nn.Module) -> dict[str, Tensor]:
    """Its state, in the networks' own memory. A tensor that is reached by two names keeps the first."""
    first = {id(tensor): name for name, tensor in reversed(module.state_dict(keep_vars=True).items())}
    kept = set(first.values())
    return {name: tensor for name, tensor in module.state_dict().items() if name in kept}


def load_arrays(state: Mapping[str, Tensor], arrays: Mapping[str, np.ndarray]) -> None:
    """Copy `arrays` into the CPU tensors of the same names."""
    for name, array in arrays.items():
        np.copyto(state[name].numpy(), array)


def misfits(state: Mapping[str, Tensor], arrays: Mapping[str, np.ndarray]) -> str:
    """A phrase that names the tensors whose shapes differ, or that only one side has. Or ''."""
    shapes = [{name: str(list(it.shape)) for name, it in side.items()} for side in (arrays, state)]
    found = [(name, *(side.get(name, "absent") for side in shapes)) for name in shapes[1] | shapes[0]]
    phrases = [f"{name} is {there} there and {here} here" for name, there, here in found if there != here]
    return "; ".join(phrases[:4] + [f"and {len(phrases) - 4} more differ"] * (len(phrases) > 4))
