from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.models.base import SHALLOW, Network, Spec


class LR(Network):
    """Logistic regression: one weight for each value."""

    needs = Needs(linear=True)
    defaults: Mapping[str, Any] = SHALLOW
    tile_rows = 8192

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.bias = nn.Parameter(torch.zeros(()))

    def forward(self, batch: Embedded) -> Tensor:
        return self.bias + batch.linear
