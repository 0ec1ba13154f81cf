"""Quick imports, for a process that is all ours. In a user's own, none of this may be done."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


def begin_imports() -> None:
    """What torch makes as it loads lives for ever. Searching that for garbage, then and at exit, takes a second."""
    gc.disable()


def end_imports() -> None:
    """Before any code of the user's runs, whose objects must be collected as usual."""
    gc.freeze()
    gc.enable()


@contextmanager
def importing() -> Iterator[None]:
    begin_imports()
    try:
        yield
    finally:
        end_imports()
