"""The stages of a curriculum: their arguments, and whether one policy can play them all."""

from collections.abc import Sequence

from marl_ray.config.layers import merge
from marl_ray.config.sections import StageSettings
from marl_ray.data.spec import Spec
from marl_ray.data.stage import Stage
from marl_ray.support.errors import InputError
from marl_ray.support.values import Section


def stage_at(stages: Sequence[StageSettings], before: Stage | None, position: int, changes: Section) -> Stage:
    """The stage that follows `before`. It has a new number only if it differs."""
    position = max(0, min(position, len(stages) - 1))  # a resumed run's curriculum may be shorter
    kwargs = merge(stages[position].env_kwargs if stages else {}, changes)
    number = before.number + ((position, kwargs) != (before.position, before.env_kwargs)) if before else 1
    return Stage(number, position, dict(changes), kwargs)


def is_last(stages: Sequence[StageSettings], stage: Stage) -> bool:
    return stage.position >= len(stages) - 1


def check_fits(spec: Spec, other: Spec, what: str) -> None:
    misfit = spec.misfit(other)
    if not misfit and spec.state_size != other.state_size:
        misfit = f"the global state has {other.state_size} numbers, not {spec.state_size}"
    room = [(it.state_sets, [group.sets for group in it.groups]) for it in (spec, other)]
    if not misfit and room[0] != room[1]:
        misfit = "its sets differ, or have room for another number of entities"
    if misfit:
        raise InputError(
            f"{what} does not fit the run: {misfit}. One policy plays every stage, so possible_agents and the sizes of "
            "the spaces must stay the same. Agents may be absent, and observations may be padded."
        )
