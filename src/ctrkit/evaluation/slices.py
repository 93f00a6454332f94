"""Metrics for each value of a column."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.evaluation.metrics import Scored, measure
from ctrkit.features import cells, lists
from ctrkit.features.rows import list_array
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, UNKNOWN_CODE, Vocabulary

MISSING, OTHER = "(missing)", "(other)"
_MOST_SLICES = 50
_MOST_EXACT_NUMBERS, _NUMBER_BINS = 20, 10
_HOUR = 3600
# Each row's slice, and the slices' names.
Division = tuple[np.ndarray, list[str]]


class Keys:
    """One column's values as they stream past, in four bytes a row, or eight for a number."""

    def __init__(self, column: Column) -> None:
        self.column, self._vocabulary = column, Vocabulary()
        self._pieces: list[np.ndarray] = []

    def add(self, raw: pa.Array) -> None:
        column = self.column
        if column.kind == "number":
            self._pieces.append(cells.as_numbers(raw, column.decimal_comma))
        elif column.kind == "timestamp":
            self._pieces.append(cells.as_seconds(raw, column.time_format))
        else:
            if lists.is_list(raw.type):
                raw = pc.binary_join(list_array(*lists.as_lists(raw, "")), "|")
            text = cells.as_text(raw)
            text = pc.ascii_lower(text) if column.ignore_case else text
            self._pieces.append(self._vocabulary.encode(text, grow=True))

    def state(self) -> dict[str, Any]:
        return {"values": self._vocabulary.state(), "pieces": self._pieces}

    @classmethod
    def joined(cls, column: Column, states: Sequence[dict[str, Any]]) -> "Keys":
        """Of several shares of the rows, in their order."""
        keys = cls(column)
        for state in states:
            codes = keys._vocabulary.absorb(state["values"])
            keys._pieces += [codes[p] if p.dtype == np.int32 else p for p in state["pieces"]]
        return keys

    def groups(self) -> np.ndarray:
        """A number for each row's value. A row without a value is in a group of its own."""
        codes = np.concatenate(self._pieces)
        alone = len(self._vocabulary) + np.arange(len(codes))
        return np.where(codes == MISSING_CODE, alone, codes)

    def slices(self, scored: Scored, picked: Any) -> list[dict[str, Any]]:
        """`scored` holds the rows that the index `picked` gives."""
        divide: Callable[[np.ndarray], Division]
        divide = {"number": _by_size, "timestamp": _by_period}.get(self.column.kind, self._by_value)
        places, names = divide(np.concatenate(self._pieces)[picked])
        order, ends = np.argsort(places.astype(np.int16), kind="stable"), np.bincount(places)
        found = []
        for name, rows in zip(names, np.split(order, ends.cumsum()), strict=False):
            if len(rows):
                own = scored.take(rows)
                rate = float(np.average(own.labels, weights=own.weights))
                found.append({"value": name, **measure(*own), "click_rate": rate})
        return found

    def _by_value(self, codes: np.ndarray) -> Division:
        """The commonest first."""
        counts = np.bincount(codes, minlength=len(self._vocabulary))
        counts[UNKNOWN_CODE] = 0
        common = np.argsort(-counts, kind="stable")[: min(_MOST_SLICES, np.count_nonzero(counts))]
        place_of_code = np.full(len(counts), len(common))
        place_of_code[common] = np.arange(len(common))
        values = self._vocabulary.values()
        names = [MISSING if c == MISSING_CODE else values[c - FIRST_CODE].as_py() for c in common]
        return place_of_code[codes], [*names, OTHER]


def _by_size(numbers: np.ndarray) -> Division:
    known = numbers[~np.isnan(numbers)]
    if len(starts := np.unique(known)) <= _MOST_EXACT_NUMBERS:
        return _from(starts, numbers, [f"{value:.10g}" for value in starts])
    starts = np.unique(np.quantile(known, np.arange(_NUMBER_BINS) / _NUMBER_BINS, method="lower"))
    return _from(starts, numbers, [f"from {value:.10g}" for value in starts])


def _by_period(seconds: np.ndarray) -> Division:
    """Hours, days, months or years, whichever is the finest that gives few enough slices."""
    starts = (np.unique(seconds[~np.isnan(seconds)] // _HOUR) * _HOUR).astype("datetime64[s]")
    for unit in "mDMY":
        if len(starts := np.unique(starts.astype(f"datetime64[{unit}]"))) <= _MOST_SLICES:
            break
    names = [str(start).replace("T", " ") for start in starts]
    return _from(starts.astype("datetime64[s]").astype(np.float64), seconds, names)


def _from(starts: np.ndarray, values: np.ndarray, names: Sequence[str]) -> Division:
    places = starts.searchsorted(values, side="right") - 1
    return np.where(np.isnan(values), len(starts), places), [*names, MISSING]
