"""Fields that give a value a row of its own."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ctrkit._runtime.jit import fill_uniform, kernel, signed, unsigned
from ctrkit.features.combination import Combination
from ctrkit.features.fields.base import Out, Training, even_offsets
from ctrkit.features.rows import Key, Rows, list_parts
from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE

# Even where every value is common, the unknown row gets this share of the examples.
_LEAST_UNKNOWN_SHARE = 0.001
_FEW_VALUES = 10_000  # among fewer, chance might give it none, so it gets one for certain


@dataclass(frozen=True)
class Category:
    """One row for each value that is common enough. Row 0 stands for all the others."""

    key: Key
    row_of_code: np.ndarray
    counts: np.ndarray
    size: int

    @classmethod
    def fit(cls, key: Key, counts: np.ndarray, codes: int, min_count: int, **rest: Any) -> Self:
        counts = resized(counts, codes)
        kept = common(counts, min_count)
        return cls(key, numbered(kept), counts, int(kept.sum()) + 1, **rest)

    def limited_to(self, counts: np.ndarray, min_count: int) -> Self:
        """The same rows, but values that are too rare by these counts are unknown."""
        counts = resized(counts, len(self.counts))
        return replace(
            self, row_of_code=self.row_of_code * common(counts, min_count), counts=counts
        )

    def entries(self, rows: Rows) -> int:
        return len(rows)

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, 1)
        _find_rows(self.codes(rows), self.row_of_code, self.counts, training, out)

    def codes(self, rows: Rows) -> np.ndarray:
        return rows[self.key]


class CategoryList(Category):
    """The mean of the items' rows; nothing for an empty list."""

    def entries(self, rows: Rows) -> int:
        return len(rows[self.key].flatten())

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, _ = self.find_rows(rows, out, training)
        out.weights[:] = np.repeat(1 / np.maximum(lengths, 1), lengths)

    def find_rows(self, rows: Rows, out: Out, training: Training) -> tuple[np.ndarray, np.ndarray]:
        """Fill all but the weights, and return the lists' lengths and items."""
        lengths, items = list_parts(rows[self.key])
        out.offsets[0], out.offsets[1:] = out.first_entry, out.first_entry + np.cumsum(lengths)
        _find_rows(items, self.row_of_code, self.counts, training, out)
        return lengths, items


@dataclass(frozen=True)
class History(Category):
    """A bag for each of a list's last items, the latest first. Together they weigh 1 at most."""

    length: int

    def entries(self, rows: Rows) -> int:
        return int(np.diff(rows[self.key].offsets.to_numpy()).clip(max=self.length).sum())

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, items = list_parts(rows[self.key])
        ages = np.arange(self.length, dtype=np.int32)[:, None]
        is_filled, offsets = ages < lengths, out.offsets.reshape(self.length, -1)
        offsets[:, 1:] = out.first_entry + is_filled.cumsum(dtype=np.int32).reshape(is_filled.shape)
        offsets[:, 0] = offsets[:, -1] - is_filled.sum(1) if len(rows) else out.first_entry
        codes = items[(lengths.cumsum() - 1 - ages)[is_filled]]
        _find_rows(codes, self.row_of_code, self.counts, training, out)
        out.weights[:] = 1 / self.length


@dataclass(frozen=True)
class Cross(Category):
    """A combination of columns as a category. It has no vector, only a first-order weight."""

    combination: Combination

    def codes(self, rows: Rows) -> np.ndarray:
        return self.combination.codes(rows)


def common(counts: np.ndarray, min_count: int) -> np.ndarray:
    kept = counts >= min_count
    kept[UNKNOWN_CODE], kept[MISSING_CODE] = False, counts[MISSING_CODE] > 0
    return kept


def numbered(kept: np.ndarray) -> np.ndarray:
    """A row for each kept code, from 1; the unknown row for the others."""
    return kept.cumsum(dtype=np.int32) * kept


def resized(counts: np.ndarray, size: int) -> np.ndarray:
    return counts[:size] if len(counts) >= size else np.pad(counts, (0, size - len(counts)))


@kernel
def _find_rows(codes: Any, row_of_code: Any, counts: Any, training: Any, out: Any) -> None:
    rows, draws, first_row = out.rows, out.weights, np.int32(out.first_row)
    for at in range(unsigned(len(codes))):
        rows[at] = first_row + row_of_code[unsigned(codes[at])]
    if training.active:
        prior, least = np.float32(training.unknown_prior), np.float32(_LEAST_UNKNOWN_SHARE)
        fill_uniform(draws, training.seed)
        for at in range(unsigned(len(codes))):
            count = np.float32(signed(counts[unsigned(codes[at])]))
            draws[at] = min(draws[at] * (prior + count) - prior, draws[at] - least)
        # Apart from the loop above, this one compiles to vector blends, not to branches.
        for at in range(unsigned(len(codes))):
            rows[at] = first_row if draws[at] < 0 else rows[at]
    out.weights[:] = 1
    if training.active and 0 < len(codes) < _FEW_VALUES:
        out.rows[training.seed % len(codes)] = out.first_row
