"""Category values to dense integer codes, by exact lookup or by hashing."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.features.cells import MISSING
from ctrkit.jit import inline, kernel, signed, unsigned
from ctrkit.simd import prefetch

UNKNOWN_CODE, MISSING_CODE, FIRST_CODE = 0, 1, 2

# A missing value's spelling fits in one integer, which is quicker to compare than text.
_MISSING_WORDS = tuple(int.from_bytes(word.encode(), "big") for word in MISSING)
_LONGEST_MISSING = max(map(len, MISSING))
_DOT, _ZERO, _NINE, _MINUS, _SPACE, _UPPER_A, _UPPER_Z = b".09- AZ"
_LOW_BITS = 0xFFFFFFFF


class Vocabulary:
    """Distinct values in order of first sight, with an open-addressing index over their bytes."""

    def __init__(self, values: pa.Array | None = None) -> None:
        self._size = 0
        self._bytes = np.empty(0, np.uint8)
        self._offsets = np.zeros(1, np.int64)
        self._slots = np.zeros(2, np.uint64)  # hash in the high half, position + 1 in the low
        if values is not None:
            self.encode(values, grow=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib hands its workers read-only arrays, which the kernel does not take."""
        return Vocabulary.from_state, (self.state(),)

    def __len__(self) -> int:
        """The number of codes, the two reserved ones included."""
        return FIRST_CODE + self._size

    def values(self) -> pa.Array:
        return _strings(**self.state())

    def state(self) -> dict[str, Any]:
        offsets = self._offsets[: self._size + 1]
        return {"offsets": offsets, "text": self._bytes[: offsets[-1]]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Vocabulary":
        values = _strings(**state)
        values.validate(full=True)
        return cls(values)

    def encode(self, text: pa.Array, *, grow: bool) -> np.ndarray:
        data, spans = _spans(text)
        if grow:
            self._reserve(self._size + len(text), int(self._offsets[self._size]) + text.nbytes)
        codes = np.empty(len(text), np.int32)
        index = self._slots, self._offsets, self._bytes
        size = _look_up(data, spans, *index, self._size, grow, codes)
        if grow:
            self._size = size
        return codes

    def absorb(self, state: dict[str, Any]) -> np.ndarray:
        """Learn another vocabulary's values, and return the code here of each of its codes."""
        found = self.encode(_strings(**state), grow=True)
        return np.concatenate([np.arange(FIRST_CODE, dtype=np.int32), found])

    def checksum(self) -> int:
        return zlib.crc32(self.state()["text"])

    def hashes(self, codes: np.ndarray) -> np.ndarray:
        """For each code, 32 bits that depend on its value alone."""
        hashes = np.zeros(len(codes), np.uint32)
        _hash_stored(codes, self._offsets, self._bytes, hashes)
        return hashes

    def _reserve(self, values: int, size_in_bytes: int) -> None:
        self._offsets = with_room(self._offsets, values + 1)
        self._bytes = with_room(self._bytes, size_in_bytes)
        if 3 * values > 2 * len(self._slots):
            slots = np.zeros(1 << (3 * values // 2).bit_length(), np.uint64)
            _reindex(self._slots, slots)
            self._slots = slots


class Hashing:
    """A fixed number of buckets, chosen by MurmurHash3 (x86, 32 bits, seed 0)."""

    def __init__(self, buckets: int) -> None:
        self.buckets = buckets

    def __len__(self) -> int:
        return FIRST_CODE + self.buckets

    def state(self) -> dict[str, Any]:
        return {"buckets": self.buckets}

    def encode(self, text: pa.Array, *, grow: bool) -> np.ndarray:
        start, end, hashes = _spans(text)[1].T
        codes = np.where(start == end, MISSING_CODE, FIRST_CODE + hashes % self.buckets)
        return codes.astype(np.int32)

    def checksum(self) -> int:
        return self.buckets

    def hashes(self, codes: np.ndarray) -> np.ndarray:
        return codes


def with_room(array: np.ndarray, size: int) -> np.ndarray:
    """`array`, or a zero-padded copy that holds `size` items and leaves room to grow."""
    if size <= len(array):
        return array
    larger = np.zeros((size * 3 // 2, *array.shape[1:]), array.dtype)
    larger[: len(array)] = array
    return larger


def _strings(offsets: np.ndarray, text: np.ndarray) -> pa.Array:
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def _spans(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The array's bytes, and each value's start, end and hash. A missing value is empty."""
    validity, offsets, data = text.buffers()
    offset_type = np.int64 if pa.types.is_large_string(text.type) else np.int32
    bounds = np.frombuffer(offsets, offset_type, text.offset + len(text) + 1)[text.offset :]
    data, validity = (_readable(buffer) for buffer in (data, validity))
    spans = np.empty((len(text), 3), np.int64)
    _find_spans(data, bounds.astype(np.int64), validity, text.offset, spans)
    return data, spans


def _readable(buffer: pa.Buffer | None) -> np.ndarray:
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
        if end - start <= _LONGEST_MISSING and _spells_missing(data, start, end):
            end = start
        elif data[unsigned(end - 1)] == _ZERO:
            end = _end_of_integer(data, start, end)
        spans[cell, 0], spans[cell, 1], spans[cell, 2] = start, end, _murmur3(data, start, end)


@inline
def _spells_missing(data: Any, start: int, end: int) -> bool:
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
    word = word * 0xCC9E2D51 & _LOW_BITS
    return (word << 15 | word >> 17) * 0x1B873593 & _LOW_BITS


@inline
def _murmur3(data: Any, start: int, end: int) -> int:
    state, at = 0, start
    while at + 4 <= end:
        word = 0
        for byte in range(4):
            word |= signed(data[unsigned(at + byte)]) << 8 * byte
        state ^= _mix_word(word)
        state = ((state << 13 | state >> 19) * 5 + 0xE6546B64) & _LOW_BITS
        at += 4
    word = 0
    for byte in range(end - at):
        word |= signed(data[unsigned(at + byte)]) << 8 * byte
    state ^= _mix_word(word) ^ (end - start)
    state = (state ^ state >> 16) * 0x85EBCA6B & _LOW_BITS
    state = (state ^ state >> 13) * 0xC2B2AE35 & _LOW_BITS
    return state ^ state >> 16


@kernel
def _look_up(
    data: Any, spans: Any, slots: Any, offsets: Any, stored: Any, size: int, grow: bool, codes: Any
) -> int:
    mask = len(slots) - 1
    for cell in range(len(spans)):
        prefetch(slots, spans[min(cell + 8, len(spans) - 1), 2] & mask)
        start, length, hashed = spans[cell, 0], spans[cell, 1] - spans[cell, 0], spans[cell, 2]
        code, slot = UNKNOWN_CODE if length else MISSING_CODE, hashed & mask
        while code == UNKNOWN_CODE and slots[unsigned(slot)]:
            entry = signed(slots[unsigned(slot)])
            position = (entry & _LOW_BITS) - 1
            if entry >> 32 & _LOW_BITS == hashed:
                first = offsets[unsigned(position)]
                same, at = offsets[unsigned(position + 1)] - first == length, 0
                while same and at < length:
                    same = stored[unsigned(first + at)] == data[unsigned(start + at)]
                    at += 1
                if same:
                    code = FIRST_CODE + position
            slot = slot + 1 & mask
        if code == UNKNOWN_CODE and grow:
            first = offsets[size]
            for at in range(length):
                stored[unsigned(first + at)] = data[unsigned(start + at)]
            code = FIRST_CODE + size
            size += 1
            offsets[size], slots[slot] = first + length, hashed << 32 | size
        codes[cell] = code
    return size


@kernel
def _hash_stored(codes: Any, offsets: Any, stored: Any, hashes: Any) -> None:
    for at, code in enumerate(codes):
        if code >= FIRST_CODE:
            hashes[at] = _murmur3(
                stored, offsets[code - FIRST_CODE], offsets[code - FIRST_CODE + 1]
            )


@kernel
def _reindex(old: Any, new: Any) -> None:
    mask = len(new) - 1
    for entry in old:
        if entry:
            slot = signed(entry >> unsigned(32)) & mask
            while new[slot]:
                slot = slot + 1 & mask
            new[slot] = entry
