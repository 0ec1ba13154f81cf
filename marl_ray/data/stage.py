"""Where a run stands in its curriculum."""

from typing import Any, NamedTuple


class Stage(NamedTuple):
    number: int = 1  # it rises with every new stage, and with every change of the envs' arguments from Python
    position: int = 0  # in the config's `curriculum`
    changes: dict[str, Any] = {}  # noqa: RUF012  (from Python)
    env_kwargs: dict[str, Any] = {}  # noqa: RUF012  (the stage's under those changes, to lie over the run's)


FIRST = Stage()
