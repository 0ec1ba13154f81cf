"""What random play has shown of a task. It decides only defaults, and a run saves what it decided."""

from dataclasses import dataclass, field, fields, replace
from typing import Self

from marl_ray.data.spec import Spec


@dataclass(frozen=True)
class Traits:
    length: int | None = None  # of every episode, if all had the same
    ends_early: bool = True  # unless every episode was seen to last as long as any can
    delay: int = 0  # steps that a reward may come after the choice that earned it, if that was seen
    needs_memory: bool = False
    novelty: float = 0.0  # the size of a bonus that would outweigh the costs, if nothing was earned
    linked: bool = False  # whether the agents' rewards depend on each other, and do not oppose
    rivals: tuple[str | int, ...] = ()  # two agents of whom one wins what the other loses
    constant_sum: bool = field(default=False, kw_only=True)  # whether returns vary, and their sum never does
    long_shots: bool = field(default=False, kw_only=True)  # whether an action mostly costs, and seldom pays
    hides_nothing: bool = field(default=False, kw_only=True)  # in a game in turns. Only self-play asks.
    doubles: bool = False  # whether float32 would lose the changes in an observed number
    mean_length: float | None = field(default=None, kw_only=True)  # of the episodes that ended
    longest: int = field(default=0, kw_only=True)  # the most steps that any was seen to last
    step_seconds: float | None = field(default=None, kw_only=True, compare=False)  # of one copy of a Python env
    image_bounds: dict[str, tuple[float, float]] = field(default_factory=dict)  # where the space's are far off


@dataclass(frozen=True)
class Task(Spec):
    """An env, with all else that an algorithm's defaults may follow."""

    budget: int | None = field(default=None, kw_only=True)  # in steps, also where it is given in episodes
    traits: Traits = field(default=Traits(), kw_only=True)

    @classmethod
    def of(cls, spec: Spec, budget: int | None, traits: Traits) -> Self:
        """Where agents take turns, steps are moves, and what random play shows of them tells little."""
        task = cls(**{it.name: getattr(spec, it.name) for it in fields(Spec)}, budget=budget)
        task = replace(task, perfect_information=spec.perfect_information or traits.hides_nothing)
        return task if spec.takes_turns else replace(task, horizon=spec.horizon or traits.length, traits=traits)
