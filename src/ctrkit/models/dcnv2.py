from typing import Literal

from torch import Tensor

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec
from ctrkit.models.layers.cross import MatrixCross, MixtureCross
from ctrkit.models.layers.dense import Head
from ctrkit.settings import Count


class DCNV2(Network):
    """A cross network of matrices, beside or below an MLP (Wang et al., 2021)."""

    def __init__(
        self,
        spec: Spec,
        *,
        cross_layers: Count = 2,
        rank: Count | None = None,
        experts: Count | None = None,
        structure: Literal["parallel", "stacked"] = "parallel",
    ) -> None:
        super().__init__()
        self.cross = (
            MixtureCross(spec.width, cross_layers, rank or max(spec.width // 4, 1), experts)
            if experts
            else MatrixCross(spec.width, cross_layers, rank)
        )
        self.head = Head(spec.width) if structure == "parallel" else None
        self.deep = spec.mlp_logit(spec.width)

    def forward(self, batch: Embedded) -> Tensor:
        crossed = self.cross(batch.flat)
        return self.head(crossed) + self.deep(batch.flat) if self.head else self.deep(crossed)
