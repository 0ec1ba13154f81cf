"""Settings of the process that hosts a role."""

import ctypes
import platform

TRIM_THRESHOLD, TOP_PAD, MMAP_THRESHOLD = -1, -2, -3  # as mallopt numbers them


def reuse_freed_memory() -> None:
    """By default glibc gives each large array's pages back to the kernel, only to fault them in again.

    Any thread but the main one, and so the learner's on Ray, has heaps of 64 MiB. Only the pad keeps an empty one.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, mebibytes in {TRIM_THRESHOLD: 256, TOP_PAD: 64, MMAP_THRESHOLD: 32}.items():
            ctypes.CDLL(None).mallopt(option, mebibytes << 20)
