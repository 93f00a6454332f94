import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.models.base import Network, Spec, by_target


class ESMM(Network):
    """For events that each imply the last: a tower for each one given that (Ma et al., 2018)."""

    predicts_several = is_funnel = True

    def __init__(self, spec: Spec) -> None:
        super().__init__()
        self.towers = nn.ModuleList(spec.mlp_logit(spec.width) for _ in spec.log_odds)
        rates = torch.tensor(spec.log_odds).sigmoid()
        self.biases = nn.Parameter((rates / torch.cat([torch.ones(1), rates[:-1]])).logit(1e-6))

    def forward(self, batch: Embedded) -> Tensor:
        """The logits of the running product of the towers' probabilities."""
        conditional = torch.stack([tower(batch.flat) for tower in self.towers], 1) + self.biases
        logits = [conditional[:, 0]]
        for z in conditional.unbind(1)[1:]:
            # 1 / (p q) - 1 = (1 + exp(-y)) (1 + exp(-z)) - 1, in which no term underflows.
            logits.append(-torch.stack([-logits[-1], -z, -logits[-1] - z], 1).logsumexp(1))
        return by_target(torch.stack(logits, 1))
