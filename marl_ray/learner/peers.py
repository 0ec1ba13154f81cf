"""The learners of a data-parallel run, over `torch.distributed`: gloo for what is on a CPU, and NCCL for GPUs.

Ray's token does not guard their ports. So they listen only on the cluster's own interface, and each proves that it has
a secret which came through Ray: once as it joins, and with everything that the others will unpickle.
"""

import hmac
import os
import pickle
import socket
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
LOOPBACK, SIGNATURE_BYTES = "127.0.0.1", 32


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
        self, store: distributed.Store, rank: int, size: int, address: str, backend: str, seconds: float, secret: bytes
    ) -> None:
        """`address` is the one at which the others reach this learner. A call fails after `seconds` without them."""
        self.rank, self.size, self._secret, self._calls = rank, size, secret, 0
        for name, addresses in psutil.net_if_addrs().items():
            if any(it.address == address for it in addresses):  # gloo would take whatever the host's name stands for
                os.environ.setdefault("GLOO_SOCKET_IFNAME", name)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", name)
        with _losing_peers():
            patience = timedelta(seconds=seconds)
            distributed.init_process_group(backend, store=store, rank=rank, world_size=size, timeout=patience)
        self._exchange(b"", [0] * size)

    def connect(self) -> None:
        across.connect(self._reduce, self.size, self.rank)

    def gather(self, value: Value) -> list[Value]:
        own, sizes = pickle.dumps(value), torch.zeros(self.size, dtype=torch.int64)
        sizes[self.rank] = len(own)
        return [pickle.loads(it) for it in self._exchange(own, self._reduce(sizes, "sum").tolist())]

    def _exchange(self, own: bytes, sizes: list[int]) -> list[bytes]:
        """Every learner's bytes, of these sizes, once their signatures have been checked."""
        self._calls += 1
        padded = (self._signature(self.rank, own) + own).ljust(SIGNATURE_BYTES + max(sizes))
        sent = torch.frombuffer(bytearray(padded), dtype=torch.uint8)
        received, found = [torch.empty_like(sent) for _ in sizes], []
        with _losing_peers():
            distributed.all_gather(received, sent)
        for rank, (message, size) in enumerate(zip((it.numpy().tobytes() for it in received), sizes, strict=True)):
            found.append(message[SIGNATURE_BYTES : SIGNATURE_BYTES + size])
            if not hmac.compare_digest(message[:SIGNATURE_BYTES], self._signature(rank, found[-1])):
                raise PeerLostError(f"what came in the place of learner {rank} is not one of this run's")
        return found

    def _signature(self, rank: int, data: bytes) -> bytes:
        return hmac.digest(self._secret, f"{self._calls} {rank} ".encode() + data, "sha256")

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
    """Where the learners meet. With port 0 it is made here, on a free port of that address alone."""
    patience, listening = timedelta(seconds=seconds), None
    if port == 0:  # left to itself, torch listens on every interface
        server = socket.create_server((host, 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
        port, listening = server.getsockname()[1], server.detach()
    with _losing_peers():
        makes = listening is not None
        return distributed.TCPStore(
            host, port, None, makes, patience, wait_for_workers=False, master_listen_fd=listening
        )


@contextmanager
def _losing_peers() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:  # gloo raises nothing narrower
        raise PeerLostError(" ".join(str(error).split())) from None
