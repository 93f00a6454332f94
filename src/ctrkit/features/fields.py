"""The fitted encodings. Each turns one parsed column into one bag of table rows per example."""

from dataclasses import dataclass
from typing import Any, ClassVar, Protocol

import numpy as np
import pyarrow as pa

from ctrkit.features.bags import Bags
from ctrkit.features.rows import Key, Values, list_parts
from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE
from ctrkit.jit import kernel, scramble, signed, unsigned

# Even where every value is common, the unknown row gets this share of the examples.
_LEAST_UNKNOWN_SHARE = 0.001
_MOST_DEVIATIONS = 6.0


@dataclass(frozen=True)
class Noise:
    """In training, a value seen n times passes for unknown with odds of `prior` to n."""

    seed: int
    prior: float


class Field(Protocol):
    is_number: ClassVar[bool]

    @property
    def key(self) -> Key: ...

    @property
    def size(self) -> int:
        """How many table rows the field owns."""
        ...

    def entries(self, values: Values) -> int: ...

    def encode(self, values: Values, out: Bags, noise: Noise | None) -> None:
        """Fill `out`, counting its offsets and the field's table rows from 0."""
        ...


@dataclass(frozen=True)
class Category:
    """One row for each value that is common enough. Row 0 stands for all the others."""

    is_number: ClassVar[bool] = False
    key: Key
    row_of_code: np.ndarray
    counts: np.ndarray
    size: int

    @classmethod
    def fit(cls, key: Key, counts: np.ndarray, min_count: int) -> "Category":
        kept = counts >= min_count
        kept[UNKNOWN_CODE], kept[MISSING_CODE] = False, counts[MISSING_CODE] > 0
        return cls(key, (np.cumsum(kept) * kept).astype(np.int32), counts, int(kept.sum()) + 1)

    def entries(self, values: Values) -> int:
        return len(values)

    def encode(self, values: Values, out: Bags, noise: Noise | None) -> None:
        out.offsets[:] = np.arange(len(values) + 1, dtype=np.int32)
        out.weights[:] = 1
        self._find_rows(values, out.rows, noise)

    def _find_rows(self, codes: np.ndarray, rows: np.ndarray, noise: Noise | None) -> None:
        np.take(self.row_of_code, codes, out=rows, mode="clip")
        if noise:
            _forget(codes, self.counts, noise.prior, noise.seed, rows)


class CategoryList(Category):
    """The mean of the items' rows; nothing for an empty list."""

    def entries(self, values: pa.ListArray) -> int:
        return len(values.flatten())

    def encode(self, values: pa.ListArray, out: Bags, noise: Noise | None) -> None:
        lengths, items = list_parts(values)
        out.offsets[0], out.offsets[1:] = 0, np.cumsum(lengths)
        out.weights[:] = np.repeat(1 / np.maximum(lengths, 1), lengths)
        self._find_rows(items, out.rows, noise)


@dataclass(frozen=True)
class Number:
    """Row 0 weighted by the value, squashed and standardised; row 1 for a missing value.

    If training saw no missing value, row 1 would be untrained, so one counts as the mean.
    """

    is_number: ClassVar[bool] = True
    size: ClassVar[int] = 2
    key: Key
    center: float
    spread: float
    mean: float
    deviation: float
    has_missing: bool

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool) -> "Number":
        center = float(np.median(sample.astype(np.float64))) if len(sample) else 0.0
        distances = np.abs(sample[sample != center].astype(np.float64) - center)
        if not len(distances):
            return cls(key, center, 1.0, 0.0, 1.0, has_missing)
        spread = max(float(np.median(distances)), 1e-30)
        squashed = _squash(sample, center, spread).astype(np.float64)
        return cls(key, center, spread, squashed.mean(), squashed.std() or 1.0, has_missing)

    def entries(self, values: Values) -> int:
        return len(values)

    def encode(self, values: Values, out: Bags, noise: Noise | None) -> None:
        out.offsets[:] = np.arange(len(values) + 1, dtype=np.int32)
        squashed = _squash(values, self.center, self.spread)
        _standardise(squashed, self.mean, self.deviation, self.has_missing, out.rows, out.weights)


def _squash(values: np.ndarray, center: float, spread: float) -> np.ndarray:
    """Linear near the median and logarithmic in the tails, whatever the unit."""
    with np.errstate(over="ignore"):
        distance = (values - np.float32(center)) / np.float32(spread)
    return np.copysign(np.log(1 + np.minimum(np.abs(distance), np.float32(1e30))), distance)


@kernel
def _standardise(
    values: Any, mean: float, deviation: float, has_missing: bool, rows: Any, weights: Any
) -> None:
    for at in range(len(values)):
        absent = np.isnan(values[at])
        score = min(max((values[at] - mean) / deviation, -_MOST_DEVIATIONS), _MOST_DEVIATIONS)
        rows[at] = absent and has_missing
        weights[at] = 1.0 * has_missing if absent else score


@kernel
def _forget(codes: Any, counts: Any, prior: float, seed: int, rows: Any) -> None:
    for at in range(len(codes)):
        draw = signed(scramble(seed + at) >> unsigned(32)) / 2**32
        if draw * (prior + counts[unsigned(codes[at])]) < prior or draw < _LEAST_UNKNOWN_SHARE:
            rows[at] = 0
