"""Large arrays that are made and dropped many times a second."""

import math

import numpy as np
import pyarrow as pa


def recycled(shape: tuple[int, ...], kind: type) -> np.ndarray:
    """Like `np.empty`, but Arrow's allocator reuses freed pages instead of faulting new ones in."""
    size = math.prod(shape) * np.dtype(kind).itemsize
    return np.frombuffer(pa.allocate_buffer(size), kind).reshape(shape)
