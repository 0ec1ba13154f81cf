"""A learner takes the cores of its workers while they wait for it, from one gradient step to the next.

That makes large networks quicker. Small ones lose more by waking threads than they gain, and any is far slower if
another program wants those cores. So updates are timed both ways.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import torch

RETRY_EVERY = 25  # updates, of which one goes the way that was slower


class Borrower:
    def __init__(self, own: int, most: int, lenders_work: Callable[[], bool]) -> None:
        self.own, self._lenders_work = own, lenders_work
        self._seconds = dict.fromkeys((own, most), 0.0)  # of the latest update that was allowed so many threads
        self._allowed, self._updates = own, 0

    @contextmanager
    def updating(self) -> Iterator[None]:
        global _borrower
        self._updates += 1
        choose = min if self._updates % RETRY_EVERY else max
        _borrower, self._allowed, began = self, choose(self._seconds, key=self._seconds.__getitem__), time.monotonic()
        try:
            self.adjust()
            yield
        finally:
            _borrower = None
        self._seconds[self._allowed] = time.monotonic() - began

    def adjust(self) -> None:
        if (threads := self.own if self._lenders_work() else self._allowed) != torch.get_num_threads():
            torch.set_num_threads(threads)


_borrower: Borrower | None = None


def adjust() -> None:
    if _borrower:
        _borrower.adjust()
