"""Reusing freed pages, and giving them back."""

import ctypes
import math
import platform

import numpy as np
import pyarrow as pa


def recycled(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """Like `np.empty`, but Arrow's allocator reuses freed pages instead of faulting new ones in."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    return np.frombuffer(pa.allocate_buffer(size), kind).reshape(shape)


def release_unused() -> None:
    pa.default_memory_pool().release_unused()
    if platform.libc_ver()[0] == "glibc":  # it keeps the holes that outgrown arrays leave
        ctypes.CDLL(None).malloc_trim(ctypes.c_size_t(0))
