"""Restarts many copies of a VMAS env at once. VMAS itself resets all of them, or one at a time.

All are reset, and the copies that go on then get their rows back, in every tensor that the env and its scenario hold.
If a reset changes anything else, such as which landmark is the goal, it is undone, and VMAS's own way serves
from then on.
"""

from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marl_ray.envs.api import Foreign

MOST_ONE_BY_ONE = 2  # up to here, VMAS's own way is as quick


class _Held(NamedTuple):
    """What a dict, a list or an object held before a reset."""

    holder: Foreign
    key: Foreign
    value: Foreign
    copy: Foreign  # of a tensor's or an array's numbers

    @property
    def now(self) -> Foreign:
        return self.holder[self.key]


class Restarter:
    def __init__(self, env: Foreign) -> None:
        self._env, self.at_once = env, True

    def restart(self, copies: Tensor, count: int) -> None:
        """`copies` [B] is true for `count` of them."""
        if count > MOST_ONE_BY_ONE and self.at_once:
            self.at_once = self._restart_at_once(copies)
            if self.at_once:
                return
        for copy in copies.nonzero().flatten().tolist():
            self._env.reset_at(copy, return_observations=False)

    def _restart_at_once(self, copies: Tensor) -> bool:
        holders = [(it, it.copy() if isinstance(it, dict | list) else it) for it in _holders(self._env)]
        held = [_Held(it, key, it[key], _numbers(it[key])) for it, _ in holders for key in _keys(it)]
        self._env.reset(return_observations=False)
        same_keys = all(_keys(holder) == _keys(before) for holder, before in holders)
        if not (same_keys and all(self._has_rows(it) or _unchanged(it) for it in held)):
            _undo(holders, held)
            return False
        for it in filter(self._has_rows, held):
            merged = torch.where(copies.view(-1, *[1] * (it.copy.ndim - 1)), it.now, it.copy)
            if it.now is it.value:
                _write(it.value, merged)  # in place, because others may be views of it
            else:
                it.holder[it.key] = merged
        return True

    def _has_rows(self, it: _Held) -> bool:
        if not (isinstance(it.value, Tensor) and isinstance(it.now, Tensor)):
            return False
        return it.now.shape == it.copy.shape and it.copy.shape[:1] == (self._env.num_envs,)


def _holders(root: Foreign) -> list[Foreign]:
    """Every dict, list, tuple and object's attributes that can be reached from `root`."""
    found, waiting = {}, [root]
    while waiting:
        node = waiting.pop()
        if isinstance(node, Tensor | type | ModuleType | FunctionType | MethodType):
            continue
        holder: Foreign = node if isinstance(node, dict | list | tuple) else getattr(node, "__dict__", None)
        if holder is not None and id(holder) not in found:
            found[id(holder)] = holder
            waiting += [holder[key] for key in _keys(holder)]
    return list(found.values())


def _keys(holder: Foreign) -> list[Foreign]:
    return list(holder) if isinstance(holder, dict) else list(range(len(holder)))


def _numbers(value: Foreign) -> Foreign:
    return value.clone() if isinstance(value, Tensor) else value.copy() if isinstance(value, np.ndarray) else None


def _unchanged(it: _Held) -> bool:
    if type(it.now) is not type(it.value):
        return False
    if it.copy is not None:
        return it.now.shape == it.copy.shape and bool((it.now == it.copy).all())
    return it.now is it.value or (isinstance(it.value, int | float | str) and it.now == it.value)


def _undo(holders: list[tuple[Foreign, Any]], held: list[_Held]) -> None:
    for holder, before in holders:
        if isinstance(holder, dict):
            holder.clear()
            holder.update(before)
        elif isinstance(holder, list):
            holder[:] = before
    for it in held:
        if it.copy is not None:
            _write(it.value, it.copy)


def _write(target: Foreign, numbers: Foreign) -> None:
    """An expanded tensor or array cannot be written to, by a reset either."""
    if 0 not in (target.stride() if isinstance(target, Tensor) else target.strides):
        target[...] = numbers
