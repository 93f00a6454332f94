"""An embedding for each common value. Categories, lists, calendars and crosses all build on it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctrkit._runtime.checks import check_array, check_integer, require
from ctrkit._runtime.jit import fill_uniform, kernel, signed, unsigned
from ctrkit.features.fields.base import Field, Fitting, Loading, Out, Training, even_offsets
from ctrkit.features.rows import Key, Rows
from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder

# Even where every value is common, the unknown embedding gets this share of the examples.
_LEAST_UNKNOWN_SHARE = 0.001
_FEW_VALUES = 10_000  # among fewer, chance might give it none, so it gets one for certain


@dataclass(frozen=True)
class Category(Field):
    """One embedding for each value that is common enough. The first stands for all the others."""

    TAG = "Category"
    key: Key
    row_of_code: np.ndarray
    counts: np.ndarray
    size: int

    @classmethod
    def fit(cls, key: Key, counts: np.ndarray, codes: int, min_count: int, **rest: Any) -> Self:
        counts = resized(counts, codes)
        kept = common(counts, min_count)
        return cls(key, numbered(kept), counts, int(kept.sum()) + 1, **rest)

    @property
    def has_vocabulary(self) -> bool:
        return not self.key[1]

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, 1)
        find_rows(self.codes(rows), self.row_of_code, self.counts, training, out)

    def codes(self, rows: Rows) -> np.ndarray:
        return rows[self.key]

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        places = {field.key: place for place, field in fields.items()}
        onnx.add_single(onnx.codes.scalars, [places[key] for key in onnx.codes.keys])

    @classmethod
    def grow(cls, fields: list[Self], data: Fitting) -> list[Self]:
        return [field.grown(data) for field in fields]

    def grown(self, data: Fitting) -> Self:
        return self.with_counts_added(data.counts[self.key])

    def with_counts_added(self, counts: np.ndarray) -> Self:
        total = self.counts.astype(np.int64) + resized(counts, len(self.counts))
        return replace(self, counts=total.clip(max=2**32 - 1).astype(np.uint32))

    def admitted(self, min_count: int) -> np.ndarray:
        """Returns for each code whether it has an embedding, or is now common enough for one."""
        return np.asarray((self.row_of_code > 0) | common(self.counts, min_count))

    def limited_to(self, data: Fitting, held_out: list[Rows]) -> Self:
        counts = resized(self.counts_in(data), len(self.counts))
        is_common = common(counts, data.min_count)
        return replace(self, row_of_code=self.row_of_code * is_common, counts=counts)

    def counts_in(self, data: Fitting) -> np.ndarray:
        return data.counts[self.key]

    def widened(self, codes: int) -> Self:
        """Returns it with so many codes, of which the new ones are unknown."""
        extra = 0, codes - len(self.counts)
        return self.by_code(lambda array: np.pad(array, extra, constant_values=array[UNKNOWN_CODE]))

    def keeping(self, is_kept: np.ndarray) -> Self:
        """Returns it with only these of its codes."""
        return self.by_code(lambda array: array[is_kept])

    def by_code(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Returns it with the change made to each array that codes index."""
        return replace(self, row_of_code=change(self.row_of_code), counts=change(self.counts))

    def state(self) -> dict[str, Any]:
        return {"row_of_code": self.row_of_code, "counts": self.counts, "size": self.size}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading, **rest: Any) -> Self:
        shape, size, what = (loading.codes[loading.key],), saved["size"], loading.what
        check_integer(size, what, 1, 2**31)
        counts = check_array(saved["counts"], what, np.uint32, shape)
        row_of_code = check_array(saved["row_of_code"], what, np.int32, shape, 0, size - 1)
        require(row_of_code[UNKNOWN_CODE] == 0, what)
        return cls(loading.key, row_of_code, counts, size, **rest)


def common(counts: np.ndarray, min_count: int) -> np.ndarray:
    kept = counts >= min_count
    kept[UNKNOWN_CODE], kept[MISSING_CODE] = False, counts[MISSING_CODE] > 0
    return kept


def numbered(kept: np.ndarray) -> np.ndarray:
    """Returns an embedding for each kept code, counted from 1, and the unknown one for the rest."""
    return kept.cumsum(dtype=np.int32) * kept


def resized(counts: np.ndarray, size: int) -> np.ndarray:
    return counts[:size] if len(counts) >= size else np.pad(counts, (0, size - len(counts)))


@kernel
def find_rows(codes: Any, row_of_code: Any, counts: Any, training: Any, out: Any) -> None:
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
