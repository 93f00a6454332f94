"""Some cells of a column, from which its kind is recognised."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.forking import cached_property
from ctrkit.features.lists import is_list
from ctrkit.features.numbers import CONTINENTAL, NUMBER, as_numbers, numbers_and_words

# A few stray cells do not change a column's kind. Among numbers they are words; elsewhere, errors.
MOSTLY = 0.98
SEPARATORS = "|;^, "
_INTEGER = r"^[+-]?\d+(\.0*)?$"


class Sample:
    def __init__(self, name: str, cells: pa.Array, *, is_categorical: bool = False) -> None:
        """`cells` are clean text, unless they are lists or other nested values."""
        self.name, self.cells, self.is_text = name, cells, cells.type == pa.string()
        self.is_categorical = is_categorical  # by its declared type
        counted = pc.value_counts(cells.drop_null() if self.is_text else pa.array([], pa.string()))
        self.values, self._counts = counted.field("values"), counted.field("counts").to_numpy()
        self.count = int(self._counts.sum())  # of the present cells
        self._matches: dict[str, np.ndarray] = {}

    def share(self, pattern: str) -> float:
        """Returns the share of the present cells that match, which for nested values is 0."""
        return float(self._counts[self._matching(pattern)].sum() / max(self.count, 1))

    @property
    def is_empty(self) -> bool:
        """Whether no cell has a value, or an item."""
        return not len(self.cells.flatten() if self.holds_lists else self.cells.drop_null())

    @property
    def unique_share(self) -> float:
        """The share of cells whose value occurs once, which is the chance that the next is new."""
        return np.count_nonzero(self._counts == 1) / max(self.count, 1)

    @cached_property
    def is_numeric(self) -> bool:
        """Whether the cells are numbers, but for strays or for one word that means missing."""
        share = self.share(NUMBER)
        return bool(share >= MOSTLY or (share > 0.8 and (~self._matching(NUMBER)).sum() == 1))

    @cached_property
    def is_integral(self) -> bool:
        return self.is_numeric and self.share(_INTEGER) >= self.share(NUMBER)

    @cached_property
    def integers(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct integers in rising order, and the count of each."""
        is_integer = self._matching(_INTEGER)
        values = as_numbers(self.values.filter(is_integer))
        order = np.argsort(values)
        return values[order], self._counts[is_integer][order]

    def split(self) -> tuple["Sample", "Sample"]:
        """Returns the cells that are numbers, in any spelling, and those that are words."""
        starts = pc.utf8_slice_codeunits(self.values, 0, 1000)  # the parser refuses a huge cell
        words = self.values.filter(numbers_and_words(starts, self.has_decimal_commas)[1])
        is_word = pc.is_in(self.cells, words)
        numbers = self.cells.filter(pc.invert(is_word))
        return Sample(self.name, numbers), Sample(self.name, self.cells.filter(is_word))

    @property
    def has_decimal_commas(self) -> bool:
        """Whether some cell has a comma that cannot mark thousands."""
        return self.share(rf"^[+-]?\d+,(\d\d?|\d{{4,}})$|^-?0,\d+$|{CONTINENTAL}") > 0

    def commonest(self, least: int) -> list[str]:
        """Returns the values that occur so often, the commonest first."""
        order = np.argsort(-self._counts, kind="stable")
        return list(self.values.take(order[self._counts[order] >= least]).to_pylist())

    @property
    def holds_lists(self) -> bool:
        """Whether the cells are native lists of plain values."""
        return is_list(self.cells.type) and not pa.types.is_nested(self.cells.type.value_type)

    def separator(self) -> str:
        """Returns the likeliest separator, for a column that is declared to hold items."""
        found = (mark for mark in SEPARATORS if pc.match_substring(self.values, mark).true_count)
        return next(found, SEPARATORS[0])

    def _matching(self, pattern: str) -> np.ndarray:
        if pattern not in self._matches:
            self._matches[pattern] = np.asarray(pc.match_substring_regex(self.values, pattern))
        return self._matches[pattern]
