"""Feature crosses: codes for the combined values of columns. One column is the simplest."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ctrkit._runtime.checks import check_array, check_rising, require
from ctrkit._runtime.jit import kernel, scramble, signed, unsigned
from ctrkit._runtime.simd import prefetch
from ctrkit.features.rows import Key, Rows, list_parts, list_sums
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE, with_room

# Past this many, new keys stay unknown. Rows come shuffled, so the common keys are in by then.
MOST_KEYS = 2_000_000
MULTIPLIER = np.int64(0x5851F42D4C957F2D)
LIST_SHIFT = 17


class Part(NamedTuple):
    key: Key
    edges: np.ndarray | None  # of a number's bins; without them its exact value counts

    def buckets(self, rows: Rows) -> np.ndarray:
        """Returns an integer for each row's value."""
        values = rows[self.key]
        if not isinstance(values, np.ndarray):  # a list counts as the set of its items
            lengths, items = list_parts(values)
            return list_sums(lengths, (items * MULTIPLIER >> LIST_SHIFT) * MULTIPLIER)
        if values.dtype == np.int32:
            return values
        if self.edges is None:
            return np.where(np.isnan(values), -1, (values + np.float32(0)).view(np.int32))
        return np.where(np.isnan(values), -1, count_below(self.edges[:-1], values))


def combine(buckets: Sequence[np.ndarray]) -> np.ndarray:
    """Returns one 64-bit key for each row's cross. The arithmetic wraps around."""
    keys = buckets[0].astype(np.int64)
    for bucket in buckets[1:]:
        keys *= MULTIPLIER
        keys += bucket
    return keys


class KeyIndex:
    """Gives 64-bit keys dense codes, as `Vocabulary` does for text."""

    def __init__(self, keys: np.ndarray | None = None) -> None:
        self._size = 0
        self._keys = np.empty(0, np.int64)
        self._slots = np.zeros(2, np.int32)  # a key's position + 1
        if keys is not None:
            self.encode(keys, grow=True)

    def __reduce__(self) -> tuple[Any, ...]:
        """joblib hands its workers read-only arrays, which the kernel does not take."""
        return KeyIndex, (self.keys,)

    def __len__(self) -> int:
        return FIRST_CODE + self._size

    @property
    def keys(self) -> np.ndarray:
        return self._keys[: self._size]

    def encode(self, keys: np.ndarray, *, grow: bool) -> np.ndarray:
        if grow and 2 * (needed := self._size + len(keys)) >= len(self._slots):
            self._slots = np.zeros(1 << (2 * needed).bit_length(), np.int32)
            self._keys = with_room(self._keys, len(self._slots) // 2)
            _look_up(self.keys, self._slots, self._keys, 0, True, np.empty(self._size, np.int32))
        codes = np.empty(len(keys), np.int32)
        size = _look_up(keys, self._slots, self._keys, self._size, grow, codes)
        if grow:
            self._size = size
        return codes


@dataclass(frozen=True)
class FeatureCross:
    parts: list[Part]
    index: KeyIndex = field(default_factory=KeyIndex)

    def codes(self, rows: Rows, *, grow: bool = False) -> np.ndarray:
        keys = combine([part.buckets(rows) for part in self.parts])
        return self.index.encode(keys, grow=grow and len(self.index) < MOST_KEYS)

    def keeping(self, places: np.ndarray) -> "FeatureCross":
        """Returns a copy with only these of its keys."""
        return FeatureCross(self.parts, KeyIndex(self.index.keys[places]))

    def state(self) -> dict[str, Any]:
        return {"parts": [[part.key, part.edges] for part in self.parts], "keys": self.index.keys}

    @classmethod
    def from_state(
        cls, saved: dict[str, Any], is_binned: Mapping[Key, bool], what: str
    ) -> "FeatureCross":
        """`is_binned` holds the keys that may be parts, and whether a cross needs their edges."""
        parts = [Part(tuple(key), edges) for key, edges in saved["parts"]]
        for key, edges in parts:
            require((edges is not None) == (is_binned[key] and len(parts) > 1), what)
            if edges is not None:
                check_rising(edges, what, np.float32)
        index = KeyIndex(check_array(saved["keys"], what, np.int64))
        if len(index.keys) != len(saved["keys"]):
            raise ValueError("a feature cross holds a key twice")
        return cls(parts, index)


@kernel
def count_below(edges: Any, values: Any) -> Any:
    """`edges.searchsorted(values)`. For a few edges, comparing with all is ten times quicker."""
    counts = np.zeros(len(values), np.int32)
    for edge in edges:
        for at in range(unsigned(len(values))):
            counts[at] += np.int32(edge < values[at])
    return counts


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
