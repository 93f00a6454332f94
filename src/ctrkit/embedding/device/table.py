"""The embedding lookup as PyTorch operations."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from ctrkit.embedding.device.packing import DeviceBags, pack
from ctrkit.embedding.table import Embedded, Table
from ctrkit.features.bags import Bags

_TILES_AT_ONCE = 8  # a network's tile is sized for the CPU cache


class DeviceTable:
    def __init__(self, table: Table, device: torch.device) -> None:
        self.needs, self.dim, self.fields = table.needs, table.dim, table.fields
        self.weights = torch.from_numpy(table.weights).to(device)
        self.vector_of_field, self.paired = (torch.tensor(a, device=device) for a in table.layout)

    def tiles(self, bags: Bags, rows: int) -> Iterator[Embedded]:
        no_extras = np.empty((0, bags.examples), np.float32)
        for packed in pack(bags, no_extras, _TILES_AT_ONCE * rows, self.weights.device):
            tile, _ = packed.unpack()
            embedded = self.pool(self.weights.index_select(0, tile.rows), tile)
            yield Embedded(*(part[: packed.examples] for part in embedded))

    def pool(self, embeddings: Tensor, bags: DeviceBags) -> Embedded:
        """Pool `embeddings`, which has one for each entry of `bags`."""
        needs, examples, k = self.needs, bags.examples, self.dim
        entries = torch.arange(len(embeddings), dtype=torch.int32, device=embeddings.device)
        bag = torch.searchsorted(bags.offsets[:, 1:].flatten()[:-1], entries, right=True)
        field, example = bag // examples, bag % examples
        weighted = embeddings * bags.weights[:, None]

        def total(values: Tensor, places: Tensor, each: int = 1) -> Tensor:
            sums = values.new_zeros(examples * each, values.shape[1]).index_add_(0, places, values)
            return sums.view(examples, each, values.shape[1])

        first_order = weighted[:, weighted.shape[1] - needs.linear :]
        latent = weighted[:, : weighted.shape[1] - needs.linear]
        vectors, pairs = latent.new_empty(examples, self.fields, 0), latent.new_empty(examples, 0)
        if needs.vectors or needs.field_aware:
            # One more vector takes the fields that reach only the linear term.
            places = example * (self.fields + 1) + self.vector_of_field[field] % (self.fields + 1)
            pooled = total(latent, places, self.fields + 1)[:, :-1]
        if needs.vectors:
            vectors = pooled.contiguous()
        if needs.field_aware:
            e = pooled.unflatten(2, (self.fields, k)).permute(0, 3, 1, 2)
            pairs = (e * e.mT).triu(1).sum((2, 3))
        elif needs.pairs:
            e = latent * self.paired[field, None]
            pairs = (total(e, example).square() - total(e.square(), example))[:, 0] / 2
        return Embedded(total(first_order, example)[:, 0].squeeze(1), vectors, pairs)
