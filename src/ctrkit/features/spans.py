"""Arrow strings as spans of bytes, trimmed and hashed as a category's value is."""

from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.jit import inline, kernel, signed, unsigned
from ctrkit.features.cells import MISSING

# A missing value's spelling fits in one integer, which is quicker to compare than text.
_MISSING_WORDS = tuple(int.from_bytes(word.encode(), "big") for word in MISSING)
_LONGEST_MISSING = max(map(len, MISSING))
_DOT, _ZERO, _NINE, _MINUS, _SPACE, _UPPER_A, _UPPER_Z = b".09- AZ"
LOW_BITS = 0xFFFFFFFF


def strings_of(offsets: np.ndarray, text: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def text_bytes(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `strings_of`."""
    _, offsets, text = values.buffers()
    offsets = np.frombuffer(offsets, np.int64, values.offset + len(values) + 1)[values.offset :]
    return offsets, readable(text)[: offsets[-1]]


def spans_of(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Returns the array's bytes, and each value's start, end and hash. A missing value is empty."""
    validity, offsets, data = text.buffers()
    offset_type = np.int64 if pa.types.is_large_string(text.type) else np.int32
    bounds = np.frombuffer(offsets, offset_type, text.offset + len(text) + 1)[text.offset :]
    data, validity = (readable(buffer) for buffer in (data, validity))
    spans = np.empty((len(text), 3), np.int64)
    _find_spans(data, bounds.astype(np.int64), validity, text.offset, spans)
    return data, spans


def readable(buffer: pa.Buffer | None) -> np.ndarray:
    array = np.frombuffer(buffer or b"", np.uint8)
    array.flags.writeable = False  # one array type, so one compilation
    return array


@kernel
def _find_spans(data: Any, bounds: Any, validity: Any, first_bit: int, spans: Any) -> None:
    for cell in range(len(spans)):
        start, end, bit = bounds[cell], bounds[cell + 1], first_bit + cell
        if len(validity) and not validity[bit >> 3] >> (bit & 7) & 1:
            end = start
        while start < end and data[unsigned(start)] <= _SPACE:
            start += 1
        while start < end and data[unsigned(end - 1)] <= _SPACE:
            end -= 1
        if end - start <= _LONGEST_MISSING and spells_missing(data, start, end):
            end = start
        elif data[unsigned(end - 1)] == _ZERO:
            end = _end_of_integer(data, start, end)
        spans[cell, 0], spans[cell, 1], spans[cell, 2] = start, end, murmur3(data, start, end, 0)


@kernel
def hash_spans(data: Any, spans: Any) -> None:
    for span in spans:
        span[2] = murmur3(data, span[0], span[1], 0)


@inline
def spells_missing(data: Any, start: int, end: int) -> bool:
    word = 0
    for at in range(start, end):
        letter = data[unsigned(at)]
        word = word << 8 | (letter + 32 if _UPPER_A <= letter <= _UPPER_Z else letter)
    return word in _MISSING_WORDS


@inline
def _end_of_integer(data: Any, start: int, end: int) -> int:
    """Drop the `.0` that an integer gains when it passes through a column of floats."""
    dot = end - 1
    while dot > start and data[dot] == _ZERO:
        dot -= 1
    if dot == start or data[dot] != _DOT:
        return end
    for at in range(start + (data[start] == _MINUS), dot):
        if not _ZERO <= data[at] <= _NINE:
            return end
    return dot


@inline
def _mix_word(word: Any) -> Any:
    word = word * 0xCC9E2D51 & LOW_BITS
    return (word << 15 | word >> 17) * 0x1B873593 & LOW_BITS


@inline
def murmur3(data: Any, start: int, end: int, seed: int) -> int:
    state, at = seed, start
    while at + 4 <= end:
        word = 0
        for byte in range(4):
            word |= signed(data[unsigned(at + byte)]) << 8 * byte
        state ^= _mix_word(word)
        state = ((state << 13 | state >> 19) * 5 + 0xE6546B64) & LOW_BITS
        at += 4
    word = 0
    for byte in range(end - at):
        word |= signed(data[unsigned(at + byte)]) << 8 * byte
    state ^= _mix_word(word) ^ (end - start)
    state = (state ^ state >> 16) * 0x85EBCA6B & LOW_BITS
    state = (state ^ state >> 13) * 0xC2B2AE35 & LOW_BITS
    return state ^ state >> 16
