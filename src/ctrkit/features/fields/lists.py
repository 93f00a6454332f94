"""Fields whose cells hold several numbers: weights on items, or a vector."""

from dataclasses import dataclass

import numpy as np

from ctrkit.features.fields.base import Out, Training
from ctrkit.features.fields.categories import CategoryList, resized
from ctrkit.features.fields.numbers import MOST_DEVIATIONS
from ctrkit.features.rows import Key, Rows, list_parts, numbers_key


@dataclass(frozen=True)
class WeightedList(CategoryList):
    """The sum of the items' rows. A weight counts against the usual size of that item's."""

    scales: np.ndarray  # of each code

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, items = self.find_rows(rows, out, training)
        weights = list_parts(rows[numbers_key(self.key)])[1].view(np.float32)
        with np.errstate(over="ignore"):
            sizes = np.minimum(np.abs(weights) / self.scales.take(items), np.float32(1e30))
        # 1 at the usual size, and logarithmic far above it.
        np.copysign(np.log2(1 + sizes), weights, out=out.weights)
        # Unknown items all name one row, so a sum of many would drown the known ones.
        unknown = np.flatnonzero(out.rows == out.first_row)
        examples = lengths.cumsum().searchsorted(unknown, side="right")
        out.weights[unknown] /= np.bincount(examples)[examples]


def usual_sizes(totals: np.ndarray, counts: np.ndarray, codes: int, min_count: int) -> np.ndarray:
    """Each code's mean absolute weight; for a rare one, that of all."""
    totals, counts = resized(totals, codes), resized(counts, codes)
    overall = totals.sum() / counts.sum() if counts.any() else 1
    sizes = np.where(counts >= min_count, totals / np.maximum(counts, 1), overall)
    return np.asarray(sizes.clip(1e-30, 1e38), np.float32)


@dataclass(frozen=True)
class Vector:
    """One row for each standardised component, and a last one for a missing vector."""

    key: Key
    means: np.ndarray
    deviations: np.ndarray
    has_missing: bool

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool) -> "Vector":
        """`sample` is [rows, components]."""
        known = np.ma.masked_invalid(sample.astype(np.float64))
        deviations = known.std(0).filled(0)
        return cls(key, known.mean(0).filled(0), np.where(deviations, deviations, 1), has_missing)

    @property
    def size(self) -> int:
        return len(self.means) + 1

    def entries(self, rows: Rows) -> int:
        lists = rows[numbers_key(self.key)]
        return len(lists.flatten()) + len(rows)

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, values = list_parts(rows[numbers_key(self.key)])
        out.offsets[0], out.offsets[1:] = out.first_entry, out.first_entry + np.cumsum(lengths + 1)
        components, lasts = len(self.means), out.offsets[1:] - out.first_entry - 1
        scores = (values.view(np.float32).reshape(-1, components) - self.means) / self.deviations
        scores = np.nan_to_num(scores.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS), copy=False)
        is_component = np.ones(len(out.rows), bool)
        is_component[lasts] = False
        out.rows[is_component] = np.tile(out.first_row + np.arange(components), len(scores))
        # The sum is as long as one row, however many components there are.
        out.weights[is_component] = scores.ravel() / components**0.5
        out.rows[lasts] = out.first_row + components
        out.weights[lasts] = (lengths == 0) & self.has_missing
