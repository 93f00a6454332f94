"""Combinations of columns as categories of their own."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE, with_room
from ctrkit.jit import kernel, scramble, signed, unsigned
from ctrkit.simd import prefetch

_MULTIPLIER = np.int64(0x5851F42D4C957F2D)


def combine(buckets: Sequence[np.ndarray]) -> np.ndarray:
    """One 64-bit key for each row's combination. The arithmetic wraps around."""
    keys = buckets[0].astype(np.int64)
    for bucket in buckets[1:]:
        keys *= _MULTIPLIER
        keys += bucket
    return keys


class KeyIndex:
    """What `Vocabulary` is for text, for 64-bit keys."""

    def __init__(self, keys: np.ndarray | None = None) -> None:
        self._size = 0
        self._keys = np.empty(0, np.int64)
        self._slots = np.zeros(2, np.int32)  # a key's position + 1
        if keys is not None:
            self.encode(keys, grow=True)

    def __len__(self) -> int:
        return FIRST_CODE + self._size

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self._size]

    def encode(self, keys: np.ndarray, *, grow: bool) -> np.ndarray:
        if grow and 2 * (needed := self._size + len(keys)) > len(self._slots):
            self._slots = np.zeros(1 << (2 * needed).bit_length(), np.int32)
            self._keys = with_room(self._keys, len(self._slots) // 2)
            _look_up(self.keys, self._slots, self._keys, 0, True, np.empty(self._size, np.int32))
        codes = np.empty(len(keys), np.int32)
        size = _look_up(keys, self._slots, self._keys, self._size, grow, codes)
        if grow:
            self._size = size
        return codes


@kernel
def _look_up(keys: Any, slots: Any, stored: Any, size: int, grow: bool, codes: Any) -> int:
    mask = len(slots) - 1
    for at in range(len(keys)):
        prefetch(slots, signed(scramble(keys[min(at + 8, len(keys) - 1)])) & mask)
        slot = signed(scramble(keys[at])) & mask
        while slots[unsigned(slot)] and stored[unsigned(slots[unsigned(slot)] - 1)] != keys[at]:
            slot = slot + 1 & mask
        if grow and not slots[slot]:
            stored[size] = keys[at]
            size += 1
            slots[slot] = size
        codes[at] = FIRST_CODE - 1 + slots[slot] if slots[slot] else UNKNOWN_CODE
    return size
