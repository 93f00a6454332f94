"""Packing batches for one upload, padded to a few shapes so that CUDA graphs can be reused."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.bags import Bags

_SHAPE_BITS = 6  # leading bits that a padded size keeps, so padding is at most 3%


class DeviceBags(NamedTuple):
    """`Bags` as tensors. The offsets start at 0, and entries past the last one have weight 0."""

    offsets: Tensor
    rows: Tensor
    weights: Tensor

    @property
    def examples(self) -> int:
        return self.offsets.shape[1] - 1


class Shape(NamedTuple):
    fields: int
    examples: int
    entries: int
    extras: int

    @property
    def sizes(self) -> list[int]:
        """The lengths of a record's parts. The last is padding that aligns the next record."""
        sizes = [self.entries] * 2 + [self.extras * self.examples]
        sizes.append(self.fields * (self.examples + 1))
        return [*sizes, -sum(sizes) % 4]


class Packed(NamedTuple):
    """A batch as one run of 4-byte cells, padded with repeats of its first examples."""

    record: Tensor
    shape: Shape
    examples: int  # before padding

    def unpack(self) -> tuple[DeviceBags, Tensor]:
        """Return views of the bags and of the extras, which are 0 for padding examples."""
        shape = self.shape
        rows, weights, extras, offsets, _ = self.record.split(shape.sizes)
        bags = DeviceBags(offsets.view(shape.fields, -1), rows, weights.view(torch.float32))
        return bags, extras.view(torch.float32).view(shape.extras, shape.examples)


def pack(bags: Bags, extras: np.ndarray, most: int, device: torch.device) -> list[Packed]:
    """Start uploading the batches of `bags.split(most)`, each with its columns of `extras`."""
    bounds = bags.bounds(most)
    starts, counts = bounds[:-1], np.diff(bounds)
    examples = _rounded_up(int(counts.max()))
    ends = bags.offsets[:, bounds[1:]] + bags.offsets[:, starts + examples - counts].astype(int)
    entries = (ends - 2 * bags.offsets[:, starts].astype(int)).sum(0).max()
    shape = Shape(len(bags.offsets), examples, _rounded_up(int(entries)), len(extras))
    size = len(starts), sum(shape.sizes)
    records = torch.empty(size, dtype=torch.int32, pin_memory=device.type == "cuda")
    cells = bags.offsets, bags.rows, bags.weights.view(np.int32), extras.view(np.int32)
    _fill(*cells, bounds, examples, shape.entries, records.numpy())
    uploaded = records.to(device, non_blocking=True)
    return [Packed(record, shape, n) for record, n in zip(uploaded, counts.tolist(), strict=True)]


def _rounded_up(size: int) -> int:
    unit = 1 << max(size.bit_length() - _SHAPE_BITS, 0)
    return -(-size // unit) * unit


@kernel
def _fill(
    offsets: Any,
    rows: Any,
    weights: Any,
    extras: Any,
    bounds: Any,
    examples: int,
    entries: int,
    records: Any,
) -> None:
    for batch in range(len(records)):
        record, start, count = records[batch], bounds[batch], bounds[batch + 1] - bounds[batch]
        filled, at = 0, 2 * entries
        for extra in extras:
            _copy(extra[start : start + count], record[at:], 0)
            record[at + count : at + examples] = 0
            at += examples
        for bag_starts in offsets:
            for run in (count, examples - count):
                first, last = bag_starts[start], bag_starts[start + run]
                _copy(bag_starts[start : start + run + 1], record[at:], filled - first)
                _copy(rows[first:last], record[filled:], 0)
                _copy(weights[first:last], record[entries + filled :], 0)
                filled, at = filled + last - first, at + run
            at += 1
        # Padding entries repeat an embedding of the batch, so that no other is updated.
        record[filled:entries] = record[0] if filled else 0
        record[entries + filled : 2 * entries] = 0


@kernel
def _copy(source: Any, target: Any, shift: int) -> None:
    for at in range(unsigned(len(source))):
        target[at] = source[at] + shift
