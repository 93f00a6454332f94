import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import SHALLOW, Network, Spec


class FM(Network):
    """A factorisation machine: a dot product for each pair of values (Rendle, 2010)."""

    needs = Needs(linear=True, pairs=True)
    defaults = SHALLOW
    tile_rows = 8192

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, batch: Embedded) -> Tensor:
        return self.bias + batch.linear + batch.pairs.sum(1)
