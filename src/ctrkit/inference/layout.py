"""The tensors in the middle of an export, between reading raw columns and encoding them.

A `Scorer` reads its rows in Python and feeds these. So it passes a few tensors instead of one for
each column, and names a value that many rows share only once.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ctrkit._runtime.forking import cached_property
from ctrkit.features.kinds.base import Kind
from ctrkit.features.kinds.registry import batches
from ctrkit.features.schema import Column, Schema
from ctrkit.features.targets import PROBABILITY
from ctrkit.features.tensors import CELLS, OWNERS, Tensors

METADATA = "ctrkit"


def input_of(column: Column) -> str:
    """Returns the name of the export's input. No two tensors may share a name."""
    return f"{column.name}_input" if column.name == PROBABILITY else column.name


@dataclass(frozen=True)
class Layout:
    batches: Sequence[tuple[Kind, list[Column]]]  # the columns that are read together

    @classmethod
    def of(cls, schema: Schema) -> "Layout":
        return cls(batches(schema.features))

    @cached_property
    def coded(self) -> list[Column]:
        """The columns that have a vocabulary, in the order of their cells."""
        return [c for kind, columns in self.batches if kind.has_vocabulary for c in columns]

    @cached_property
    def lists(self) -> list[Column]:
        return [c for kind, columns in self.batches if kind.is_list for c in columns]

    @property
    def full_tensor(self) -> str | None:
        """A tensor that always has every row, unlike a list that all rows share."""
        return next((kind.tensor for kind, _ in self.batches if kind.tensor), None)

    def tensors(self) -> Tensors:
        tensors: Tensors = {}
        if self.coded:
            tensors |= {CELLS: (object, [None]), OWNERS: (np.int64, [None])}
        for kind, columns in self.batches:
            tensors |= kind.tensors(columns)
        return tensors
