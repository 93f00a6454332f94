# mypy: ignore-errors
"""Lookup, backward pass and Adam as three Triton kernels, for tables that are not field-aware."""

from collections.abc import Iterator
from contextlib import contextmanager

import triton
import triton.language as tl

from ctrkit.embedding.device.optimizer import DeviceOptimizer
from ctrkit.embedding.device.packing import DeviceBags
from ctrkit.embedding.table import Embedded
from ctrkit.embedding.updates import BETA1, BETA2, Step

_CELLS = 512  # floats that one Triton program works on
_BETA1, _BETA2 = tl.constexpr(BETA1), tl.constexpr(BETA2)


class FusedOptimizer(DeviceOptimizer):
    @contextmanager
    def stepping(self, bags: DeviceBags, step: Step) -> Iterator[Embedded]:
        table, needs, examples = self.table, self.table.needs, bags.examples
        weights, width = table.weights, table.weights.shape[1]
        lanes = triton.next_power_of_2(width)
        block, k = max(_CELLS // lanes, 1), width - needs.linear
        sizes = {"WIDTH": width, "LANES": lanes, "BLOCK": block}
        layout = table.vector_of_field, table.paired, examples, table.fields
        inputs = weights, self.entry_of_row, tuple(bags), layout
        constants = {"K": k, "VECTORS": needs.vectors, "PAIRS": needs.pairs, **sizes}
        grid = triton.cdiv(examples, block), len(bags.offsets)

        vectors = weights.new_zeros(examples, table.fields, k * needs.vectors)
        sums, squares = weights.new_zeros(2, examples, width)
        _pool[grid](*inputs, vectors, sums, squares, **constants)
        pair_lanes = slice(k * needs.pairs)
        pairs = (sums[:, pair_lanes].square() - squares[:, pair_lanes]) / 2
        batch = Embedded(sums[:, k:].squeeze(1), vectors, pairs)
        yield Embedded(*(part.requires_grad_() for part in batch))

        grad_batch = tuple(part.contiguous() for part in batch.gradients())
        gradients = weights.new_zeros(len(bags.rows), width)
        _add_gradients[grid](*inputs, sums, grad_batch, gradients, **constants)
        state = weights, self.moments, self.last_steps, self.entry_of_row
        _update[(triton.cdiv(len(bags.rows), block),)](
            *state, bags.rows, gradients, len(bags.rows), *step, **sizes
        )


@triton.jit
def _bounds(offsets, examples, BLOCK: tl.constexpr):
    """Return this program's examples, and the start and end of their bags in its field."""
    example = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    bounds = offsets + tl.program_id(1) * (examples + 1) + example
    is_real = example < examples
    return example.to(tl.int64), tl.load(bounds, is_real, 0), tl.load(bounds + 1, is_real, 0)


@triton.jit
def _pool(
    table,
    entry_of_row,
    bags,
    layout,
    vectors,
    sums,
    squares,
    K: tl.constexpr,
    VECTORS: tl.constexpr,
    PAIRS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    """Add up the bags. `sums` has K columns for the pair term, and then the linear term."""
    offsets, rows, weights = bags
    vector_of_field, paired, examples, fields = layout
    example, start, end = _bounds(offsets, examples, BLOCK)
    lane = tl.arange(0, LANES)[None, :]
    total, square = tl.zeros((BLOCK, LANES), tl.float32), tl.zeros((BLOCK, LANES), tl.float32)
    for item in range(tl.max(end - start)):
        entry = start + item
        row = tl.load(rows + entry, entry < end, 0).to(tl.int64)
        tl.store(entry_of_row + row, entry, entry < end)
        embedding = tl.load(table + row * WIDTH + lane, (entry < end) & (lane < WIDTH), 0.0)
        embedding *= tl.load(weights + entry, entry < end, 0.0)
        total += embedding
        square += embedding * embedding
    is_filled = (start < end) & (lane < WIDTH)
    vector = tl.load(vector_of_field + tl.program_id(1))
    if VECTORS:
        cells = vectors + (example * fields + vector) * K + lane
        tl.atomic_add(cells, total, is_filled & (lane < K) & (vector >= 0), "relaxed")
    is_summed = lane == K
    if PAIRS:
        is_paired = (lane < K) & tl.load(paired + tl.program_id(1))
        tl.atomic_add(squares + example * WIDTH + lane, square, is_filled & is_paired, "relaxed")
        is_summed |= is_paired
    tl.atomic_add(sums + example * WIDTH + lane, total, is_filled & is_summed, "relaxed")


@triton.jit
def _add_gradients(
    table,
    entry_of_row,
    bags,
    layout,
    sums,
    grad_batch,
    gradients,
    K: tl.constexpr,
    VECTORS: tl.constexpr,
    PAIRS: tl.constexpr,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    offsets, rows, weights = bags
    vector_of_field, paired, examples, fields = layout
    grad_linear, grad_vectors, grad_pairs = grad_batch
    example, start, end = _bounds(offsets, examples, BLOCK)
    lane = tl.arange(0, LANES)[None, :]
    in_vector = (start < end) & (lane < K)
    grad_bag = tl.zeros((BLOCK, LANES), tl.float32)
    if WIDTH > K:
        grad_bag += tl.where(lane == K, tl.load(grad_linear + example, start < end, 0.0), 0.0)
    if VECTORS:
        vector = tl.load(vector_of_field + tl.program_id(1))
        cells = grad_vectors + (example * fields + vector) * K + lane
        grad_bag += tl.load(cells, in_vector & (vector >= 0), 0.0)
    if PAIRS:
        in_vector &= tl.load(paired + tl.program_id(1))
        grad_pair = tl.load(grad_pairs + example * K + lane, in_vector, 0.0)
        grad_bag += grad_pair * tl.load(sums + example * WIDTH + lane, in_vector, 0.0)
    for item in range(tl.max(end - start)):
        entry = start + item
        row = tl.load(rows + entry, entry < end, 0).to(tl.int64)
        weight = tl.load(weights + entry, entry < end, 0.0)
        gradient = weight * grad_bag
        if PAIRS:
            embedding = tl.load(table + row * WIDTH + lane, (entry < end) & in_vector, 0.0)
            gradient -= weight * weight * grad_pair * embedding
        slot = tl.load(entry_of_row + row, entry < end, -1).to(tl.int64)
        # All examples share the embedding of a number, and atomic adds to one cell are serial.
        if tl.min(slot) == tl.max(slot):
            block_total = tl.sum(gradient, 0, keep_dims=True)
            first_cell = gradients + tl.max(slot) * WIDTH
            tl.atomic_add(first_cell + lane, block_total, lane < WIDTH, "relaxed")
        else:
            is_real = (entry < end) & (lane < WIDTH)
            tl.atomic_add(gradients + slot * WIDTH + lane, gradient, is_real, "relaxed")


@triton.jit
def _update(
    table,
    moments,
    last_steps,
    entry_of_row,
    rows,
    gradients,
    entries,
    number,
    learning_rate,
    epsilon,
    penalty,
    WIDTH: tl.constexpr,
    LANES: tl.constexpr,
    BLOCK: tl.constexpr,
):
    entry = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)[:, None]
    lane = tl.arange(0, LANES)[None, :]
    row = tl.load(rows + entry, entry < entries, 0).to(tl.int64)
    is_chosen = tl.load(entry_of_row + row, entry < entries, -1) == entry
    mask = is_chosen & (lane < WIDTH)
    missed = tl.load(number) - tl.load(last_steps + row, is_chosen, 0)
    weights, means = table + row * WIDTH + lane, moments + 2 * row * WIDTH + lane
    weight = tl.load(weights, mask, 0.0)
    gradient = tl.load(gradients + entry * WIDTH + lane, mask, 0.0) + penalty * missed * weight
    mean = _BETA1 * tl.load(means, mask, 0.0) + (1 - _BETA1) * gradient
    square = _BETA2 * tl.load(means + WIDTH, mask, 0.0) + (1 - _BETA2) * gradient * gradient
    change = tl.load(learning_rate) * mean / (tl.sqrt(square) + tl.load(epsilon))
    tl.store(weights, weight - change, mask)
    tl.store(means, mean, mask)
    tl.store(means + WIDTH, square, mask)
    tl.debug_barrier()  # every lane must read `last_steps` before it is overwritten
    tl.store(last_steps + row, tl.load(number), is_chosen)
