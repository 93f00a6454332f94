from typing import Literal

import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import SHALLOW, Network, Spec, require_two
from ctrkit.models.layers.dense import Head


class FwFM(Network):
    """FM with a learned strength for each pair of fields (Pan et al., 2018)."""

    plain_defaults = SHALLOW

    def __init__(self, spec: Spec, *, first_order: Literal["values", "fields"] = "values") -> None:
        super().__init__()
        require_two(spec.fields)
        self.needs = Needs(linear=first_order == "values", vectors=True)
        self.bias = nn.Parameter(torch.zeros(()))
        self.strengths = nn.Parameter(torch.ones(spec.fields, spec.fields))
        self.field_vectors = None if self.needs.linear else Head(spec.width)

    def forward(self, batch: Embedded) -> Tensor:
        first = self.field_vectors(batch.flat) if self.field_vectors else batch.linear
        vectors = batch.vectors.transpose(1, 2).contiguous()
        pairs = ((vectors @ self.strengths.triu(1)) * vectors).sum((1, 2))
        return self.bias + first + pairs
