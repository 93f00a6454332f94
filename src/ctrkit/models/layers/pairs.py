"""Layers over the P pairs of fields i < j.

They put the batch axis last, where picking a field copies whole rows and every loop is long.
"""

from typing import Literal

import torch
from torch import Tensor, nn

from ctrkit.models.base import Spec, require_two
from ctrkit.models.layers.products import products


class Pairs(nn.Module):
    left: Tensor
    right: Tensor

    def __init__(self, fields: int) -> None:
        super().__init__()
        require_two(fields)
        left, right = torch.triu_indices(fields, fields, 1)
        self.register_buffer("left", left, persistent=False)
        self.register_buffer("right", right, persistent=False)
        self.count = len(left)

    def inner(self, vectors: Tensor) -> Tensor:
        """<e_i, e_j>: [B, F, k] to [B, P]."""
        columns = vectors.permute(2, 1, 0).contiguous()
        return products(columns, columns, self.left, self.right, summed=True)[0].T

    def products(self, vectors: Tensor) -> Tensor:
        """e_i * e_j: [B, F, k] to [k, P, B]."""
        columns = vectors.permute(2, 1, 0).contiguous()
        return products(columns, columns, self.left, self.right)


class Bilinear(nn.Module):
    """(W e_i) * e_j, with one W in all, for each left field, or for each pair: to [P, k, B]."""

    def __init__(self, spec: Spec, sharing: Literal["all", "field", "pair"]) -> None:
        super().__init__()
        self.pairs, self.per_pair = Pairs(spec.fields), sharing == "pair"
        count = {"all": 1, "field": spec.fields, "pair": self.pairs.count}[sharing]
        self.weight = nn.Parameter(torch.randn(count, spec.dim, spec.dim) / spec.dim**0.5)

    def forward(self, vectors: Tensor) -> Tensor:
        columns = vectors.permute(1, 2, 0).contiguous()
        left, right = self.pairs.left, self.pairs.right
        if self.per_pair:
            mapped = self.weight @ columns.index_select(0, left)
            left = torch.arange(len(left), device=left.device)
        else:
            mapped = self.weight @ columns
        crossed = products(mapped.flatten(1)[None], columns.flatten(1)[None], left, right)
        return crossed.view(-1, *columns.shape[1:])
