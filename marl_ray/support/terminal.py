"""Users' text, made safe for a terminal, and written to one that may have been closed."""

import errno
import os
import re
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO

from marl_ray.support.errors import RunError


def say(*lines: str, aside: bool = False, end: str = "\n") -> None:
    """Print them, to stderr if `aside`. If nobody reads any longer, the command goes on without its output."""
    stream = sys.stderr if aside else sys.stdout
    try:
        print(printable("\n".join(lines)), end=end, file=stream, flush=True)
    except OSError as error:
        silence(stream)
        if error.errno not in (errno.EPIPE, errno.EIO):
            raise RunError(f"cannot write the output: {error.strerror}.") from None


def silence(stream: IO[str]) -> None:
    """Discard all that is written where it leads, also by envs and by Ray."""
    with suppress(OSError), Path(os.devnull).open("w") as nowhere:
        closed = os.fstat(stream.fileno())
        for descriptor in (1, 2):
            if os.path.samestat(os.fstat(descriptor), closed):
                os.dup2(nowhere.fileno(), descriptor)


def printable(text: str) -> str:
    """`text` with control characters spelled out, so that it cannot move the cursor or change colours."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]", lambda found: ascii(found[0])[1:-1], text)


def some(agents: Sequence[object]) -> str:
    """A list of agents that stays short."""
    return ", ".join(map(str, agents)) if len(agents) <= 4 else f"{agents[0]} ... {agents[-1]} ({len(agents)} agents)"


def number(value: float | None) -> str:
    """A score with two decimals, or with three significant digits if it is smaller than 1."""
    if value is None:
        return "-"
    return f"{value:#.3g}" if 0 < abs(value) < 1 else f"{value:,.2f}"


def greedy(score: float | None, scored_steps: int | None, final_steps: int) -> str:
    """An evaluation's score, which says so if it is not that of the final weights."""
    stale = score is not None and scored_steps not in (None, final_steps)
    return number(score) + (f" (of the weights at step {scored_steps:,})" if stale else "")


def aligned(rows: Sequence[Sequence[str]], left: int) -> list[str]:
    """A table, with all columns to the right but one."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join((it.ljust if at == left else it.rjust)(widths[at]) for at, it in enumerate(row)) for row in cells]
