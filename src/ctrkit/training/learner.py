"""One gradient step, and the state that steps build up."""

from typing import Any

import numpy as np
import torch
from torch import nn

from ctrkit.embedding import updates
from ctrkit.embedding.optimizer import TableOptimizer, Touched
from ctrkit.embedding.table import Embedded
from ctrkit.features.bags import Bags
from ctrkit.settings import Plan
from ctrkit.training.averaging import Average
from ctrkit.training.predictor import Predictor


class Learner:
    def __init__(self, predictor: Predictor, plan: Plan, epoch_rows: int) -> None:
        self.predictor, self._plan = predictor, plan
        self._average = Average(predictor, plan.averaging * epoch_rows)
        ftrl = None
        if plan.first_order_optimizer == "ftrl":
            ftrl = updates.Ftrl(plan.ftrl_alpha, plan.l1, float(plan.batch_size))
        self._sparse = TableOptimizer(predictor.table, ftrl)
        self._dense, self._dense_gradients = _flatten(predictor.network)
        self._dense_moments = np.zeros((2, len(self._dense)), np.float32)
        self._steps = np.zeros(1, np.int64)
        network = predictor.network
        self._tile_rows = plan.batch_size if network.mixes_rows else network.tile_rows

    def step(self, bags: Bags, labels: np.ndarray, weights: np.ndarray, rate: float) -> float:
        """Descend the weighted sum of the examples' losses, and return that sum."""
        network = self.predictor.network
        if not network.training:
            network.train()
        touched = self._sparse.touch(bags)
        loss = sum(
            self._backward(touched, tile, labels[span], weights[span])
            for span, tile in bags.split(self._tile_rows)
        )
        self._steps += 1
        step = updates.Step.at(int(self._steps[0]), rate, self._plan.penalty)
        self._sparse.update(touched, step)
        updates.update_dense(self._dense, self._dense_moments, self._dense_gradients, step)
        self._average.advance(bags.examples)
        return loss

    @property
    def averaged(self) -> Predictor:
        """The weights to validate and to save."""
        return self._average.predictor

    def settle(self) -> None:
        """Bring the average up to the last step."""
        self._average.catch_up()

    def resume_from_average(self) -> None:
        for live, mean in zip(self.predictor.arrays(), self.averaged.arrays(), strict=True):
            np.copyto(live, mean)

    def _backward(
        self, touched: Touched, bags: Bags, labels: np.ndarray, weights: np.ndarray
    ) -> float:
        lookup = self.predictor.table.look_up(bags)
        batch = Embedded(*(part.requires_grad_() for part in lookup.embedded))
        with torch.autocast("cpu", torch.bfloat16, enabled=self._plan.precision == "bf16"):
            targets = torch.from_numpy(labels), torch.from_numpy(weights)
            loss = self.predictor.network.loss(batch, self.predictor.offset, *targets)
        loss.backward()
        gradients = (torch.zeros_like(part) if part.grad is None else part.grad for part in batch)
        self._sparse.add_gradients(touched, lookup, Embedded(*gradients))
        return loss.item()

    def optimizer_state(self) -> dict[str, Any]:
        return {
            "steps": self._steps,
            "table_moments": self._sparse.moments,
            "table_last_steps": self._sparse.last_steps,
            "network_moments": self._dense_moments,
        }


def _flatten(network: nn.Module) -> tuple[np.ndarray, np.ndarray]:
    """Move the weights into one array and their gradients into another, for one-call updates."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    sizes = [parameter.numel() for parameter in parameters]
    weights, gradients = torch.zeros(2, sum(sizes), dtype=torch.float32)
    for parameter, weight, gradient in zip(
        parameters, weights.split(sizes), gradients.split(sizes), strict=True
    ):
        parameter.data = weight.view(parameter.shape).copy_(parameter.data)
        parameter.grad = gradient.view(parameter.shape)
    return weights.numpy(), gradients.numpy()
