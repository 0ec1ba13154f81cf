"""Between one agent's PettingZoo values and the arrays. Training and `load_policy` both come through here."""

import reprlib
from collections.abc import Mapping
from functools import reduce
from itertools import count
from operator import getitem
from typing import Any

import numpy as np
from gymnasium import spaces

from marl_ray.data.sets import read_set, write_set
from marl_ray.data.spaces import assemble, image_shape, is_set, parts
from marl_ray.data.spec import Group
from marl_ray.data.status import Array
from marl_ray.data.trajectory import VECTOR, map_arrays
from marl_ray.envs.api import Action, Info, Observation

MASK = "action_mask"


def observed_space(space: spaces.Space) -> spaces.Space:
    """`space` without its action mask."""
    if not isinstance(space, spaces.Dict) or MASK not in space.spaces:
        return space
    rest = [(key, part) for key, part in space.spaces.items() if key != MASK]
    return space["observation"] if [key for key, _ in rest] == ["observation"] else spaces.Dict(rest)


def flatten(space: spaces.Space, value: Observation, size: int) -> np.ndarray:
    """`value` as `size` numbers. Raises ValueError, with a phrase that follows "has", if it has another form."""
    try:
        flat: Array = np.asarray(value, np.float64) if isinstance(space, spaces.Box) else spaces.flatten(space, value)
    except (TypeError, ValueError, KeyError, IndexError, AssertionError):
        raise ValueError(f"the value {reprlib.repr(value)}, which does not fit {space}") from None
    shape = space.shape if isinstance(space, spaces.Box) else (size,)
    if flat.shape != shape and not flat.size == size == 1:
        raise ValueError(f"shape {flat.shape}, but its space has shape {shape}")
    return flat.ravel()


def read_observation(group: Group, observation: Observation) -> dict[str, np.ndarray]:
    """The arrays of an observation that has no mask in it. Raises ValueError as `flatten` does."""
    if group.images or group.sets.shapes:
        return read_parts(group.observation_space, observation, group.max_entities)
    return {VECTOR: flatten(group.observation_space, observation, group.observation_size)}


def as_observed(group: Group, arrays: Mapping[str, np.ndarray]) -> Any:
    """One agent's arrays, put back into the form of its observation space."""
    images, sets, values, at = (arrays[name] for name in group.images), count(), [], 0
    for _, part in parts(group.observation_space):
        if image_shape(part):
            values.append(next(images).astype(part.dtype))
        elif is_set(part):
            values.append(read_set(part, arrays, next(sets)))
        else:
            values.append(spaces.unflatten(part, arrays[VECTOR][at : (at := at + spaces.flatdim(part))].copy()))
    return assemble(group.observation_space, iter(values))


def lossy_cast(group: Group, observation: Observation) -> str | None:
    """A phrase that follows "has", if the observation is stored in a type that changes one of its values."""
    for path, part in parts(group.observation_space):
        as_floats = is_set(part) or (isinstance(part, spaces.Box) and not path and not image_shape(part))
        if as_floats or np.dtype(part.dtype).kind == "f" or (image_shape(part) and part.dtype not in (np.uint8, bool)):
            continue
        found = np.asarray(reduce(getitem, path, observation))
        stored = found.astype(np.uint8 if image_shape(part) else part.dtype)
        if (error := np.abs(stored.astype(float) - found)).max(initial=0) > 0:
            where = "".join(f"[{key!r}]" for key in path)
            was, now = found.flat[error.argmax()], stored.flat[error.argmax()]
            return f"the value {was:g}, which becomes {now:g} in the {part.dtype} that its space{where} declares"
    return None


def split_mask(observation: Observation, info: Info) -> tuple[Observation, object]:
    """An observation as `observed_space` describes it, and the mask that came in it or in the info."""
    if isinstance(observation, np.ndarray) or not isinstance(observation, Mapping) or MASK not in observation:
        return observation, info.get(MASK) if isinstance(info, Mapping) else None
    rest = {key: value for key, value in observation.items() if key != MASK}
    return rest["observation"] if rest.keys() == {"observation"} else rest, observation[MASK]


def read_parts(
    space: spaces.Space, observation: Observation, most: int, pictures: bool = True
) -> dict[str, np.ndarray]:
    """Its vector, then its images, then its sets. Without `pictures`, images are part of the vector."""
    flat, images, sets, set_count = [np.zeros(0, np.float32)], [], dict[str, np.ndarray](), count()
    for path, part in parts(space):
        try:
            value = reduce(getitem, path, observation)
        except (TypeError, KeyError, IndexError):
            raise ValueError(f"no part {'.'.join(map(str, path))!r}") from None
        if is_set(part):
            sets |= write_set(part, value, next(set_count), most)
        elif not (pictures and image_shape(part)):
            flat.append(flatten(part, value, spaces.flatdim(part)))
        elif np.shape(value) != part.shape:
            raise ValueError(f"shape {np.shape(value)}, but its space has shape {part.shape}")
        elif part.dtype.kind != "f" and np.asarray(value).dtype.kind == "f" and not np.isfinite(value).all():
            raise ValueError("NaN or an infinity")  # which storing it as bytes would hide
        else:
            images.append(value)
    return {VECTOR: np.concatenate(flat), **{f"image_{index}": it for index, it in enumerate(images)}, **sets}


def pick_action(actions: Any, copy: int, slot: int) -> Action:
    """One agent's action out of a group's arrays [B, N, ...], as its space holds it."""

    def pick(array: np.ndarray) -> Any:
        value = array[copy, slot, ...]
        return value.item() if value.ndim == 0 and value.dtype == np.int64 else value

    return map_arrays(pick, actions)
