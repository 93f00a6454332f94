"""The fitted encodings. Each turns one parsed column into one bag of table rows per example."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from ctrkit.features.rows import Key, Values, list_parts
from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE
from ctrkit.jit import kernel, scramble, signed, unsigned

# Even where every value is common, the unknown row gets this share of the examples.
_LEAST_UNKNOWN_SHARE = 0.001
_MOST_DEVIATIONS = 6.0
_BUCKETS = 10


class Out(NamedTuple):
    """One field's share of the `Bags` being filled."""

    offsets: np.ndarray
    rows: np.ndarray
    weights: np.ndarray
    first_entry: int
    first_row: int


class Noise(NamedTuple):
    """In training, a value seen n times passes for unknown with odds of `prior` to n."""

    seed: int = 0
    prior: float = 0.0


class Field(Protocol):
    is_number: ClassVar[bool]

    @property
    def key(self) -> Key: ...

    @property
    def size(self) -> int:
        """How many table rows the field owns."""
        ...

    def entries(self, values: Values) -> int: ...

    def buckets(self, values: Values) -> np.ndarray:
        """A small integer for each value, by which to cross the field with others."""
        ...

    def encode(self, values: Values, out: Out, noise: Noise) -> None: ...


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

    def encode(self, values: Values, out: Out, noise: Noise) -> None:
        _fixed_offsets(out, 1)
        _find_rows(values, self.row_of_code, self.counts, noise, out)

    def buckets(self, values: Values) -> np.ndarray:
        return self.row_of_code.take(values, mode="clip")


class CategoryList(Category):
    """The mean of the items' rows; nothing for an empty list."""

    def entries(self, values: pa.ListArray) -> int:
        return len(values.flatten())

    def encode(self, values: pa.ListArray, out: Out, noise: Noise) -> None:
        lengths, items = list_parts(values)
        out.offsets[0], out.offsets[1:] = out.first_entry, out.first_entry + np.cumsum(lengths)
        _find_rows(items, self.row_of_code, self.counts, noise, out)
        out.weights[:] = np.repeat(1 / np.maximum(lengths, 1), lengths)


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
    edges: np.ndarray  # of its buckets, which hold about equal shares of the values

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool) -> "Number":
        center = float(np.median(sample.astype(np.float64))) if len(sample) else 0.0
        distances = np.abs(sample[sample != center].astype(np.float64) - center)
        if not len(distances):
            return cls(key, center, 1.0, 0.0, 1.0, has_missing, sample[:1])
        edges = np.unique(np.quantile(sample, np.linspace(0, 1, _BUCKETS + 1), method="lower"))
        spread = max(float(np.median(distances)), 1e-30)
        squashed = _squash(sample, center, spread).astype(np.float64)
        return cls(key, center, spread, squashed.mean(), squashed.std() or 1.0, has_missing, edges)

    def entries(self, values: Values) -> int:
        return len(values)

    def encode(self, values: Values, out: Out, noise: Noise) -> None:
        _fixed_offsets(out, 1)
        squashed = _squash(values, self.center, self.spread)
        _standardise(squashed, self.mean, self.deviation, self.has_missing, out)

    def buckets(self, values: Values) -> np.ndarray:
        return np.where(np.isnan(values), -1, self.edges[:-1].searchsorted(values))


def _squash(values: np.ndarray, center: float, spread: float) -> np.ndarray:
    """Linear near the median and logarithmic in the tails, whatever the unit."""
    with np.errstate(over="ignore"):
        distance = (values - np.float32(center)) / np.float32(spread)
    return np.copysign(np.log(1 + np.minimum(np.abs(distance), np.float32(1e30))), distance)


@kernel
def _fixed_offsets(out: Any, entries_per_example: int) -> None:
    for example in range(len(out.offsets)):
        out.offsets[example] = out.first_entry + example * entries_per_example


@kernel
def _standardise(values: Any, mean: float, deviation: float, has_missing: bool, out: Any) -> None:
    for at in range(len(values)):
        absent = np.isnan(values[at])
        score = min(max((values[at] - mean) / deviation, -_MOST_DEVIATIONS), _MOST_DEVIATIONS)
        out.rows[at] = out.first_row + (absent and has_missing)
        out.weights[at] = 1.0 * has_missing if absent else score


@kernel
def _find_rows(codes: Any, row_of_code: Any, counts: Any, noise: Any, out: Any) -> None:
    least = _LEAST_UNKNOWN_SHARE if noise.prior else 0.0
    for at in range(len(codes)):
        code = unsigned(codes[at])
        draw = signed(scramble(noise.seed + at) >> unsigned(32)) / 2**32
        known = (draw * (noise.prior + counts[code]) >= noise.prior) & (draw >= least)
        out.rows[at], out.weights[at] = out.first_row + known * row_of_code[code], 1
