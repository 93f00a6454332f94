"""Metrics for each value of a column."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.evaluation.metrics import Scored, measure
from ctrkit.features.kinds.base import MISSING_SLICE, Slices
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, UNKNOWN_CODE, Vocabulary

OTHER = "(other)"
_MOST_SLICES = 50


class Keys:
    """One column's values as they stream past, in four bytes a row, or eight for a number."""

    def __init__(self, column: Column) -> None:
        self.column, self._vocabulary = column, Vocabulary()
        self._pieces: list[np.ndarray] = []

    def add(self, raw: pa.Array) -> None:
        encode = partial(self._vocabulary.encode, grow=True)
        self._pieces.append(kind_of(self.column).read_for_slices(self.column, raw, encode))

    def state(self) -> dict[str, Any]:
        return {"values": self._vocabulary.state(), "pieces": self._pieces}

    @classmethod
    def joined(cls, column: Column, states: Sequence[dict[str, Any]]) -> "Keys":
        """Joins the keys of several shares of the rows, in their order."""
        keys = cls(column)
        for state in states:
            codes = keys._vocabulary.absorb(state["values"])
            keys._pieces += [codes[p] if p.dtype == np.int32 else p for p in state["pieces"]]
        return keys

    def groups(self) -> np.ndarray:
        """Returns a group number for each row's value. A row without a value is a group alone."""
        codes = np.concatenate(self._pieces)
        alone = len(self._vocabulary) + np.arange(len(codes))
        return np.where(codes == MISSING_CODE, alone, codes)

    def slices(self, scored: Scored, picked: Any) -> list[dict[str, Any]]:
        """`scored` holds the rows that the index `picked` gives."""
        values = np.concatenate(self._pieces)[picked]
        divide = self._by_value if values.dtype == np.int32 else kind_of(self.column).slices
        places, names = divide(values)
        order, ends = np.argsort(places.astype(np.int16), kind="stable"), np.bincount(places)
        found = []
        for name, rows in zip(names, np.split(order, ends.cumsum()), strict=False):
            if len(rows):
                part = scored.take(rows)
                rate = float(np.average(part.labels, weights=part.weights))
                found.append({"value": name, **measure(*part), "click_rate": rate})
        return found

    def _by_value(self, codes: np.ndarray) -> Slices:
        """Returns a slice for each common value, the commonest first."""
        counts = np.bincount(codes, minlength=len(self._vocabulary))
        counts[UNKNOWN_CODE] = 0
        common = np.argsort(-counts, kind="stable")[: min(_MOST_SLICES, np.count_nonzero(counts))]
        place_of_code = np.full(len(counts), len(common))
        place_of_code[common] = np.arange(len(common))
        values = self._vocabulary.values()
        names = [
            MISSING_SLICE if c == MISSING_CODE else values[c - FIRST_CODE].as_py() for c in common
        ]
        return place_of_code[codes], [*names, OTHER]
