from torch import Tensor

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec


class DNN(Network):
    """An MLP over the field vectors."""

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.deep = spec.mlp_logit(spec.width)

    def forward(self, batch: Embedded) -> Tensor:
        return self.deep(batch.flat)
