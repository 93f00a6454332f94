"""The sparse optimizer on the CPU, which reads and writes only the embeddings in a batch."""

from typing import NamedTuple

import numba
import numpy as np
from torch import Tensor

from ctrkit._runtime.simd import lanes
from ctrkit.embedding import field_aware, kernels, updates
from ctrkit.embedding.table import Embedded, Lookup, Table
from ctrkit.features.bags import Bags


class Touched(NamedTuple):
    """A batch's distinct embeddings. Field `f` has the slots from `starts[f]` up to `ends[f]`."""

    starts: np.ndarray
    ends: np.ndarray
    rows: np.ndarray  # each slot's index in the embedding table
    shifts: np.ndarray  # entry `e` of field `f` has the slot `slots[e + shifts[f]]`
    slots: np.ndarray
    gradients: np.ndarray  # one for each slot; zero between steps


class TableGradients:
    def __init__(self, table: Table) -> None:
        self.table, self._slot_of_row = table, np.full(len(table.weights), -1, np.int32)
        self._reserve(0)

    def touch(self, bags: Bags) -> Touched:
        """Begin a step, and return the distinct embeddings of `bags`."""
        entries = bags.offsets[:, -1] - bags.offsets[:, 0]
        ends = entries.cumsum()
        if ends[-1] > len(self._rows):
            self._reserve(int(ends[-1] * 1.2))
        starts = ends - entries
        shifts = starts - bags.offsets[:, 0]
        touched = Touched(starts, ends, self._rows, shifts, self._slots, self._gradients)
        table, workers = self.table, numba.get_num_threads()
        kernels.find_distinct(tuple(bags), table.owners, self._slot_of_row, tuple(touched), workers)
        return touched

    def add_gradients(self, touched: Touched, lookup: Lookup, grad_outputs: Embedded) -> None:
        """Backpropagate through a lookup of the step's bags, or of a slice of them."""
        table, bags, workers = self.table, lookup.bags, numba.get_num_threads()
        grads = [part.contiguous().numpy().reshape(bags.examples, -1) for part in grad_outputs]
        inputs, k = (table.weights, tuple(bags)), lanes(table.dim)
        kernels.add_gradients(
            *inputs, table.layout, k, lookup.sums, *grads, table.owners, tuple(touched), workers
        )
        if table.needs.field_aware:
            # Its workers split the fields among them, which races if two share a vocabulary.
            workers = workers if len(set(table.owners)) == len(table.owners) else 1
            field_aware.add_gradients(
                *inputs, table.layout[0], k, grads[2], tuple(touched), workers
            )

    def _reserve(self, entries: int) -> None:
        self._rows, self._slots = np.empty((2, entries), np.int32)
        self._gradients = np.zeros((entries, self.table.weights.shape[1]), np.float32)


class TableOptimizer(TableGradients):
    def __init__(self, table: Table, ftrl: updates.Ftrl | None = None) -> None:
        super().__init__(table)
        self._ftrl, (rows, width) = ftrl, table.weights.shape
        self.moments = np.zeros((rows, 2, width), np.float32)
        self.last_steps = np.zeros(rows, np.int32)

    def update(self, touched: Touched, step: updates.Step) -> None:
        state = self.table.weights, self.moments, self.last_steps
        updates.update_rows(*state, tuple(touched), step, self._ftrl, numba.get_num_threads())

    def update_rows(self, rows: Tensor, gradients: Tensor, step: updates.Step) -> None:
        """Update the embeddings with these indices, which must be distinct."""
        start, end, indices = np.zeros(1, np.int64), np.array([len(rows)]), rows.int().numpy()
        self.update(Touched(start, end, indices, start, indices, gradients.numpy()), step)
