import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec, by_target
from ctrkit.models.layers.dense import affine
from ctrkit.settings import Count, Sizes


class MMoE(Network):
    """Multi-task: shared expert MLPs, mixed by one gate for each target (Ma et al., 2018)."""

    predicts_several = True

    def __init__(self, spec: Spec, *, experts: Count = 3, tower: Sizes = (64,)) -> None:
        super().__init__()
        self.experts = nn.ModuleList(mlps := [spec.mlp(spec.width) for _ in range(experts)])
        self.gates = affine(spec.width, spec.targets * experts, bias=False)
        self.towers = nn.ModuleList(spec.mlp_logit(mlps[0].outputs, tower) for _ in spec.log_odds)
        self.biases = nn.Parameter(torch.tensor(spec.log_odds))

    def forward(self, batch: Embedded) -> Tensor:
        x0 = batch.flat
        outputs = torch.stack([expert(x0) for expert in self.experts], 1)  # [B, M, n]
        gates = self.gates(x0).unflatten(1, (len(self.towers), -1)).softmax(2)  # [B, T, M]
        mixed = (gates @ outputs).unbind(1)
        logits = torch.stack([tower(x) for tower, x in zip(self.towers, mixed, strict=True)], 1)
        return by_target(logits + self.biases)
