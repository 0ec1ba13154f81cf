"""Settings of the process that hosts a role."""

import ctypes
import platform


def reuse_freed_memory() -> None:
    """By default glibc gives each large array's pages back to the kernel, only to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3
        ctypes.CDLL(None).mallopt(trim_threshold, 256 << 20)
        ctypes.CDLL(None).mallopt(mmap_threshold, 32 << 20)
