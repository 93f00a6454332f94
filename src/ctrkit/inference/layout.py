"""The tensors in the middle of an export, between reading raw columns and encoding them.

A `Scorer` reads its rows in Python and feeds these. So it passes a few tensors instead of one for
each column, and names a value that many rows share only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctrkit._runtime.forking import cached_property
from ctrkit.features.schema import Column, Schema
from ctrkit.features.targets import PROBABILITY

CELLS = " cells"  # [K]: canonical text; the first is empty
OWNERS = " owners"  # [K]: the place of each cell's column in `Layout.coded`
CODES = " codes"  # [K]: in its column's vocabulary
CATEGORIES = " categories"  # [rows, columns]: places among the cells
NUMBERS = " numbers"  # [rows, columns]
SECONDS = " seconds"  # [rows, columns]
METADATA = "ctrkit"


def input_of(column: Column) -> str:
    """The export's own input. No two tensors may share a name."""
    return f"{column.name}_input" if column.name == PROBABILITY else column.name


def items_of(column: Column) -> str:
    """[rows, longest]: places among the cells, padded with 0."""
    return f" items {column.name}"


def values_of(column: Column) -> str:
    """[rows, longest]: a weighted list's weights, or a vector."""
    return f" values {column.name}"


@dataclass(frozen=True)
class Layout:
    categories: Sequence[Column]
    numbers: Sequence[Column]
    timestamps: Sequence[Column]
    lists: Sequence[Column]
    vectors: Sequence[Column]

    @classmethod
    def of(cls, schema: Schema) -> "Layout":
        groups = [
            ["category", "id"],
            ["number"],
            ["timestamp"],
            ["list", "weighted list"],
            ["vector"],
        ]
        return cls(*([c for c in schema.features if c.kind in kinds] for kinds in groups))

    @cached_property
    def coded(self) -> list[Column]:
        return [*self.categories, *self.lists]

    @property
    def full_tensor(self) -> str | None:
        """One that always has every row, unlike a list that all rows share."""
        groups = {CATEGORIES: self.categories, NUMBERS: self.numbers, SECONDS: self.timestamps}
        return next((name for name, columns in groups.items() if columns), None)

    def tensors(self) -> dict[str, tuple[type, list[int | None]]]:
        """The type and shape of each one that these columns call for."""
        tensors: dict[str, tuple[type, list[int | None]]] = {}
        if self.coded:
            tensors |= {CELLS: (object, [None]), OWNERS: (np.int64, [None])}
        for name, kind, columns in (
            (CATEGORIES, np.int64, self.categories),
            (NUMBERS, np.float32, self.numbers),
            (SECONDS, np.float64, self.timestamps),
        ):
            if columns:
                tensors[name] = kind, [None, len(columns)]
        for column in self.lists:
            tensors[items_of(column)] = np.int64, [None, None]
            if column.kind == "weighted list":
                tensors[values_of(column)] = np.float32, [None, None]
        return tensors | {values_of(c): (np.float32, [None, c.length]) for c in self.vectors}
