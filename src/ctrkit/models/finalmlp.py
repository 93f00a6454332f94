import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.errors import SettingsError
from ctrkit.models.base import Network, Spec
from ctrkit.models.layers.dense import Head, Pick, affine
from ctrkit.settings import Count, Names, Sizes


class FinalMLP(Network):
    """Two gated MLPs, joined by a bilinear head (Mao et al., 2023)."""

    def __init__(
        self,
        spec: Spec,
        *,
        second_hidden: Sizes = (128,),
        heads: Count = 1,
        gate_dim: Count = 64,
        first_context: Names = (),
        second_context: Names = (),
    ) -> None:
        super().__init__()
        self.first_gate = Gate(spec, first_context, gate_dim)
        self.second_gate = Gate(spec, second_context, gate_dim)
        self.first, self.second = spec.mlp(spec.width), spec.mlp(spec.width, second_hidden)
        self.fusion = Fusion(self.first.outputs, self.second.outputs, heads)

    def forward(self, batch: Embedded) -> Tensor:
        first = self.first(self.first_gate(batch.vectors) * batch.flat)
        second = self.second(self.second_gate(batch.vectors) * batch.flat)
        return self.fusion(first, second)


class Gate(nn.Module):
    """2 sigmoid(network(c)), where c is the context's vectors or else a learned constant."""

    def __init__(self, spec: Spec, context: Names, width: int) -> None:
        super().__init__()
        fields = spec.fields_of(context)
        self.pick = Pick(fields) if fields else None
        self.constant = nn.Parameter(torch.zeros(1, spec.dim))
        inputs = spec.dim * max(len(fields), 1)
        self.network = nn.Sequential(nn.Linear(inputs, width), nn.ReLU(), affine(width, spec.width))

    def forward(self, vectors: Tensor) -> Tensor:
        context = self.pick(vectors).flatten(1) if self.pick else self.constant
        return 2 * self.network(context).sigmoid()


class Fusion(nn.Module):
    """b + <w_1, x> + <w_2, y> + sum_h x_h^T M_h y_h: to [B]."""

    def __init__(self, first: int, second: int, heads: int) -> None:
        super().__init__()
        if first % heads or second % heads:
            raise SettingsError(
                f"heads: {heads} must divide both last widths, {first} and {second}"
            )
        self.first, self.second = Head(first), Head(second)
        shape = heads, first // heads, second // heads
        self.bilinear = nn.Parameter(torch.randn(shape) / (first * second) ** 0.5)

    def forward(self, x: Tensor, y: Tensor) -> Tensor:
        pieces = x.unflatten(1, (len(self.bilinear), -1)).transpose(0, 1)
        mapped = (pieces @ self.bilinear).transpose(0, 1).flatten(1)
        return self.first(x) + self.second(y) + (mapped * y).float().sum(1)
