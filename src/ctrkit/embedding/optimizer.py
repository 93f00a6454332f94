"""Sparse training of the table: only the rows in a batch are read or written."""

from typing import NamedTuple

import numba
import numpy as np

from ctrkit.embedding import adam, kernels
from ctrkit.embedding.table import Embedded, Lookup, Table
from ctrkit.features.bags import Bags


class Touched(NamedTuple):
    """A batch's distinct rows. Field `f` has the slots from `starts[f]` up to `ends[f]`."""

    starts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray  # of each slot
    slots: np.ndarray  # of each entry, counted from its field's start
    gradients: np.ndarray  # of each slot; zero between steps


class TableOptimizer:
    def __init__(self, table: Table) -> None:
        self._table = table
        rows, width = table.weights.shape
        self.moments = np.zeros((rows, 2, width), np.float32)
        self.last_steps = np.zeros(rows, np.int32)
        self._slot_of_row = np.full(rows, -1, np.int32)
        self._reserve(0)

    def gradients(self, bags: Bags, lookup: Lookup, of_outputs: Embedded) -> Touched:
        """Sum each distinct row's gradient, given the gradients of the lookup's outputs."""
        table, workers = self._table, numba.get_num_threads()
        entries = bags.offsets[:, -1] - bags.offsets[:, 0]
        ends = entries.cumsum()
        if ends[-1] > len(self._rows):
            self._reserve(int(ends[-1] * 1.2))
        touched = Touched(ends - entries, ends, self._rows, self._slots, self._gradients)
        kernels.find_distinct(tuple(bags), self._slot_of_row, tuple(touched), workers)
        of_parts = (part.contiguous().numpy().reshape(bags.examples, -1) for part in of_outputs)
        kernels.add_gradients(
            table.weights,
            tuple(bags),
            table.paired,
            lookup.sums,
            *of_parts,
            tuple(touched),
            workers,
        )
        return touched

    def update(self, touched: Touched, step: adam.Step) -> None:
        state = self._table.weights, self.moments, self.last_steps
        adam.update_rows(*state, tuple(touched), step, numba.get_num_threads())

    def _reserve(self, entries: int) -> None:
        self._rows, self._slots = np.empty((2, entries), np.int32)
        self._gradients = np.zeros((entries, self._table.weights.shape[1]), np.float32)
