from typing import Literal

import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import Network, Spec, tile_rows_for
from ctrkit.models.layers.dense import affine
from ctrkit.models.layers.pairs import Bilinear
from ctrkit.settings import Count


class FiBiNET(Network):
    """Bilinear pairs of the fields, plain and reweighted, into an MLP (Huang et al., 2019)."""

    needs = Needs(linear=True, vectors=True)

    def __init__(
        self,
        spec: Spec,
        *,
        bilinear: Literal["all", "field", "pair"] = "field",
        reduction: Count = 3,
    ) -> None:
        super().__init__()
        squeezed = max(1, spec.fields // reduction)
        self.excite = nn.Sequential(
            affine(spec.fields, squeezed, bias=False),
            nn.ReLU(),
            affine(squeezed, spec.fields, bias=False),
            nn.ReLU(),
        )
        self.plain, self.reweighted = Bilinear(spec, bilinear), Bilinear(spec, bilinear)
        width = 2 * self.plain.pairs.count * spec.dim
        self.deep = spec.mlp_logit(width)
        self.tile_rows = tile_rows_for(width // 3)

    def forward(self, batch: Embedded) -> Tensor:
        importance = self.excite(batch.vectors.mean(2))[:, :, None]
        pairs = self.plain(batch.vectors), self.reweighted(importance * batch.vectors)
        return batch.linear + self.deep(torch.cat(pairs).flatten(0, 1).T)
