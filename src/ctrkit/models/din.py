from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec, tile_rows_for
from ctrkit.models.dnn import DNN
from ctrkit.models.layers.dense import Pick, affine
from ctrkit.models.wrappers import Wrapper

_UNITS = 32
_CHANCE_COSINE = 0.4


class DIN(DNN):
    """An MLP over the fields, with attention on each history (Zhou et al., 2018)."""

    finds_histories = True


class Attended(NamedTuple):
    length: int  # of the history
    candidate: int  # its field


class Attention(nn.Module):
    """sum_t MLP([q; s_t; q - s_t; q * s_t]) s_t: [B, k] and [B, T, k] to [B, k].

    The MLP sees q and s_t at a root mean square of 1, since a product of the table's small
    vectors would vanish. An empty place holds a zero vector, so it adds nothing.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.hidden, self.out = affine(4 * dim, _UNITS), affine(_UNITS, 1)
        # One unit starts as the cosine's excess over what chance gives, and the rest start quiet.
        with torch.no_grad():
            self.hidden.weight[0] = (torch.arange(4 * dim) >= 3 * dim) / dim
            self.hidden.bias[0] = -_CHANCE_COSINE
            self.out.weight.mul_(0.1)[0, 0] = 1

    def forward(self, query: Tensor, items: Tensor) -> Tensor:
        w_query, w_item, w_gap, w_product = self.hidden.weight.chunk(4, 1)
        query, keys = (
            x * (x.square().mean(-1, keepdim=True) + 1e-8).rsqrt() for x in (query, items)
        )
        # Regrouped, the query's part is computed once, and the gap's not at all.
        once = nn.functional.linear(query, w_query + w_gap, self.hidden.bias)
        per_item = torch.cat([keys, keys * query[:, None]], 2)
        hidden = nn.functional.linear(per_item, torch.cat([w_item - w_gap, w_product], 1))
        return (self.out(hidden.add_(once[:, None]).relu_()) * items).sum(1)


class Attending(Wrapper):
    """Shows any network one more field for each history, whose items follow the other vectors."""

    def __init__(self, inner: Network, spec: Spec, histories: Sequence[Attended]) -> None:
        super().__init__(inner)
        self._histories, self.needs = histories, replace(inner.needs, vectors=True)
        self.attentions = nn.ModuleList(Attention(spec.dim) for _ in histories)
        self._sizes = [spec.fields - len(histories), *(history.length for history in histories)]
        self.tile_rows = min(inner.tile_rows, tile_rows_for(_UNITS * max(self._sizes[1:])))
        numbers = spec.is_number[: self._sizes[0]]
        self.paired = Pick(
            [f for f, n in enumerate(numbers) if self.needs.numbers_in_pairs or not n]
        )

    def shown(self, batch: Embedded) -> Embedded:
        fields, *histories = batch.vectors.split(self._sizes, 1)
        pooled = [
            # An item weighs 1 / length in the table's sums.
            attend(fields[:, history.candidate], items * history.length).float()
            for attend, history, items in zip(
                self.attentions, self._histories, histories, strict=True
            )
        ]
        pairs = batch.pairs
        if self.needs.pairs:
            others = self.paired(fields).sum(1)
            for vector in pooled:
                pairs, others = pairs + vector * others, others + vector
        return Embedded(batch.linear, torch.cat([fields, torch.stack(pooled, 1)], 1), pairs)
