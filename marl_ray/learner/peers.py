"""The learners of a data-parallel run, over `torch.distributed`: gloo for what is on a CPU, and NCCL for GPUs."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

import psutil
import torch
from torch import Tensor, distributed

from marl_ray.maths import across
from marl_ray.support.errors import PeerLostError

Value = TypeVar("Value")
LOOPBACK = "127.0.0.1"


class Peers:
    """This class is a learner that has none."""

    rank, size = 0, 1

    def connect(self) -> None:
        """From now on, this process's means, moments and gradients are over all learners."""

    def gather(self, value: Value) -> list[Value]:
        """Every learner's value, by rank. Each must call it."""
        return [value]

    def agree(self, vector: Tensor) -> bool:
        """Make every learner's vector of bytes the first one's. Returns whether any differed."""
        return False


class Group(Peers):
    def __init__(
        self, store: distributed.Store, rank: int, size: int, address: str, backend: str, seconds: float
    ) -> None:
        """`address` is the one at which the others reach this learner. A call fails after `seconds` without them."""
        self.rank, self.size = rank, size
        for name, addresses in psutil.net_if_addrs().items():
            if any(it.address == address for it in addresses):  # gloo would take whatever the host's name stands for
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
        with _losing_peers():
            patience = timedelta(seconds=seconds)
            distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=patience)

    def connect(self) -> None:
        across.connect(self._reduce, self.size, self.rank)

    def gather(self, value: Value) -> list[Value]:
        found = [value] * self.size
        with _losing_peers():
            distributed.all_gather_object(found, value)
        return found

    def agree(self, vector: Tensor) -> bool:
        """They differ only by a model's own statistics, or where unlike processors round differently."""
        checksum = vector.view(torch.int32).sum()
        highest, negated_lowest = self._reduce(torch.stack([checksum, -checksum]), "max").tolist()
        if highest == -negated_lowest:
            return False
        with _losing_peers():
            distributed.broadcast(vector, 0)
        return True

    def _reduce(self, values: Tensor, how: str) -> Tensor:
        result = values.detach().clone(memory_format=torch.contiguous_format)
        with _losing_peers():
            distributed.all_reduce(result, distributed.ReduceOp.SUM if how == "sum" else distributed.ReduceOp.MAX)
        return result


def open_store(host: str, port: int, seconds: float) -> distributed.TCPStore:
    """Where the learners meet. With port 0 it is made here, on a free port."""
    with _losing_peers():
        return distributed.TCPStore(host, port, None, port == 0, timedelta(seconds=seconds), wait_for_workers=False)


@contextmanager
def _losing_peers() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # gloo raises nothing narrower
        raise PeerLostError(" ".join(str(error).split())[:300]) from None
