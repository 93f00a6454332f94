import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec, tile_rows_for
from ctrkit.models.layers.attention import self_attention
from ctrkit.models.layers.dense import Head, affine
from ctrkit.settings import Count


class AutoInt(Network):
    """Self-attention among the fields, alone or beside an MLP (Song et al., 2019)."""

    def __init__(
        self,
        spec: Spec,
        *,
        attention_layers: Count = 3,
        heads: Count = 2,
        head_dim: Count = 32,
        mlp: bool = True,
    ) -> None:
        super().__init__()
        width = heads * head_dim
        sizes = [spec.dim] + [width] * (attention_layers - 1)
        self.layers = nn.Sequential(*(Interacting(size, heads, head_dim) for size in sizes))
        self.head = Head(spec.fields * width)
        self.deep = spec.mlp_logit(spec.width) if mlp else None
        self.tile_rows = tile_rows_for(4 * width * spec.fields)

    def forward(self, batch: Embedded) -> Tensor:
        attended = self.layers(batch.vectors.permute(2, 1, 0).contiguous())
        logits = self.head(attended.flatten(0, 1).T)
        return logits + self.deep(batch.flat) if self.deep else logits


class Interacting(nn.Module):
    """ReLU([softmax(Q K^T) V of every head] + X Wr): [n, F, B] to [H t, F, B]."""

    def __init__(self, inputs: int, heads: int, head_dim: int) -> None:
        super().__init__()
        self.qkv = affine(inputs, 3 * heads * head_dim).weight
        self.residual = affine(inputs, heads * head_dim).weight
        self.heads = heads

    def forward(self, x: Tensor) -> Tensor:
        qkv = (self.qkv @ x.flatten(1)).view(3, self.heads, -1, *x.shape[1:])
        attended = self_attention(qkv.float()).flatten(0, 1).flatten(1)
        return torch.addmm(attended, self.residual, x.flatten(1)).relu_().view(-1, *x.shape[1:])
