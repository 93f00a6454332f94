"""FFM's pair term, sum_{i<j} e_ij * e_ji, where an embedding holds one vector for each field."""

from typing import Any

import numpy as np
from numba import prange

from ctrkit._runtime.jit import inline, parallel_kernel, signed, unsigned
from ctrkit._runtime.simd import full, load, prefetch, store
from ctrkit.embedding.kernels import entries

_LINE = 16  # floats in a cache line


@inline
def _gather(
    table: Any, bags: Any, vector_of_field: Any, k: Any, b: int, first: int, last: int, out: Any
) -> None:
    """out[j, i - first] = e_ji, for every vector j and the vectors i from `first` up to `last`."""
    offsets, rows, weights = bags
    width, span = table.shape[1], out.shape[1]
    begun = 0  # vectors are numbered in the order in which fields first add to them
    for field, j in enumerate(vector_of_field):
        if j < 0:
            continue
        is_new = j == begun
        begun += is_new
        if is_new and offsets[field, b] == offsets[field, b + 1]:
            out[j] = 0
        for entry in entries(offsets, field, b):
            start = rows[entry] * width + first * len(k)
            upcoming = rows[min(entry + unsigned(1), unsigned(len(rows) - 1))] * width
            for cell in range(first * len(k), last * len(k) + _LINE - 1, _LINE):
                prefetch(table, upcoming + cell)
            weight, is_first = weights[entry], is_new and entry == offsets[field, b]
            for i in range(last - first):
                vector = weight * load(table, start + i * len(k), k)
                at = j * span + i * len(k)
                store(out, at, vector if is_first else vector + load(out, at, k))


@parallel_kernel
def pool(table: Any, bags: Any, vector_of_field: Any, k: Any, pairs: Any, workers: int) -> None:
    fields = vector_of_field.max() + 1
    span = fields * len(k)
    for worker in prange(workers):
        vectors = np.empty((fields, span), np.float32)
        for b in range(
            len(pairs) * signed(worker) // workers, len(pairs) * signed(worker + 1) // workers
        ):
            _gather(table, bags, vector_of_field, k, b, 0, fields, vectors)
            total = full(0, k)
            for i in range(fields):
                part = full(0, k)
                for j in range(i):
                    e_ji = load(vectors, j * span + i * len(k), k)
                    part += load(vectors, i * span + j * len(k), k) * e_ji
                total += part
            store(pairs, b * len(k), total)


@parallel_kernel
def add_gradients(
    table: Any, bags: Any, vector_of_field: Any, k: Any, grad_pairs: Any, touched: Any, workers: int
) -> None:
    offsets, _, weights = bags
    fields = vector_of_field.max() + 1
    _, _, _, shifts, slots, gradients = touched
    for worker in prange(workers):
        first, last = fields * signed(worker) // workers, fields * signed(worker + 1) // workers
        span = (last - first) * len(k)
        vectors = np.empty((fields, span), np.float32)
        for b in range(len(grad_pairs)):
            _gather(table, bags, vector_of_field, k, b, first, last, vectors)
            for field in range(len(vector_of_field)):
                i = vector_of_field[field]
                if not first <= i < last:
                    continue
                store(vectors, i * span + (i - first) * len(k), full(0, k))
                for entry in entries(offsets, field, b):
                    start = slots[entry + unsigned(shifts[field])] * table.shape[1]
                    upcoming = slots[
                        min(entry + unsigned(1), unsigned(offsets[field, -1] - 1))
                        + unsigned(shifts[field])
                    ]
                    for cell in range(0, table.shape[1] + _LINE - 1, _LINE):
                        prefetch(gradients, upcoming * table.shape[1] + cell)
                    scale = weights[entry] * load(grad_pairs, b * len(k), k)
                    for j in range(fields):
                        e_ji = load(vectors, j * span + (i - first) * len(k), k)
                        at = start + j * len(k)
                        store(gradients, at, load(gradients, at, k) + scale * e_ji)
