"""Action spaces that the algorithms which learn a value for each action cannot take."""

import math

from marl_ray.data.spec import Spec
from marl_ray.support.errors import InputError

MAX_JOINT_CHOICES = 4096  # of one agent
INSTEAD = "Try --algo maddpg or --algo mappo."


def check_discrete(name: str, spec: Spec) -> None:
    for group in spec.groups:
        if group.reals:
            raise InputError(
                f"{name} needs discrete actions, but {group.agents[0]!r} has {group.action_space}. {INSTEAD}"
            )


def check_combinations(name: str, spec: Spec) -> None:
    for group in spec.groups:
        if not group.discrete and (count := math.prod(group.choices)) > MAX_JOINT_CHOICES:
            raise InputError(
                f"{name} learns a value for each of the {count:,} actions of {group.agents[0]!r}, and the limit is "
                f"{MAX_JOINT_CHOICES:,}. {INSTEAD}"
            )
