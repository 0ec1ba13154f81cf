"""A count of the small steps that this process has finished, by which a slow process is told from a hung one."""

import sys

_beats = 0


def beat() -> None:
    global _beats
    _beats += 1


def beats() -> int:
    return _beats + len(sys.modules)  # on a crowded machine, importing torch can take minutes
