from types import MappingProxyType

import torch
from torch import Tensor

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec
from ctrkit.models.layers.dense import Pick
from ctrkit.models.layers.pairs import Pairs
from ctrkit.settings import Sizes


class DLRM(Network):
    """Dot products of the categories and one vector for all numbers (Naumov et al., 2019)."""

    # Categories reach the top only through products, which would vanish if they started tiny.
    defaults = MappingProxyType({"initial_deviation": 0.1})

    def __init__(self, spec: Spec, *, bottom: Sizes = (64,)) -> None:
        super().__init__()
        numbers = [field for field, number in enumerate(spec.is_number) if number]
        categories = [field for field, number in enumerate(spec.is_number) if not number]
        self.numbers, self.categories = Pick(numbers), Pick(categories)
        self.bottom = spec.mlp(len(numbers) * spec.dim, (*bottom, spec.dim)) if numbers else None
        vectors = len(categories) + bool(numbers)
        self.pairs = Pairs(vectors) if categories else None
        self.top = spec.mlp_logit(vectors * (vectors - 1) // 2 + spec.dim * bool(numbers))

    def forward(self, batch: Embedded) -> Tensor:
        vectors, features = batch.vectors, []
        if self.bottom:
            features.append(self.bottom(self.numbers(vectors).flatten(1)))
            vectors = torch.cat([features[0][:, None], self.categories(vectors)], 1)
        if self.pairs:
            features.append(self.pairs.inner(vectors))
        return self.top(torch.cat(features, 1))
