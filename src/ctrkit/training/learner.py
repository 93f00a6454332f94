"""The state that gradient steps build up, on any device."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ctrkit._runtime.threads import map_ahead, map_in_rounds
from ctrkit.data.cache import RowCache, Window
from ctrkit.embedding.randomness import as_global_generator
from ctrkit.embedding.table import Embedded
from ctrkit.embedding.updates import Ftrl, Step
from ctrkit.ensemble.network import PER_EMBEDDING, NetworkMember, padded_sizes
from ctrkit.features.bags import Bags
from ctrkit.features.rows import Rows
from ctrkit.models.base import Network
from ctrkit.models.tracing import running
from ctrkit.settings import Plan
from ctrkit.training.averaging import Average

Task = tuple[Window, int]  # and the seed of its encoding
# Rows, a seed and threads to bags and targets: each target's labels, then their weights.
Encode = Callable[[Rows, int, int], tuple[Bags, np.ndarray]]


class Learner(ABC):
    window_batches = 4  # the least that are shuffled together
    most_feeders = 2  # threads that each hold a window in memory
    reads_ahead = False  # whether the CPU is free to prepare batches during a step
    _sparse: Any

    def __init__(
        self, member: NetworkMember, plan: Plan, epoch_rows: int, shift: float, device: torch.device
    ) -> None:
        """`shift` is added to the logits in training alone, since downsampling raised the odds."""
        self.live, self._plan, self._offset = member, plan, member.offset + shift
        self._average = Average(member, plan.averaging * epoch_rows)
        self._ftrl = None
        if plan.first_order_optimizer == "ftrl":
            self._ftrl = Ftrl(plan.ftrl_alpha, plan.l1, float(plan.batch_size))
        self._dense, self._dense_gradients = _flatten(member.network, device)
        self._dense_moments = self._dense.new_zeros(2, len(self._dense))
        self._steps = self._dense.new_zeros(1, dtype=torch.int32)
        # A user's network may draw from the global generator, as `nn.Dropout` does.
        self._drawing = nullcontext if _is_built_in(member.network) else as_global_generator

    def feed(
        self, cache: RowCache, tasks: Iterator[Task], encode: Encode, threads: int
    ) -> Generator[Sequence[Any]]:
        """For each window, the batches that `step` takes."""
        feeders = min(threads, self.most_feeders)

        def prepared(task: Task) -> Sequence[Any]:
            rows = cache.read(task[0])
            return self.batches(*encode(rows, task[1], threads // feeders)) if len(rows) else ()

        return (map_ahead if self.reads_ahead else map_in_rounds)(prepared, tasks, feeders)

    @abstractmethod
    def batches(self, bags: Bags, targets: np.ndarray) -> Sequence[Any]:
        """Cut encoded rows into what `step` takes."""

    @abstractmethod
    def _descend(self, batch: Any, rate: float) -> int: ...

    @abstractmethod
    def _next_step(self, rate: Any) -> Step: ...

    @abstractmethod
    def _update_dense(self, step: Step) -> None:
        """Step the network's weights, and clear their gradients."""

    def step(self, batch: Any, rate: float) -> int:
        """Descend the mean of the examples' weighted losses, and return their count."""
        if not self.live.network.training:
            self.live.network.train()
        examples = self._descend(batch, rate)
        self._average.advance(examples)
        return examples

    @property
    def averaged(self) -> NetworkMember:
        """The weights to validate and to save."""
        return self._average.mean

    def settle(self) -> None:
        """Bring the average up to the last step."""
        self._average.catch_up()

    def resume_from_average(self) -> None:
        for live, mean in zip(self.live.tensors(), self.averaged.tensors(), strict=True):
            live.copy_(mean)

    def optimizer_state(self) -> dict[str, np.ndarray]:
        state = {name: value.numpy(force=True) for name, value in self._optimizer_tensors().items()}
        return state | {name: self.live.gathered(state[name]) for name in PER_EMBEDDING}

    def restore_optimizer(self, state: Mapping[str, np.ndarray]) -> None:
        for name, tensor in self._optimizer_tensors().items():
            array = self.live.local_part(state[name]) if name in PER_EMBEDDING else state[name]
            tensor.copy_(torch.from_numpy(array))

    def state(self) -> dict[str, Any]:
        state = {"live": self.live.state(), "optimizer": self.optimizer_state()}
        return state | {"average": self._average.state()}

    def restore(self, state: dict[str, Any]) -> None:
        self.live.restore(state["live"])
        self.restore_optimizer(state["optimizer"])
        self._average.restore(state["average"])

    def _optimizer_tensors(self) -> dict[str, Tensor]:
        return {
            "steps": self._steps,
            "table_moments": torch.as_tensor(self._sparse.moments),
            "table_last_steps": torch.as_tensor(self._sparse.last_steps),
            "network_moments": self._dense_moments,
        }

    def _backward(self, batch: Embedded, targets: Tensor) -> Tensor:
        labels, weights = (half.T.squeeze(1) for half in targets.chunk(2))
        is_bf16 = self._plan.precision == "bf16"
        autocast = torch.autocast(labels.device.type, torch.bfloat16, enabled=is_bf16)
        with running():
            with self._drawing(), autocast:
                loss = self.live.network.loss(batch, self._offset, labels, weights)
            loss.backward()
        return loss.detach()


def _is_built_in(network: Network) -> bool:
    parts = (part for part in network.modules() if isinstance(part, Network))
    kinds = {kind for part in parts for kind in type(part).__mro__} - set(Network.__mro__)
    return all(kind.__module__.startswith("ctrkit.") for kind in kinds)


def _flatten(network: nn.Module, device: torch.device) -> tuple[Tensor, Tensor]:
    """Move the weights into one array and their gradients into another, for one-call updates."""
    parameters = [parameter for parameter in network.parameters() if parameter.requires_grad]
    sizes = padded_sizes(network)
    weights, gradients = torch.zeros(2, sum(sizes), dtype=torch.float32, device=device)
    for parameter, *rooms in zip(
        parameters, weights.split(sizes), gradients.split(sizes), strict=True
    ):
        weight, gradient = (room[: parameter.numel()].view(parameter.shape) for room in rooms)
        parameter.data, parameter.grad = weight.copy_(parameter.data), gradient
    return weights, gradients
