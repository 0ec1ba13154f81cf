"""The two ways to write an action mask: 1 where legal, or 0 where legal and hugely negative elsewhere."""

import reprlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.spec import Group

FORBIDDING = -15.0  # added to a logit, this or less rules the action out. log(1e-8) is -18.
NEAR_ZERO = 1e-6
FORMS = "Give 1 where an action is legal and 0 elsewhere, or 0 where it is legal and -inf elsewhere"


class MaskReader:
    """One group's. A mask of all zeros allows nothing in one form and everything in the other, so earlier ones decide.

    Errors are ValueErrors, with a phrase that follows "has".
    """

    def __init__(self, group: Group) -> None:
        self._group, self._size = group, sum(group.choices)
        self._additive: bool | None = None
        self._guessed = False  # whether an agent has acted on zeros that were taken to allow everything

    def read(self, given: Any, acts: bool = False) -> np.ndarray | None:
        """True where legal, or None if there is no mask."""
        if given is None or not self._size:
            return None
        mask = np.asarray(given) if self._group.discrete else _joined(given, self._group.action_space)
        if mask.shape != (self._size,):
            raise ValueError(f"an action mask of shape {mask.shape}, but there are {self._size} actions")
        if mask.dtype == bool:
            return mask
        legal = mask == 1
        if (marked := np.count_nonzero(mask)) and marked == np.count_nonzero(legal):
            self._settle(additive=False)
            return legal
        if not marked and (self._additive is False or mask.itemsize == 1 or mask.dtype.kind == "u"):
            return legal
        if mask.dtype.kind not in "if" or not ((legal := abs(mask) < NEAR_ZERO) | (mask <= FORBIDDING)).all():
            raise ValueError(f"the action mask {reprlib.repr(mask.tolist())}, which is ambiguous. {FORMS}")
        if marked:
            self._settle(additive=True)
        self._guessed |= acts and self._additive is None
        return legal

    def _settle(self, additive: bool) -> None:
        if self._additive == (not additive):
            raise ValueError(f"an action mask in another form than the earlier ones. {FORMS}")
        if self._guessed and not additive:
            raise ValueError("an action mask of ones and zeros, so an earlier one of all zeros allowed no action")
        self._additive = additive


def _joined(mask: Any, space: Any = None) -> np.ndarray:
    """A mask that is flat already, or nested as Gymnasium's `sample` takes it."""
    if isinstance(mask, Mapping):
        keys = space.keys() if isinstance(space, spaces.Dict) else sorted(mask)
        mask = [mask.get(key) for key in keys]
    if isinstance(mask, tuple | list):
        return np.concatenate([np.zeros(0, bool), *(_joined(part) for part in mask if part is not None)])
    return np.ravel(mask)
