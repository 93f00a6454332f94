from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import Network, Spec, require_two
from ctrkit.models.layers.dense import BatchNorm, Dropout
from ctrkit.settings import Rate


class NFM(Network):
    """An MLP over FM's pair term, kept as a vector (He and Chua, 2017)."""

    needs = Needs(linear=True, pairs=True)

    def __init__(self, spec: Spec, *, pair_dropout: Rate = 0.0) -> None:
        super().__init__()
        require_two(spec.fields)
        self.norm = BatchNorm(spec.dim) if spec.batch_norm else nn.Identity()
        self.dropout = Dropout(pair_dropout)
        self.deep = spec.mlp_logit(spec.dim)

    def forward(self, batch: Embedded) -> Tensor:
        return batch.linear + self.deep(self.dropout(self.norm(batch.pairs)))
