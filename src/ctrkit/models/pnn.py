from typing import Literal

from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.errors import SettingsError
from ctrkit.models.base import Network, Spec, tile_rows_for
from ctrkit.models.layers.dense import Head, affine
from ctrkit.models.layers.pairs import Bilinear, Pairs

Form = Literal["libraries", "paper"]


class _PNN(Network):
    """An MLP whose first layer reads products of the fields beside the fields themselves."""

    def __init__(self, spec: Spec, products: nn.Module, count: int | None) -> None:
        """`products` returns `count` features, or one for each hidden unit if `count` is None."""
        super().__init__()
        self.products, self.mlp = products, spec.mlp(spec.width)
        self.mix = affine(count, spec.hidden[0], bias=False) if count else nn.Identity()
        self.head = Head(self.mlp.outputs)

    def forward(self, batch: Embedded) -> Tensor:
        first, *rest = self.mlp
        x = first(batch.flat) + self.mix(self.products(batch.vectors))
        for layer in rest:
            x = layer(x)
        return self.head(x)


class IPNN(_PNN):
    """A product network of inner products (Qu et al., 2016)."""

    def __init__(self, spec: Spec, *, form: Form = "libraries") -> None:
        units = _first_width(spec)
        if form == "paper":
            super().__init__(spec, RankOneInner(spec, units), None)
        else:
            products = PairwiseInner(spec.fields)
            super().__init__(spec, products, products.count)


class OPNN(_PNN):
    """A product network of outer products (Qu et al., 2016)."""

    def __init__(self, spec: Spec, *, form: Form = "libraries") -> None:
        _first_width(spec)
        if form == "paper":
            super().__init__(spec, SuperposedOuter(), spec.dim**2)
        else:
            products = KernelProduct(spec, "pair")
            super().__init__(spec, products, products.pairs.count)
            self.tile_rows = tile_rows_for(products.pairs.count * spec.dim)


class PairwiseInner(Pairs):
    """<e_i, e_j>: to [B, P]."""

    forward = Pairs.inner


class RankOneInner(nn.Module):
    """|sum_i theta_n[i] e_i|^2 for each hidden unit n: to [B, D]."""

    def __init__(self, spec: Spec, units: int) -> None:
        super().__init__()
        self.theta = affine(spec.fields, units).weight

    def forward(self, vectors: Tensor) -> Tensor:
        return (vectors.transpose(1, 2) @ self.theta.T).square().sum(1)


class KernelProduct(Bilinear):
    """e_j^T K_ij e_i: to [B, P]."""

    def forward(self, vectors: Tensor) -> Tensor:
        return super().forward(vectors).sum(1).T


class SuperposedOuter(nn.Module):
    """s s^T with s = sum_i e_i, so that an affine map of it is s^T W_n s: to [B, k k]."""

    def forward(self, vectors: Tensor) -> Tensor:
        total = vectors.sum(1)
        return (total[:, :, None] * total[:, None, :]).flatten(1)


def _first_width(spec: Spec) -> int:
    if not spec.hidden:
        raise SettingsError("hidden: a product network needs at least one hidden layer")
    return spec.hidden[0]
