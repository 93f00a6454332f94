from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec
from ctrkit.models.layers.dense import Dropout, Head, affine
from ctrkit.settings import Count


class MaskNet(Network):
    """Blocks that multiply their input by a mask made from the row (Wang et al., 2021)."""

    def __init__(
        self,
        spec: Spec,
        *,
        structure: Literal["serial", "parallel"] = "serial",
        blocks: Count = 3,
        block_dim: Count = 64,
        mask_ratio: Count = 1,
    ) -> None:
        super().__init__()
        self.serial = structure == "serial"
        self.norm = nn.GroupNorm(spec.fields, spec.width)  # a layer norm for each field
        if self.serial:
            sizes = list(pairwise((spec.width, *spec.hidden)))
            self.top: nn.Module = Head((spec.width, *spec.hidden)[-1])
        else:
            sizes = [(spec.width, block_dim)] * blocks
            self.top = spec.mlp_logit(blocks * block_dim)
        self.blocks = nn.ModuleList(MaskBlock(spec, *size, mask_ratio) for size in sizes)

    def forward(self, batch: Embedded) -> Tensor:
        x = self.norm(batch.flat)
        if not self.serial:
            return self.top(torch.cat([block(x, batch.flat) for block in self.blocks], 1))
        for block in self.blocks:
            x = block(x, batch.flat)
        return self.top(x)


class MaskBlock(nn.Module):
    """ReLU(LayerNorm(W (mask(x0) * v))): [B, inputs] to [B, outputs]."""

    def __init__(self, spec: Spec, inputs: int, outputs: int, ratio: int) -> None:
        super().__init__()
        inner = ratio * inputs
        self.mask = nn.Sequential(nn.Linear(spec.width, inner), nn.ReLU(), nn.Linear(inner, inputs))
        self.hidden = nn.Sequential(
            affine(inputs, outputs, bias=False),
            nn.LayerNorm(outputs),
            nn.ReLU(),
            Dropout(spec.dropout),
        )

    def forward(self, v: Tensor, x0: Tensor) -> Tensor:
        return self.hidden(self.mask(x0) * v)
