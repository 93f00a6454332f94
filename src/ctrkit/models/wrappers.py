"""Wrappers that transform the input of any network."""

from torch import Tensor

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network


class Wrapper(Network):
    def __init__(self, inner: Network) -> None:
        super().__init__()
        self.inner = inner
        self.needs, self.replayable, self.tile_rows = inner.needs, inner.replayable, inner.tile_rows
        self.is_funnel = inner.is_funnel

    @property
    def mixes_rows(self) -> bool:
        return self.inner.mixes_rows

    def forward(self, batch: Embedded) -> Tensor:
        return self.inner(self.shown(batch))

    def loss(self, batch: Embedded, offset: float, labels: Tensor, weights: Tensor) -> Tensor:
        return self.inner.loss(self.shown(batch), offset, labels, weights)

    def shown(self, batch: Embedded) -> Embedded:
        raise NotImplementedError


class Damped(Wrapper):
    """Scales down the linear and pair terms, whose noise under Adam grows with the field count."""

    def __init__(self, inner: Network, factor: float) -> None:
        super().__init__(inner)
        self._factor = factor

    def shown(self, batch: Embedded) -> Embedded:
        return Embedded(batch.linear * self._factor, batch.vectors, batch.pairs * self._factor**2)
