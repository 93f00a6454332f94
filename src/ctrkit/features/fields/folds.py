"""Out-of-fold totals for target encoding. A row never sees one that shares its lot.

Where rows have a time, it sees earlier periods only. Elsewhere it sees the other folds.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.crosses import KeyIndex, count_below
from ctrkit.features.rows import LABEL, LOT, Rows
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE, with_room

# With small folds, a network that knows an id's total could subtract its way to the label.
FOLDS = 4
PERIODS = 32
_COMMON_CODES = 1024  # codes are given in order of first sight, in shuffled rows


@dataclass
class Periods:
    """For each code and period of time, the totals of the periods before it."""

    starts: np.ndarray  # of the periods after the first
    index: KeyIndex = field(default_factory=KeyIndex)
    totals: np.ndarray = field(default_factory=lambda: np.zeros((2, 2)))
    weight: np.ndarray = field(default_factory=lambda: np.zeros(PERIODS))  # of all codes

    def add(self, codes: np.ndarray, size: int, rows: Rows) -> None:
        places, periods = self._places(codes, rows, grow=True)
        self.totals = added(self.totals, len(self.index), places, rows)
        self.weight += np.bincount(periods, rows.weights, PERIODS)

    def finish(self, earlier: np.ndarray) -> None:
        """`earlier` holds each code's totals from before the first period."""
        keys = self.index.keys
        order = np.argsort(keys)
        totals = self.totals[FIRST_CODE : len(self.index)]
        before = totals[order].cumsum(0) - totals[order]
        codes = keys[order] // PERIODS
        before += (
            with_room(earlier, int(codes.max()) + 1)[codes] - before[codes.searchsorted(codes)]
        )
        totals[order] = before * (codes != UNKNOWN_CODE)[:, None]
        self.weight = self.weight.cumsum() - self.weight + earlier[:, 0].sum()

    def seen(self, codes: np.ndarray, rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's totals, and the weight of all the rows that they drew on."""
        places, periods = self._places(codes, rows, grow=False)
        return self.totals.take(places, axis=0).astype(np.float32), self.weight[periods]

    def _places(self, codes: np.ndarray, rows: Rows, *, grow: bool) -> tuple[Any, Any]:
        periods = _parts(self.starts, rows)
        return self.index.encode(codes.astype(np.int64) * PERIODS + periods, grow=grow), periods


class Folds:
    """For each code, the totals of each part of the whole log.

    A fold is one part or several, drawn anew each time. Held-out rows are in none, and see all.
    """

    def __init__(self, parts: int, held_out_from: float) -> None:
        self._starts = (np.arange(1, parts + 1) / parts * held_out_from).astype(np.float32)
        self._totals = np.zeros((2, parts, 2), np.float32)
        self._weight = np.zeros(parts)
        self._earlier, self._earlier_weight = np.zeros((0, 2), np.float32), 0.0

    def add(self, codes: np.ndarray, size: int, rows: Rows) -> None:
        parts, self._totals = _parts(self._starts, rows), with_room(self._totals, size)
        _add_by_part(codes, parts, rows[LABEL], rows.weights, self._totals)
        self._weight += np.bincount(parts, rows.weights, len(self._weight) + 1)[:-1]

    def finish(self, earlier: np.ndarray) -> None:
        """`earlier` holds each code's totals from earlier logs."""
        self._earlier, self._earlier_weight = earlier.astype(np.float32), earlier[:, 0].sum()
        self._earlier[UNKNOWN_CODE] = self._totals[UNKNOWN_CODE] = 0  # keys that found no room

    def seen(self, codes: np.ndarray, rows: Rows, seed: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns each row's totals, and the weight of all the rows that they drew on."""
        folds = np.random.default_rng(seed).permutation(len(self._weight)) % FOLDS
        is_visible = (np.append(folds, -1)[:, None] != folds).astype(np.float32)
        parts = _parts(self._starts, rows)
        seen = _out_of_fold(codes, parts, is_visible, self._totals, self._earlier)
        return seen, (is_visible @ self._weight + self._earlier_weight)[parts]


def added(totals: np.ndarray, size: int, codes: np.ndarray, rows: Rows) -> np.ndarray:
    """Returns `totals` [codes, 2] with room for `size` codes, plus these weights and clicks."""
    totals = with_room(totals, size)
    _add(codes, rows[LABEL], rows.weights, totals)
    return totals


def _parts(starts: np.ndarray, rows: Rows) -> np.ndarray:
    return np.asarray(count_below(np.nextafter(starts, np.float32(-np.inf)), rows[LOT]))


@kernel
def _add(codes: Any, labels: Any, weights: Any, totals: Any) -> None:
    for at in range(len(codes)):
        totals[unsigned(codes[at]), 0] += weights[at]
        totals[unsigned(codes[at]), 1] += weights[at] * labels[at]


@kernel
def _add_by_part(codes: Any, parts: Any, labels: Any, weights: Any, totals: Any) -> None:
    # Added row by row, a common code's float32 totals would lose the weights to rounding.
    common = np.zeros((min(_COMMON_CODES, len(totals)), totals.shape[1], 2), np.float32)
    for at in range(len(codes)):
        code, part = unsigned(codes[at]), unsigned(parts[at])
        if part < totals.shape[1] and code < len(common):
            common[code, part, 0] += weights[at]
            common[code, part, 1] += weights[at] * labels[at]
        elif part < totals.shape[1]:
            totals[code, part, 0] += weights[at]
            totals[code, part, 1] += weights[at] * labels[at]
    for cell, amount in enumerate(common.ravel()):
        totals.flat[cell] += amount


@kernel
def _out_of_fold(codes: Any, parts: Any, is_visible: Any, totals: Any, earlier: Any) -> Any:
    seen = np.empty((len(codes), 2), np.float32)
    for at in range(len(codes)):
        code, weight, clicks = unsigned(codes[at]), np.float32(0), np.float32(0)
        if code < len(earlier):
            weight, clicks = earlier[code, 0], earlier[code, 1]
        for part in range(unsigned(totals.shape[1])):
            weight += is_visible[unsigned(parts[at]), part] * totals[code, part, 0]
            clicks += is_visible[unsigned(parts[at]), part] * totals[code, part, 1]
        seen[at, 0], seen[at, 1] = weight, clicks
    return seen
