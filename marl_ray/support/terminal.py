"""Users' text, made safe for a terminal."""

import re
from collections.abc import Sequence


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
