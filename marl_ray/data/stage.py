"""Where a run stands in its curriculum."""

from typing import NamedTuple

from marl_ray.support.values import Values


class Stage(NamedTuple):
    number: int = 1  # it rises with every new stage, and with every change of the envs' arguments from Python
    position: int = 0  # in the config's `curriculum`
    changes: Values = {}  # noqa: RUF012  (from Python)
    env_kwargs: Values = {}  # noqa: RUF012  (the stage's under those changes, to lie over the run's)


FIRST = Stage()
