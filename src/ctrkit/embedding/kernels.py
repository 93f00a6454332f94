"""The table's forward and backward passes on the processor.

A table row is a vector of size k, then a first-order weight if the model has one. An output
that the model does not need is passed with no columns. No result depends on the thread count.
"""

from typing import Any

import numpy as np
from numba import prange

from ctrkit.jit import inline, parallel_kernel, prefetch, unsigned

_STRIP = 64  # examples whose outputs stay in cache while every field is added to them
_AHEAD = 12  # entries between asking for a row and using it


@inline
def _clear(matrix: Any, first: int, last: int) -> None:
    for b in range(unsigned(first), unsigned(last)):
        for d in range(unsigned(matrix.shape[1])):
            matrix[b, d] = 0


@parallel_kernel
def pool(
    table: Any, bags: Any, paired: Any, linear: Any, vectors: Any, sums: Any, pairs: Any
) -> None:
    """Fill `linear` [B, 1], `vectors` [B, F k], and the pair term's `sums` and `pairs` [B, k]."""
    offsets, rows, weights = bags
    fields, examples, width = offsets.shape[0], offsets.shape[1] - 1, table.shape[1]
    size, last_entry = unsigned(vectors.shape[1] // fields), len(rows) - 1
    for strip in prange((examples + _STRIP - 1) // _STRIP):
        first, last = strip * _STRIP, min((strip + 1) * _STRIP, examples)
        _clear(linear, first, last)
        _clear(vectors, first, last)
        _clear(sums, first, last)
        _clear(pairs, first, last)
        for field in range(fields):
            column, pair_size = unsigned(field) * size, unsigned(sums.shape[1] * paired[field])
            for b in range(unsigned(first), unsigned(last)):
                for entry in range(unsigned(offsets[field, b]), offsets[field, b + unsigned(1)]):
                    coming = rows[unsigned(min(entry + _AHEAD, last_entry))] * width
                    prefetch(table, coming)
                    prefetch(table, coming + width - 1)
                    row, weight = unsigned(rows[unsigned(entry)]), weights[unsigned(entry)]
                    if linear.shape[1]:
                        linear[b, 0] += weight * table[row, unsigned(width - 1)]
                    for d in range(size):
                        vectors[b, column + d] += weight * table[row, d]
                    for d in range(pair_size):
                        value = weight * table[row, d]
                        pairs[b, d] += value * sums[b, d]
                        sums[b, d] += value


@parallel_kernel
def find_distinct(bags: Any, slot_of_row: Any, touched: Any, workers: int) -> None:
    """Give each distinct row of the batch a slot, and each entry its row's slot."""
    offsets, rows, _ = bags
    starts, ends, distinct, slots, _ = touched
    for worker in prange(workers):
        for field in range(worker, offsets.shape[0], workers):
            first, last, end = offsets[field, 0], offsets[field, -1], starts[field]
            shift = starts[field] - first
            for entry in range(first, last):
                prefetch(slot_of_row, rows[unsigned(min(entry + 2 * _AHEAD, last - 1))])
                row = unsigned(rows[unsigned(entry)])
                is_new = slot_of_row[row] < 0
                slot = end if is_new else slot_of_row[row]
                slot_of_row[row] = slots[unsigned(entry + shift)] = slot
                distinct[unsigned(end)] = row
                end += is_new
            ends[field] = end
            for slot in range(starts[field], end):
                slot_of_row[unsigned(distinct[unsigned(slot)])] = -1


@parallel_kernel
def add_gradients(
    table: Any,
    bags: Any,
    paired: Any,
    sums: Any,
    of_linear: Any,
    of_vectors: Any,
    of_pairs: Any,
    touched: Any,
    workers: int,
) -> None:
    """Add to each touched row's gradient, given the gradients of what `pool` made."""
    offsets, rows, weights = bags
    starts, _, _, slots, gradients = touched
    fields, examples, width = offsets.shape[0], offsets.shape[1] - 1, table.shape[1]
    size = unsigned(of_vectors.shape[1] // fields)
    for worker in prange(workers):
        for field in range(worker, fields, workers):
            column, pair_size = unsigned(field) * size, unsigned(sums.shape[1] * paired[field])
            shift = starts[field] - offsets[field, 0]
            for b in range(unsigned(examples)):
                prefetch(of_vectors, np.int64((b + unsigned(_AHEAD)) * size * fields + column))
                for entry in range(unsigned(offsets[field, b]), offsets[field, b + unsigned(1)]):
                    row, weight = unsigned(rows[unsigned(entry)]), weights[unsigned(entry)]
                    slot = unsigned(slots[unsigned(entry + shift)])
                    if of_linear.shape[1]:
                        gradients[slot, unsigned(width - 1)] += weight * of_linear[b, 0]
                    for d in range(size):
                        gradients[slot, d] += weight * of_vectors[b, column + d]
                    for d in range(pair_size):
                        others = sums[b, d] - weight * table[row, d]
                        gradients[slot, d] += weight * of_pairs[b, d] * others
