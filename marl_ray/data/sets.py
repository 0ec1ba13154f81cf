"""Gymnasium's Sequence and Graph spaces, as arrays of one size.

`set_0` [max_entities, 1 + features] has a line for each entity of the first such space: a 1, and then its numbers.
A graph's entities are its nodes. It also has `edges_0` [4 * max_entities, 3 + features]: a 1, the two nodes' lines, and
then the edge's numbers. Lines that start with 0 are padding.
"""

import math
import reprlib
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from gymnasium import spaces

from marl_ray.data.spaces import is_set, parts
from marl_ray.data.status import Array
from marl_ray.support.errors import InputError

DEFAULT_MAX_ENTITIES, EDGES_PER_ENTITY = 64, 4
ENTITY_MARKS, EDGE_MARKS = 1, 3  # the columns before the features


class SetShape(NamedTuple):
    features: int
    edge_features: int | None = None  # None unless it is a graph


class Sets(NamedTuple):
    """Those of one observation, or of the state."""

    shapes: tuple[SetShape, ...] = ()
    most: int = 0  # entities in each

    @classmethod
    def of(cls, space: spaces.Space, most: int) -> Self:
        shapes = tuple(_shape(part) for _, part in parts(space) if is_set(part))
        return cls(shapes, most if shapes else 0)

    @property
    def arrays(self) -> dict[str, tuple[int, int]]:
        """The shape of each, by name."""
        found = {}
        for index, (features, edge_features) in enumerate(self.shapes):
            found[f"set_{index}"] = (self.most, ENTITY_MARKS + features)
            if edge_features is not None:
                found[f"edges_{index}"] = (EDGES_PER_ENTITY * self.most, EDGE_MARKS + edge_features)
        return found

    @property
    def size(self) -> int:
        return sum(map(math.prod, self.arrays.values()))

    def split(self, flat: Array) -> dict[str, Array]:
        """Views of the arrays in `flat` [..., size], where they lie one after another."""
        found, at = {}, 0
        for name, shape in self.arrays.items():
            found[name] = flat[..., at : (at := at + math.prod(shape))].reshape(*flat.shape[:-1], *shape)
        return found


def _shape(space: Any) -> SetShape:
    inner = [space.feature_space] if isinstance(space, spaces.Sequence) else [space.node_space, space.edge_space]
    if any(is_set(part) for it in inner for _, part in parts(it)):
        raise InputError(f"{space} has a set inside a set, which is not supported. Put them side by side in a Dict.")
    return SetShape(*(0 if it is None else int(spaces.flatdim(it)) for it in inner))


def write_set(space: Any, value: Any, index: int, most: int) -> dict[str, np.ndarray]:
    """The arrays of one Sequence or Graph. Raises ValueError, with a phrase that follows "has"."""
    try:
        entities, edges = _lines(space, value)
    except (TypeError, ValueError, KeyError, IndexError, AssertionError, AttributeError):
        raise ValueError(f"the value {reprlib.repr(value)}, which does not fit {space}") from None
    if len(entities) > most:
        raise ValueError(f"a set of {len(entities):,} entities, but model.max_entities is {most:,} (raise it)")
    if edges is None:
        return {f"set_{index}": _padded(entities, most)}
    if len(edges) > EDGES_PER_ENTITY * most:
        raise ValueError(
            f"a graph of {len(edges):,} edges, but model.max_entities is {most:,}, which allows {EDGES_PER_ENTITY} "
            f"times as many (raise it to {-(-len(edges) // EDGES_PER_ENTITY):,} or more)"
        )
    if (strays := edges[:, :2][~np.isin(edges[:, :2], range(len(entities)))]).size:
        raise ValueError(f"an edge to node {strays[0]:g}, in a graph of {len(entities)} nodes")
    return {f"set_{index}": _padded(entities, most), f"edges_{index}": _padded(edges, EDGES_PER_ENTITY * most)}


def _lines(space: Any, value: Any) -> tuple[np.ndarray, np.ndarray | None]:
    if isinstance(space, spaces.Sequence):
        inner = space.feature_space
        nested = space.stack and isinstance(inner, spaces.Dict | spaces.Tuple)
        return _flat(inner, list(_unstacked(inner, value)) if nested else value), None
    nodes, edges, links = value
    links = np.reshape([] if links is None else links, (-1, 2))
    if space.edge_space is not None:
        links = np.concatenate([links, _flat(space.edge_space, () if edges is None else edges)], 1)
    return _flat(space.node_space, nodes), links


def _unstacked(space: spaces.Space, value: Any) -> Iterator[Any]:
    if isinstance(space, spaces.Dict):
        columns = [_unstacked(part, value[key]) for key, part in space.spaces.items()]
        return (dict(zip(space.spaces, line, strict=True)) for line in zip(*columns, strict=True))
    if isinstance(space, spaces.Tuple):
        return zip(*map(_unstacked, space.spaces, value), strict=True)
    return iter(value)


def _flat(space: spaces.Space, values: Any) -> np.ndarray:
    lines = values if isinstance(space, spaces.Box) else [spaces.flatten(space, it) for it in values]
    return np.asarray(lines, np.float32).reshape(len(values), spaces.flatdim(space))


def _padded(lines: np.ndarray, most: int) -> np.ndarray:
    array = np.zeros((most, 1 + lines.shape[1]), np.float32)
    array[: len(lines), 0], array[: len(lines), 1:] = 1, lines
    return array


def read_set(space: Any, arrays: Mapping[str, np.ndarray], index: int) -> Any:
    """The Sequence or Graph that `write_set` was given."""
    entities = _live(arrays[f"set_{index}"])
    if isinstance(space, spaces.Sequence):
        inner = space.feature_space
        return _stacked(inner, entities) if space.stack else tuple(spaces.unflatten(inner, it) for it in entities)
    edges = _live(arrays[f"edges_{index}"])
    features = _stacked(space.edge_space, edges[:, 2:]) if space.edge_space is not None and len(edges) else None
    links = edges[:, :2].astype(np.int32) if len(edges) else None
    return spaces.GraphInstance(_stacked(space.node_space, entities), features, links)


def _live(array: np.ndarray) -> np.ndarray:
    return array[array[:, 0] > 0, 1:]


def _stacked(space: spaces.Space, lines: np.ndarray) -> Any:
    from gymnasium.vector.utils import concatenate, create_empty_array

    empty = create_empty_array(space, len(lines))
    return concatenate(space, [spaces.unflatten(space, it) for it in lines], empty) if len(lines) else empty
