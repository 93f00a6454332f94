from itertools import pairwise

import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded, Needs
from ctrkit.errors import SettingsError
from ctrkit.models.base import Network, Spec, tile_rows_for
from ctrkit.models.layers.dense import Head, affine
from ctrkit.models.layers.products import products
from ctrkit.settings import Sizes


class XDeepFM(Network):
    """A compressed interaction network beside an MLP (Lian et al., 2018)."""

    needs = Needs(linear=True, vectors=True)

    def __init__(self, spec: Spec, *, cin: Sizes = (32, 32)) -> None:
        super().__init__()
        if not cin:
            raise SettingsError("cin: give at least one layer's number of maps")
        self.cin, self.head = CIN(spec.fields, cin), Head(sum(cin))
        self.deep = spec.mlp_logit(spec.width)
        self.tile_rows = tile_rows_for(spec.width * max((spec.fields // 2 + 1, *cin[:-2])))

    def forward(self, batch: Embedded) -> Tensor:
        return batch.linear + self.head(self.cin(batch.vectors)) + self.deep(batch.flat)


class CIN(nn.Module):
    """X_l[h] = sum_{a,j} W_l[h, a, j] X_{l-1}[a] * e_j, each summed over k: to [B, all maps]."""

    def __init__(self, fields: int, maps: Sizes) -> None:
        super().__init__()
        self.layers = nn.ParameterList(
            affine(before * fields, after).weight for before, after in pairwise((fields, *maps))
        )

    def forward(self, vectors: Tensor) -> Tensor:
        *inner, last = self.layers
        fields = vectors.shape[1]
        columns = x = vectors.permute(1, 2, 0).flatten(1)  # [F, k B]
        maps, pooled = vectors, []
        for weight in inner:
            cube = weight.unflatten(1, (-1, fields))
            if x is columns:  # e_a * e_j is e_j * e_a, so half of the products will do
                left, right = torch.triu_indices(fields, fields, device=x.device)
                cube = cube + cube.transpose(1, 2).triu(1)
            else:
                places = torch.arange(len(x) * fields, device=x.device)
                left, right = places // fields, places % fields
            weight = cube.flatten(1).index_select(1, left * fields + right)
            x = weight @ products(x[None], columns[None], left, right)[0]
            maps = x.unflatten(1, (vectors.shape[2], -1)).permute(2, 0, 1).contiguous()
            pooled.append(maps.sum(2))
        # The last maps are only summed, so the sum over k can come before the weights.
        pooled.append((maps @ vectors.transpose(1, 2)).flatten(1) @ last.T)
        return torch.cat(pooled, 1)
