"""Algorithms by name. Each is imported only when it is used."""

from typing import TYPE_CHECKING, Literal

from marl_ray.support.errors import InputError
from marl_ray.support.user_code import blaming, find_member

if TYPE_CHECKING:
    from marl_ray.algorithms.base import Algorithm

FeedName = Literal["queue", "replay", "gradients"]

ALGORITHMS = {
    "mappo": "marl_ray.algorithms.ppo:Mappo",
    "ippo": "marl_ray.algorithms.ppo:Ippo",
    "happo": "marl_ray.algorithms.happo:Happo",
    "mat": "marl_ray.algorithms.mat:Mat",
    "a3c": "marl_ray.algorithms.a3c:A3c",
    "iql": "marl_ray.algorithms.q_learning:Iql",
    "vdn": "marl_ray.algorithms.q_learning:Vdn",
    "qmix": "marl_ray.algorithms.q_learning:Qmix",
    "ow-qmix": "marl_ray.algorithms.q_learning:OwQmix",
    "cw-qmix": "marl_ray.algorithms.q_learning:CwQmix",
    "pqn": "marl_ray.algorithms.pqn:Pqn",
    "maddpg": "marl_ray.algorithms.ddpg:Maddpg",
    "iddpg": "marl_ray.algorithms.ddpg:Iddpg",
    "matd3": "marl_ray.algorithms.ddpg:Matd3",
    "masac": "marl_ray.algorithms.sac:Masac",
    "isac": "marl_ray.algorithms.sac:Isac",
}


def find_algorithm(name: str) -> "type[Algorithm]":
    """A built-in one, or a user's `file.py:Class` or `module:Class`."""
    from marl_ray.algorithms.base import Algorithm

    with blaming(f"could not load the algorithm {name}"):
        found = find_member(ALGORITHMS.get(name, name))
    if not isinstance(found, type) or not issubclass(found, Algorithm) or Algorithm in found.__bases__:
        raise InputError(f"{name} is not a subclass of marl_ray.OnPolicy or marl_ray.OffPolicy.")
    return found
