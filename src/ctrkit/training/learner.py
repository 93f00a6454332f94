"""The state that gradient steps build up, on any device."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.embedding.updates import Ftrl
from ctrkit.features.bags import Bags
from ctrkit.settings import Plan
from ctrkit.training.averaging import Average
from ctrkit.training.predictor import Predictor


class Learner(ABC):
    window_batches = 4  # the least that are shuffled together
    most_feeders = 2  # threads that each hold a window in memory
    reads_ahead = False  # whether the processor is free to prepare batches during a step
    _sparse: Any

    def __init__(self, predictor: Predictor, plan: Plan, epoch_rows: int) -> None:
        self.predictor, self._plan = predictor, plan
        self._average = Average(predictor, plan.averaging * epoch_rows)
        # Among sampled rows the odds of a click are higher, by this much and for every row alike.
        self._offset = predictor.offset - math.log(plan.kept_negatives)
        self._ftrl = None
        if plan.first_order_optimizer == "ftrl":
            self._ftrl = Ftrl(plan.ftrl_alpha, plan.l1, float(plan.batch_size))
        self._dense, self._dense_gradients = _flatten(predictor.network, predictor.device)
        self._dense_moments = self._dense.new_zeros(2, len(self._dense))
        self._steps = self._dense.new_zeros(1, dtype=torch.int32)

    @abstractmethod
    def batches(self, bags: Bags, labels: np.ndarray, weights: np.ndarray) -> Sequence[Any]:
        """Cut encoded rows into what `step` takes."""

    @abstractmethod
    def _descend(self, batch: Any, rate: float) -> int: ...

    def step(self, batch: Any, rate: float) -> int:
        """Descend the mean of the examples' weighted losses, and return their count."""
        if not self.predictor.network.training:
            self.predictor.network.train()
        examples = self._descend(batch, rate)
        self._average.advance(examples)
        return examples

    @property
    def averaged(self) -> Predictor:
        """The weights to validate and to save."""
        return self._average.predictor

    def settle(self) -> None:
        """Bring the average up to the last step."""
        self._average.catch_up()

    def resume_from_average(self) -> None:
        for live, mean in zip(self.predictor.tensors(), self.averaged.tensors(), strict=True):
            live.copy_(mean)

    def optimizer_state(self) -> dict[str, np.ndarray]:
        return {name: value.numpy(force=True) for name, value in self._optimizer_tensors().items()}

    def restore_optimizer(self, state: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._optimizer_tensors().items():
            tensor.copy_(torch.from_numpy(state[name]))

    def state(self) -> dict[str, Any]:
        state = {"live": self.predictor.state(), "optimizer": self.optimizer_state()}
        return state | {"average": self._average.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.predictor.restore(state["live"])
        self.restore_optimizer(state["optimizer"])
        self._average.restore(state["average"])

    def _optimizer_tensors(self) -> dict[str, Tensor]:
        return {
            "steps": self._steps,
            "table_moments": torch.as_tensor(self._sparse.moments),
            "table_last_steps": torch.as_tensor(self._sparse.last_steps),
            "network_moments": self._dense_moments,
        }

    def _backward(self, batch: Embedded, labels: Tensor, weights: Tensor) -> Tensor:
        is_bf16 = self._plan.precision == "bf16"
        with torch.autocast(labels.device.type, torch.bfloat16, enabled=is_bf16):
            loss = self.predictor.network.loss(batch, self._offset, labels, weights)
        loss.backward()
        return loss.detach()


def _flatten(network: nn.Module, device: torch.device) -> tuple[Tensor, Tensor]:
    """Move the weights into one array and their gradients into another, for one-call updates."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    # A GPU's fast matrix products need operands that start at a multiple of 16 bytes.
    sizes = [parameter.numel() + -parameter.numel() % 4 for parameter in parameters]
    weights, gradients = torch.zeros(2, sum(sizes), dtype=torch.float32, device=device)
    for parameter, *rooms in zip(
        parameters, weights.split(sizes), gradients.split(sizes), strict=True
    ):
        weight, gradient = (room[: parameter.numel()].view(parameter.shape) for room in rooms)
        parameter.data, parameter.grad = weight.copy_(parameter.data), gradient
    return weights, gradients
