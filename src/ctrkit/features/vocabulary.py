"""Category values to dense integer codes, by exact lookup or by hashing."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.jit import inline, kernel, signed, unsigned
from ctrkit._runtime.simd import prefetch
from ctrkit.features.cells import MISSING

UNKNOWN_CODE, MISSING_CODE, FIRST_CODE = 0, 1, 2
# Of a digest's high half. With a seed near the low half's 0, the two would often collide together.
HIGH_SEED = 0x5BD1E995

# A missing value's spelling fits in one integer, which is quicker to compare than text.
_MISSING_WORDS = tuple(int.from_bytes(word.encode(), "big") for word in MISSING)
_LONGEST_MISSING = max(map(len, MISSING))
_DOT, _ZERO, _NINE, _MINUS, _SPACE, _UPPER_A, _UPPER_Z = b".09- AZ"
_LOW_BITS = 0xFFFFFFFF


class Vocabulary:
    """Distinct values in order of first sight, with an open-addressing index over their bytes.

    A hidden value has no text, only a digest by which it is still found. It gets its text back
    when it is learned again.
    """

    def __init__(self, values: pa.Array | None = None) -> None:
        self._size = 0
        self._bytes = np.empty(0, np.uint8)
        self._offsets = np.zeros(1, np.int64)  # a hidden value is empty
        self._slots = np.zeros(2, np.uint64)  # hash in the high half, position + 1 in the low
        self._digests = np.empty(0, np.int64)  # by position, as far as the last hidden value
        self._recalled: Vocabulary | None = None  # the hidden values that were learned again
        self.derived: dict[str, Any] = {}  # what others compute from its values, until they change
        if values is not None:
            self.encode(values, grow=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib hands its workers read-only arrays, which the kernel does not take."""
        return Vocabulary.from_state, (self.state(),)

    def __len__(self) -> int:
        """The number of codes, the two reserved ones included."""
        return FIRST_CODE + self._size

    def values(self) -> pa.Array:
        """Returns the text of each code from `FIRST_CODE` on, which for a hidden value is empty."""
        values = _strings(self._offsets[: self._size + 1], self._bytes)
        if self._recalled is None:
            return values
        recalled, sources = self._recalled.values(), np.arange(self._size)
        sources[self._find(recalled) - FIRST_CODE] = self._size + np.arange(len(recalled))
        return pa.concat_arrays([values, recalled]).take(sources)

    def state(self) -> dict[str, Any]:
        offsets, text = text_bytes(self.values())
        return {"offsets": offsets, "text": text, "digests": self._digests[_hidden(offsets)]}

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> "Vocabulary":
        """Raises ValueError for offsets out of order or range, and for a repeated value."""
        values = _strings(state["offsets"], state["text"])
        values.validate(full=True)
        vocabulary = cls._of(values, state.get("digests", np.empty(0, np.int64)))
        codes = vocabulary._find(values)
        if ((codes != FIRST_CODE + np.arange(len(codes))) & (codes != MISSING_CODE)).any():
            raise ValueError("a vocabulary holds a value twice")
        return vocabulary

    def keeping(self, is_kept: np.ndarray) -> "Vocabulary":
        """Returns a copy with only these of its values."""
        values = self.values().filter(is_kept)
        hidden = np.flatnonzero(is_kept)[_hidden(text_bytes(values)[0])]
        return self._of(values, self._digests[hidden])

    def showing(self, is_shown: np.ndarray) -> "Vocabulary":
        """Returns a copy with the same codes, and every value hidden but these."""
        lengths = np.diff(self._offsets[: self._size + 1])
        if self._recalled is None and not lengths[~is_shown].any():
            return self
        values = self.values().take(pa.array(np.arange(self._size), mask=~is_shown)).fill_null("")
        hiding, hidden = Vocabulary(), _hidden(text_bytes(values)[0])
        hiding._store(values, self.digests(FIRST_CODE + hidden))
        hiding._slots = self._slots.copy()
        return hiding

    def encode(self, text: pa.Array, *, grow: bool) -> np.ndarray:
        data, spans = _spans(text)
        if grow:
            self.derived.clear()
            self._reserve(self._size + len(text), int(self._offsets[self._size]) + text.nbytes)
        codes = self._codes(data, spans, grow)
        if grow and len(self._digests):
            places = np.maximum(codes - FIRST_CODE, 0)
            is_hidden = self._offsets[places] == self._offsets[places + 1]
            self._recalled = self._recalled or Vocabulary()
            self._recalled.encode(text.filter(is_hidden), grow=True)
        return codes

    def absorb(self, state: dict[str, Any]) -> np.ndarray:
        """Learn another vocabulary's values, and return the code here of each of its codes."""
        found = self.encode(_strings(state["offsets"], state["text"]), grow=True)
        return np.concatenate([np.arange(FIRST_CODE, dtype=np.int32), found])

    def checksum(self) -> int:
        return zlib.crc32(self.state()["text"])

    def hashes(self, codes: np.ndarray) -> np.ndarray:
        """Returns for each code 32 bits that depend on its value alone."""
        return self._hashes(codes, 0)

    def digests(self, codes: np.ndarray) -> np.ndarray:
        """Returns 64 bits for each code: its value's MurmurHash3 with `HIGH_SEED`, then with 0.

        The reserved codes count as empty text.
        """
        return self._hashes(codes, HIGH_SEED).astype(np.int64) << 32 | self.hashes(codes)

    @classmethod
    def _of(cls, values: pa.Array, digests: np.ndarray) -> "Vocabulary":
        vocabulary, numbers = cls(), np.arange(1, len(values) + 1, dtype=np.uint64)
        vocabulary._store(values, digests)
        hashes = vocabulary.hashes(FIRST_CODE + np.arange(len(values))).astype(np.uint64)
        vocabulary._slots = _indexed(hashes << np.uint64(32) | numbers, len(values))
        return vocabulary

    def _store(self, values: pa.Array, digests: np.ndarray) -> None:
        """`digests` are those of the empty values."""
        self._size, (self._offsets, self._bytes) = len(values), map(np.array, text_bytes(values))
        if len(hidden := _hidden(self._offsets)) != len(digests):
            raise ValueError("a vocabulary needs one digest for each value without text")
        self._digests = np.zeros(hidden.max(initial=-1) + 1, np.int64)
        self._digests[hidden] = digests

    def _hashes(self, codes: np.ndarray, seed: int) -> np.ndarray:
        hashes = np.empty(len(codes), np.uint32)
        stored = self._offsets, self._bytes, self._digests
        _hash_stored(codes.astype(np.int32, copy=False), *stored, seed, hashes)
        return hashes

    def _find(self, values: pa.Array) -> np.ndarray:
        """Returns the codes of values that are spelled exactly as they are stored."""
        offsets, data = text_bytes(values)
        spans = np.empty((len(values), 3), np.int64)
        spans[:, 0], spans[:, 1] = offsets[:-1], offsets[1:]
        _hash_spans(data, spans)
        return self._codes(data, spans, False)

    def _codes(self, data: np.ndarray, spans: np.ndarray, grow: bool) -> np.ndarray:
        codes = np.empty(len(spans), np.int32)
        index = self._slots, self._offsets, self._bytes, self._digests
        size = _look_up(data, spans, *index, self._size, grow, codes)
        if grow:
            self._size = size
        return codes

    def _reserve(self, values: int, size_in_bytes: int) -> None:
        self._offsets = with_room(self._offsets, values + 1)
        self._bytes = with_room(self._bytes, size_in_bytes)
        if 3 * values > 2 * len(self._slots):
            self._slots = _indexed(self._slots, values)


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


Coder = Vocabulary | Hashing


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


def text_bytes(values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `_strings`."""
    _, offsets, text = values.buffers()
    offsets = np.frombuffer(offsets, np.int64, values.offset + len(values) + 1)[values.offset :]
    return offsets, readable(text)[: offsets[-1]]


def _hidden(offsets: np.ndarray) -> np.ndarray:
    return np.flatnonzero(offsets[:-1] == offsets[1:])


def _indexed(entries: np.ndarray, values: int) -> np.ndarray:
    """Slots that hold these entries, and have room for so many values."""
    slots = np.zeros(1 << (3 * values // 2).bit_length(), np.uint64)
    _reindex(entries, slots)
    return slots


def _spans(text: pa.Array) -> tuple[np.ndarray, np.ndarray]:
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
        spans[cell, 0], spans[cell, 1], spans[cell, 2] = start, end, _murmur3(data, start, end, 0)


@kernel
def _hash_spans(data: Any, spans: Any) -> None:
    for span in spans:
        span[2] = _murmur3(data, span[0], span[1], 0)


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
    word = word * 0xCC9E2D51 & _LOW_BITS
    return (word << 15 | word >> 17) * 0x1B873593 & _LOW_BITS


@inline
def _murmur3(data: Any, start: int, end: int, seed: int) -> int:
    state, at = seed, start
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
    data: Any,
    spans: Any,
    slots: Any,
    offsets: Any,
    stored: Any,
    digests: Any,
    size: int,
    grow: bool,
    codes: Any,
) -> int:
    mask = len(slots) - 1
    for cell in range(len(spans)):
        prefetch(slots, spans[min(cell + 8, len(spans) - 1), 2] & mask)
        start, length, hashed = spans[cell, 0], spans[cell, 1] - spans[cell, 0], spans[cell, 2]
        code, slot = UNKNOWN_CODE if length else MISSING_CODE, hashed & mask
        by_digest = UNKNOWN_CODE  # counts only if no text matches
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
                elif offsets[unsigned(position + 1)] == first:
                    high = digests[unsigned(position)] >> 32 & _LOW_BITS
                    if high == _murmur3(data, start, start + length, HIGH_SEED):
                        by_digest = FIRST_CODE + position
            slot = slot + 1 & mask
        code = by_digest if code == UNKNOWN_CODE else code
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
def _hash_stored(
    codes: Any, offsets: Any, stored: Any, digests: Any, seed: int, hashes: Any
) -> None:
    for at, code in enumerate(codes):
        position, start, end = code - FIRST_CODE, 0, 0
        if position >= 0:
            start, end = offsets[position], offsets[position + 1]
        if position >= 0 and start == end:
            hashes[at] = digests[position] >> (32 if seed else 0) & _LOW_BITS
        else:
            hashes[at] = _murmur3(stored, start, end, seed)


@kernel
def _reindex(old: Any, new: Any) -> None:
    mask = len(new) - 1
    for entry in old:
        if entry:
            slot = signed(entry >> unsigned(32)) & mask
            while new[slot]:
                slot = slot + 1 & mask
            new[slot] = entry
