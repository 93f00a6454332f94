# mypy: ignore-errors
"""The same step as three Triton kernels, for Adam on tables that are not field-aware."""

from collections.abc import Iterator
from contextlib import contextmanager

import triton
import triton.language as tl

from ctrkit.embedding.device.optimizer import DeviceOptimizer
from ctrkit.embedding.device.packing import DeviceBags
from ctrkit.embedding.table import Embedded
from ctrkit.embedding.updates import BETA1, BETA2, Step

_CELLS = 512  # that one program works on
_KEEP1, _KEEP2 = tl.constexpr(BETA1), tl.constexpr(BETA2)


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
        asked = {"K": k, "VECTORS": needs.vectors, "PAIRS": needs.pairs, **sizes}
        grid = triton.cdiv(examples, block), len(bags.offsets)

        vectors = weights.new_zeros(examples, table.fields, k * needs.vectors)
        sums, squares = weights.new_zeros(2, examples, width)
        _pool[grid](*inputs, vectors, sums, squares, **asked)
        shown = slice(k * needs.pairs)
        pairs = (sums[:, shown].square() - squares[:, shown]) / 2
        batch = Embedded(sums[:, k:].squeeze(1), vectors, pairs)
        yield Embedded(*(part.requires_grad_() for part in batch))

        of_batch = tuple(part.contiguous() for part in batch.gradients())
        gradients = weights.new_zeros(len(bags.rows), width)
        _add_gradients[grid](*inputs, sums, of_batch, gradients, **asked)
        state = weights, self.moments, self.last_steps, self.entry_of_row
        _update[(triton.cdiv(len(bags.rows), block),)](
            *state, bags.rows, gradients, len(bags.rows), *step, **sizes
        )


@triton.jit
def _bounds(offsets, examples, BLOCK: tl.constexpr):
    """A block of examples, and where their bags of one field start and end."""
    example = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    own = offsets + tl.program_id(1) * (examples + 1) + example
    is_real = example < examples
    return example.to(tl.int64), tl.load(own, is_real, 0), tl.load(own + 1, is_real, 0)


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
    """The lane after a vector's K in `sums` takes the linear term."""
    offsets, rows, weights = bags
    vector_of_field, paired, examples, fields = layout
    example, start, end = _bounds(offsets, examples, BLOCK)
    lane = tl.arange(0, LANES)[None, :]
    total, square = tl.zeros((BLOCK, LANES), tl.float32), tl.zeros((BLOCK, LANES), tl.float32)
    for item in range(tl.max(end - start)):
        entry = start + item
        row = tl.load(rows + entry, entry < end, 0).to(tl.int64)
        tl.store(entry_of_row + row, entry, entry < end)
        found = tl.load(table + row * WIDTH + lane, (entry < end) & (lane < WIDTH), 0.0)
        found *= tl.load(weights + entry, entry < end, 0.0)
        total += found
        square += found * found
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
    of_batch,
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
    of_linear, of_vectors, of_pairs = of_batch
    example, start, end = _bounds(offsets, examples, BLOCK)
    lane = tl.arange(0, LANES)[None, :]
    is_shown = (start < end) & (lane < K)
    of_bag = tl.zeros((BLOCK, LANES), tl.float32)
    if WIDTH > K:
        of_bag += tl.where(lane == K, tl.load(of_linear + example, start < end, 0.0), 0.0)
    if VECTORS:
        vector = tl.load(vector_of_field + tl.program_id(1))
        cells = of_vectors + (example * fields + vector) * K + lane
        of_bag += tl.load(cells, is_shown & (vector >= 0), 0.0)
    if PAIRS:
        is_shown &= tl.load(paired + tl.program_id(1))
        of_pair = tl.load(of_pairs + example * K + lane, is_shown, 0.0)
        of_bag += of_pair * tl.load(sums + example * WIDTH + lane, is_shown, 0.0)
    for item in range(tl.max(end - start)):
        entry = start + item
        row = tl.load(rows + entry, entry < end, 0).to(tl.int64)
        weight = tl.load(weights + entry, entry < end, 0.0)
        gradient = weight * of_bag
        if PAIRS:
            found = tl.load(table + row * WIDTH + lane, (entry < end) & is_shown, 0.0)
            gradient -= weight * weight * of_pair * found
        slot = tl.load(entry_of_row + row, entry < end, -1).to(tl.int64)
        # Every example names the same rows for a number, and adding to one cell takes turns.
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
    rate,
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
    mean = _KEEP1 * tl.load(means, mask, 0.0) + (1 - _KEEP1) * gradient
    square = _KEEP2 * tl.load(means + WIDTH, mask, 0.0) + (1 - _KEEP2) * gradient * gradient
    tl.store(weights, weight - tl.load(rate) * mean / (tl.sqrt(square) + tl.load(epsilon)), mask)
    tl.store(means, mean, mask)
    tl.store(means + WIDTH, square, mask)
    tl.debug_barrier()  # the threads of a row's other lanes must have read its last step
    tl.store(last_steps + row, tl.load(number), is_chosen)
