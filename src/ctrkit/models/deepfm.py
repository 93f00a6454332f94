from torch import Tensor

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import Network, Spec


class DeepFM(Network):
    """A factorisation machine and an MLP over the same vectors (Guo et al., 2017)."""

    def __init__(self, spec: Spec, *, numbers_in_pairs: bool = True) -> None:
        super().__init__()
        self.needs = Needs(linear=True, vectors=True, pairs=True, numbers_in_pairs=numbers_in_pairs)
        self.deep = spec.mlp_logit(spec.width)

    def forward(self, batch: Embedded) -> Tensor:
        return batch.linear + batch.pairs.sum(1) + self.deep(batch.flat)
