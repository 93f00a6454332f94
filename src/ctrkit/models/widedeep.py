from torch import Tensor

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import Network, Spec


class WideDeep(Network):
    """A linear model over values and their --crosses, beside an MLP (Cheng et al., 2016)."""

    needs = Needs(linear=True, vectors=True)

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.deep = spec.mlp_logit(spec.width)

    def forward(self, batch: Embedded) -> Tensor:
        return batch.linear + self.deep(batch.flat)
