from torch import Tensor

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import SHALLOW, Network
from ctrkit.models.lr import LR


class FM(LR):
    """A factorisation machine: a dot product for each pair of values (Rendle, 2010)."""

    needs = Needs(linear=True, pairs=True)
    # With piecewise-linear and target encodings, the pair term overshoots at a high learning rate.
    defaults, plain_defaults = Network.defaults, SHALLOW

    def forward(self, batch: Embedded) -> Tensor:
        return self.bias + batch.linear + batch.pairs.sum(1)
