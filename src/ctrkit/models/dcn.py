from torch import Tensor

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec
from ctrkit.models.layers.cross import VectorCross
from ctrkit.models.layers.dense import Head
from ctrkit.settings import Count


class DCN(Network):
    """A cross network of vectors beside an MLP (Wang et al., 2017)."""

    def __init__(self, spec: Spec, *, cross_layers: Count = 3) -> None:
        super().__init__()
        self.cross, self.head = VectorCross(spec.width, cross_layers), Head(spec.width)
        self.deep = spec.mlp_logit(spec.width)

    def forward(self, batch: Embedded) -> Tensor:
        return self.head(self.cross(batch.flat)) + self.deep(batch.flat)
