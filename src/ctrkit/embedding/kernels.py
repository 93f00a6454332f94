"""The embedding table's forward and backward passes on the CPU.

An embedding is a vector of size k, then a first-order weight if the model has one. An output
that the model does not need is passed with no columns. No result depends on the thread count.
"""

from typing import Any

import numpy as np
from numba import prange

from ctrkit._runtime.jit import inline, kernel, parallel_kernel, signed, unsigned
from ctrkit._runtime.simd import full, load, prefetch, store

_STRIP = 64  # examples whose outputs stay in cache while every field is added to them
_AHEAD = 16  # entries between prefetching an embedding and using it


@inline
def entries(offsets: Any, field: int, example: int) -> Any:
    bounds = (
        offsets[unsigned(field), unsigned(example)],
        offsets[unsigned(field), unsigned(example + 1)],
    )
    return range(unsigned(bounds[0]), unsigned(bounds[1]))


@parallel_kernel
def pool(
    table: Any, bags: Any, layout: Any, k: Any, linear: Any, vectors: Any, sums: Any, pairs: Any
) -> None:
    """Fill `linear` [B, 1], `vectors` [B, F k], and the pair term's `sums` and `pairs` [B, k]."""
    offsets, rows, weights = bags
    vector_of_field, paired = layout
    fields, examples, width = offsets.shape[0], offsets.shape[1] - 1, table.shape[1]
    for strip in prange((examples + _STRIP - 1) // _STRIP):
        first, last = signed(strip) * _STRIP, min(signed(strip + 1) * _STRIP, examples)
        for b in range(first, last):
            for cell in range(unsigned(vectors.shape[1])):
                vectors[unsigned(b), cell] = 0
            if linear.size:
                linear[b, 0] = 0
            if sums.size:
                store(sums, b * len(k), full(0, k))
                store(pairs, b * len(k), full(0, k))
        for field in range(fields):
            column = vector_of_field[field] * len(k)
            has_vector = vectors.size > 0 and column >= 0
            is_paired = sums.size > 0 and paired[field]
            for b in range(first, last):
                first_order, total, cross = np.float32(0), full(0, k), full(0, k)
                for entry in entries(offsets, field, b):
                    upcoming = rows[min(entry + unsigned(_AHEAD), unsigned(len(rows) - 1))] * width
                    prefetch(table, upcoming)
                    prefetch(table, upcoming + width - 1)
                    row, weight = rows[entry], weights[entry]
                    first_order += weight * table[unsigned(row), unsigned(width - 1)]
                    if is_paired or has_vector:
                        vector = weight * load(table, row * width, k)
                        cross += vector * total
                        total += vector
                if linear.size:
                    linear[unsigned(b), 0] += first_order
                if has_vector:
                    at = b * vectors.shape[1] + column
                    store(vectors, at, load(vectors, at, k) + total)
                if is_paired:
                    before = load(sums, b * len(k), k)
                    store(pairs, b * len(k), load(pairs, b * len(k), k) + cross + total * before)
                    store(sums, b * len(k), before + total)


@kernel
def _fields_of(worker: int, vocabularies: Any, workers: int) -> Any:
    """Fields that share a vocabulary go to one worker, so that no two write to one embedding."""
    return np.flatnonzero(vocabularies % workers == worker)


@parallel_kernel
def find_distinct(
    bags: Any, vocabularies: Any, slot_of_row: Any, touched: Any, workers: int
) -> None:
    """Give each distinct embedding of the batch a slot, and record each entry's slot."""
    offsets, rows, _ = bags
    starts, ends, distinct, shifts, slots, _ = touched
    for worker in prange(workers):
        fields = _fields_of(signed(worker), vocabularies, workers)
        for field in fields:
            last, end, shift = offsets[field, -1], starts[field], shifts[field]
            for entry in range(offsets[field, 0], last):
                prefetch(slot_of_row, rows[unsigned(min(entry + 2 * _AHEAD, last - 1))])
                row = unsigned(rows[unsigned(entry)])
                slot = slot_of_row[row]
                if slot < 0:
                    slot = slot_of_row[row] = np.int32(end)
                    distinct[unsigned(end)] = row
                    end += 1
                slots[unsigned(entry + shift)] = slot
            ends[field] = end
        for field in fields:
            for at in range(starts[field], ends[field]):
                slot_of_row[unsigned(distinct[unsigned(at)])] = -1


@parallel_kernel
def add_gradients(
    table: Any,
    bags: Any,
    layout: Any,
    k: Any,
    sums: Any,
    grad_linear: Any,
    grad_vectors: Any,
    grad_pairs: Any,
    vocabularies: Any,
    touched: Any,
    workers: int,
) -> None:
    """Add to the gradients of the touched embeddings, given those of the outputs of `pool`."""
    offsets, rows, weights = bags
    _, _, _, shifts, slots, gradients = touched
    vector_of_field, paired = layout
    examples, width = offsets.shape[1] - 1, table.shape[1]
    for worker in prange(workers):
        fields = _fields_of(signed(worker), vocabularies, workers)
        for task in range(len(fields) * ((examples + _STRIP - 1) // _STRIP)):
            first, field = task // len(fields) * _STRIP, fields[task % len(fields)]
            column, shift = vector_of_field[field] * len(k), shifts[field]
            has_vector = grad_vectors.size > 0 and column >= 0
            is_paired = sums.size > 0 and paired[field]
            for b in range(first, min(first + _STRIP, examples)):
                grad_vector = grad_pair = total = full(0, k)
                if has_vector:
                    prefetch(grad_vectors, (b + _STRIP) * grad_vectors.shape[1] + column)
                    grad_vector = load(grad_vectors, b * grad_vectors.shape[1] + column, k)
                if is_paired:
                    grad_pair, total = load(grad_pairs, b * len(k), k), load(sums, b * len(k), k)
                for entry in entries(offsets, field, b):
                    weight, slot = weights[entry], slots[entry + unsigned(shift)]
                    if grad_linear.size:
                        change = weight * grad_linear[unsigned(b), 0]
                        gradients[unsigned(slot), unsigned(width - 1)] += change
                    gradient = grad_vector
                    if is_paired:
                        others = total - weight * load(table, rows[entry] * width, k)
                        gradient += grad_pair * others
                    if is_paired or has_vector:
                        at = slot * width
                        store(gradients, at, load(gradients, at, k) + weight * gradient)
