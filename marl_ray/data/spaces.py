"""Gymnasium spaces: their parts, and their JSON form, so that a checkpoint needs no pickle."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.support.errors import InputError
from marl_ray.support.values import Values

MIN_IMAGE_SIDE, MIN_GRID_SIDE = 16, 3
UNBOUNDED = 1e30  # some envs write float32's largest number where they mean no bound
Path = tuple[str | int, ...]


def parts(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """The spaces inside nested Dicts and Tuples, each with the keys that lead to it, in Gymnasium's flat order."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces):
            yield from parts(part, (*path, key))
    else:
        yield path, space


def assemble(space: spaces.Space, values: Iterator[Any]) -> Any:
    """A value for each of `parts(space)`, nested as the space is."""
    if isinstance(space, spaces.Dict):
        return {key: assemble(part, values) for key, part in space.spaces.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(assemble(part, values) for part in space.spaces)
    return next(values)


def is_set(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Sequence | spaces.Graph)


def image_shape(space: Any) -> tuple[int, int, int] | None:
    """The channels, height and width of a Box that is a picture, with its channels first, last or left out."""
    if not isinstance(space, spaces.Box) or len(space.shape) not in (2, 3):
        return None
    if len(space.shape) == 2:  # a table of numbers has two axes as well, but seldom a picture's bounds
        pixels = (space.low == 0).all() and np.isin(space.high, (1, 255)).all()
        channels, height, width = (1, *space.shape) if pixels else (0, 0, 0)
    elif channels_first(space.shape):
        channels, height, width = space.shape
    else:
        height, width, channels = space.shape
    return (channels, height, width) if min(height, width) >= MIN_IMAGE_SIDE else None


def grid_shape(space: Any) -> tuple[int, int, int] | None:
    """As `image_shape`, of a map or a board that is no image."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) not in (2, 3) or image_shape(space):
        return None
    if len(space.shape) == 2:  # a table of numbers has two axes as well, but seldom the same bounds in all columns
        alike = isinstance(space, spaces.MultiBinary) or (
            space.is_bounded() and np.ptp(space.low * 1.0) == 0 == np.ptp(space.high * 1.0)
        )
        channels, height, width = (1, *space.shape) if alike else (0, 0, 0)
    elif grid_channels_first(space.shape):
        channels, height, width = space.shape
    else:
        height, width, channels = space.shape
    return (channels, height, width) if min(height, width) >= MIN_GRID_SIDE else None


def grid_channels_first(shape: tuple[int, ...]) -> bool:
    """A board may have more planes than rows, so they are the end that is least like the middle axis."""
    first, middle, last = shape
    if min(first, last) < MIN_GRID_SIDE:
        return first < last
    return abs(math.log(first / middle)) > abs(math.log(last / middle))


def image_range(space: spaces.Box) -> tuple[float, float]:
    """The values that are scaled to 0 and 1."""
    low, high = float(space.low.min()), float(space.high.max())
    return (low, high) if 0 < high - low < UNBOUNDED else (0.0, 1.0)


def with_bounds(space: spaces.Space, low: float, high: float) -> spaces.Space:
    """An action space in which each real that lacks a bound has that one of these."""
    if isinstance(space, spaces.Dict):
        return spaces.Dict([(key, with_bounds(part, low, high)) for key, part in space.spaces.items()])
    if isinstance(space, spaces.Tuple):
        return spaces.Tuple(with_bounds(part, low, high) for part in space.spaces)
    if not isinstance(space, spaces.Box) or whole_ranges(space)[1]:
        return space
    lows, highs = np.where(space.low < -UNBOUNDED, low, space.low), np.where(space.high > UNBOUNDED, high, space.high)
    if (lows > highs).any():
        raise InputError(f"model.action_bounds, {low:g} to {high:g}, leave no room in {space}.")
    return spaces.Box(lows.astype(space.dtype), highs.astype(space.dtype), dtype=space.low.dtype.type)


def channels_first(shape: tuple[int, ...]) -> bool:
    return shape[0] < min(shape[1:]) or shape[0] != shape[1] == shape[2]


def whole_ranges(space: Any) -> tuple[list[int], list[int]]:
    """The first value and the number of values of each choice that an action space holds. A float Box has none."""
    match space:
        case spaces.Discrete():
            return [int(space.start)], [int(space.n)]
        case spaces.MultiDiscrete():
            return space.start.ravel().tolist(), space.nvec.ravel().tolist()
        case spaces.MultiBinary():
            return [0] * spaces.flatdim(space), [2] * spaces.flatdim(space)
        case spaces.Box() if not np.issubdtype(space.dtype, np.floating):
            lows, highs = (list(map(int, bound.ravel())) for bound in (space.low, space.high))
            return lows, [high - low + 1 for low, high in zip(lows, highs, strict=True)]
    return [], []


def real_ranges(space: Any) -> np.ndarray:
    """[2, reals] the centre and the radius of each. One that lacks a bound has a radius of 1."""
    if whole_ranges(space)[1]:
        return np.zeros((2, 0))
    floor, ceiling = space.low.ravel().astype(float), space.high.ravel().astype(float)
    has_low, has_high = floor > -UNBOUNDED, ceiling < UNBOUNDED
    low = np.where(has_low, floor, np.where(has_high, ceiling - 2, -1))
    high = np.where(has_high, ceiling, low + 2)
    return np.stack([(high + low) / 2, (high - low) / 2])


def _bound_to_json(bound: np.ndarray) -> list[str]:
    # Text, because JSON has no infinity. One entry stands for a bound that is the same everywhere.
    values = bound.ravel()
    return [repr(value.item()) for value in (values[:1] if (values == values[:1]).all() else values)]


def _bound_from_json(values: list[str], shape: list[int], dtype: str) -> np.ndarray:
    if dtype == "bool":
        return np.resize(np.array(values) == "True", shape)
    return np.resize(np.array(values).astype(dtype), shape)


def space_to_json(space: spaces.Space) -> Values:
    match space:
        case spaces.Box():
            bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype), **bounds}
        case spaces.Discrete():
            return {"type": "Discrete", "n": int(space.n), "start": int(space.start)}
        case spaces.MultiDiscrete():
            return {"type": "MultiDiscrete", "nvec": space.nvec.tolist(), "start": space.start.tolist()}
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "n": np.asarray(space.n).tolist()}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": [space_to_json(part) for part in space.spaces]}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, space_to_json(part)] for key, part in space.spaces.items()]}
        case spaces.Sequence():
            return {"type": "Sequence", "of": space_to_json(space.feature_space), "stack": space.stack}
        case spaces.Graph():
            edges = None if space.edge_space is None else space_to_json(space.edge_space)
            return {"type": "Graph", "nodes": space_to_json(space.node_space), "edges": edges}
    raise InputError(
        f"the space {space} is not supported. Use Box, Discrete, MultiDiscrete, MultiBinary, Tuple or Dict, or in an "
        "observation Sequence or Graph."
    )


def space_from_json(record: Values) -> spaces.Space:
    match record["type"]:
        case "Box":
            low, high = (_bound_from_json(record[side], record["shape"], record["dtype"]) for side in ("low", "high"))
            return spaces.Box(low, high, dtype=record["dtype"])
        case "Discrete":
            return spaces.Discrete(record["n"], start=record["start"])
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["nvec"], start=record["start"])
        case "MultiBinary":
            return spaces.MultiBinary(record["n"])
        case "Tuple":
            return spaces.Tuple(space_from_json(part) for part in record["parts"])
        case "Dict":
            return spaces.Dict([(key, space_from_json(part)) for key, part in record["parts"]])
        case "Sequence":
            return spaces.Sequence(space_from_json(record["of"]), stack=record["stack"])
        case "Graph":
            inner: list[Any] = [record[it] and space_from_json(record[it]) for it in ("nodes", "edges")]
            return spaces.Graph(*inner)
    raise ValueError(f"unknown kind of space {record['type']!r}")
