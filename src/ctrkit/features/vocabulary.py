"""Category values to dense integer codes, by exact lookup or by hashing."""

import zlib
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.jit import kernel, signed, unsigned
from ctrkit._runtime.simd import prefetch
from ctrkit.features.spans import LOW_BITS, hash_spans, murmur3, spans_of, strings_of, text_bytes

UNKNOWN_CODE, MISSING_CODE, FIRST_CODE = 0, 1, 2
# Of a digest's high half. With a seed near the low half's 0, the two would often collide together.
HIGH_SEED = 0x5BD1E995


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
        values = strings_of(self._offsets[: self._size + 1], self._bytes)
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
        values = strings_of(state["offsets"], state["text"])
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
        data, spans = spans_of(text)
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
        found = self.encode(strings_of(state["offsets"], state["text"]), grow=True)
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
        hash_spans(data, spans)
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
        start, end, hashes = spans_of(text)[1].T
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


def _hidden(offsets: np.ndarray) -> np.ndarray:
    return np.flatnonzero(offsets[:-1] == offsets[1:])


def _indexed(entries: np.ndarray, values: int) -> np.ndarray:
    """Slots that hold these entries, and have room for so many values."""
    slots = np.zeros(1 << (3 * values // 2).bit_length(), np.uint64)
    _reindex(entries, slots)
    return slots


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
            position = (entry & LOW_BITS) - 1
            if entry >> 32 & LOW_BITS == hashed:
                first = offsets[unsigned(position)]
                same, at = offsets[unsigned(position + 1)] - first == length, 0
                while same and at < length:
                    same = stored[unsigned(first + at)] == data[unsigned(start + at)]
                    at += 1
                if same:
                    code = FIRST_CODE + position
                elif offsets[unsigned(position + 1)] == first:
                    high = digests[unsigned(position)] >> 32 & LOW_BITS
                    if high == murmur3(data, start, start + length, HIGH_SEED):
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
            hashes[at] = digests[position] >> (32 if seed else 0) & LOW_BITS
        else:
            hashes[at] = murmur3(stored, start, end, seed)


@kernel
def _reindex(old: Any, new: Any) -> None:
    mask = len(new) - 1
    for entry in old:
        if entry:
            slot = signed(entry >> unsigned(32)) & mask
            while new[slot]:
                slot = slot + 1 & mask
            new[slot] = entry
