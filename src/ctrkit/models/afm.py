import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import SHALLOW, Network, Spec, tile_rows_for
from ctrkit.models.layers.dense import Dropout, affine
from ctrkit.models.layers.pairs import Pairs
from ctrkit.settings import Count, Rate


class AFM(Network):
    """FM whose pairs are weighted by attention (Xiao et al., 2017)."""

    needs = Needs(linear=True, vectors=True)
    defaults = SHALLOW

    def __init__(
        self, spec: Spec, *, attention_dim: Count = 8, attention_dropout: Rate = 0.0
    ) -> None:
        super().__init__()
        self.pairs = Pairs(spec.fields)
        self.attention = affine(spec.dim, attention_dim)
        self.score = affine(attention_dim, 1, bias=False)
        self.dropout = Dropout(attention_dropout)
        self.projection = nn.Parameter(torch.ones(1, spec.dim))
        self.bias = nn.Parameter(torch.zeros(()))
        self.tile_rows = tile_rows_for(self.pairs.count * max(spec.dim, attention_dim))

    def forward(self, batch: Embedded) -> Tensor:
        products = self.pairs.products(batch.vectors).flatten(1)  # [k, P B]
        hidden = torch.addmm(self.attention.bias[:, None], self.attention.weight, products).relu_()
        scores = (self.score.weight @ hidden).view(self.pairs.count, -1)
        # Projecting each pair first spares the pooled vector.
        values = (self.projection @ products).view(self.pairs.count, -1)
        attended = (self.dropout(scores.float().softmax(0)) * values).sum(0)
        return self.bias + batch.linear + attended
