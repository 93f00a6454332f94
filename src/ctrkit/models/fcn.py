import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.errors import SettingsError
from ctrkit.models.base import Network, Spec, cross_entropy
from ctrkit.models.layers.dense import Dropout, Head, affine
from ctrkit.settings import Count


class FCN(Network):
    """A linear and an exponential cross network, with no MLP (Li et al., 2024)."""

    mixes_rows = True  # each branch's weight in the loss comes from the whole batch

    def __init__(
        self, spec: Spec, *, linear_layers: Count = 3, exponential_layers: Count = 3
    ) -> None:
        super().__init__()
        if spec.dim % 2:
            raise SettingsError(f"embedding_dim: fcn needs an even size, not {spec.dim}")
        self.linear = Branch(spec, linear_layers, exponential=False)
        self.exponential = Branch(spec, exponential_layers, exponential=True)

    def branches(self, batch: Embedded) -> tuple[Tensor, Tensor]:
        x0 = torch.cat([half.flatten(1) for half in batch.vectors.chunk(2, 2)], 1)
        return self.linear(x0), self.exponential(x0)

    def forward(self, batch: Embedded) -> Tensor:
        first, second = self.branches(batch)
        return (first + second) / 2

    def loss(self, batch: Embedded, offset: float, labels: Tensor, weights: Tensor) -> Tensor:
        """Return the joint loss, plus each branch's loss weighted by how far it exceeds that."""
        first, second = self.branches(batch)
        joint, *branch_losses = (
            cross_entropy(logits + offset, labels, weights)
            for logits in ((first + second) / 2, first, second)
        )
        return joint + sum((loss - joint).relu() * loss for loss in branch_losses)


class Branch(nn.Module):
    """x_{l+1} = (x_l or x0) * ([h; h * ReLU(LayerNorm(h))] + b) + x_l with h = W x_l: to [B]."""

    def __init__(self, spec: Spec, layers: int, *, exponential: bool) -> None:
        super().__init__()
        half, self.exponential = spec.width // 2, exponential
        self.maps = nn.ModuleList(affine(spec.width, half, bias=False) for _ in range(layers))
        self.norms = nn.ModuleList(nn.LayerNorm(half) for _ in range(layers))
        self.biases = nn.Parameter(torch.rand(layers, spec.width))
        self.dropout, self.head = Dropout(spec.dropout), Head(spec.width)

    def forward(self, x0: Tensor) -> Tensor:
        x = x0
        for project, norm, bias in zip(self.maps, self.norms, self.biases, strict=True):
            h = project(x)
            crossed = torch.cat([h, h * norm(h).relu()], 1) + bias
            x = self.dropout(torch.addcmul(x, x if self.exponential else x0, crossed))
        return self.head(x)
