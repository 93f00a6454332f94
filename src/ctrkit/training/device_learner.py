"""A gradient step in PyTorch operations, which a GPU records once and then replays."""

from typing import Any

import numpy as np
import torch

from ctrkit.embedding.device.optimizer import DeviceOptimizer, adam
from ctrkit.embedding.device.packing import Packed, Shape, pack
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.embedding.devices import has_triton
from ctrkit.embedding.updates import Step
from ctrkit.ensemble.network import NetworkMember
from ctrkit.errors import DivergedError
from ctrkit.features.bags import Bags
from ctrkit.settings import Plan
from ctrkit.training.learner import Learner


class DeviceLearner(Learner):
    """Also runs on the CPU, where the tests hold it against the kernels."""

    window_batches = 16
    most_feeders = 12
    reads_ahead = True

    def __init__(
        self, member: NetworkMember, plan: Plan, epoch_rows: int, shift: float, device: torch.device
    ) -> None:
        super().__init__(member.to(device), plan, epoch_rows, shift, device)
        self._sparse = self._optimizer(self.live.local_table)
        self._rate, self._loss = self._dense.new_zeros(2, 1)

    def batches(self, bags: Bags, targets: np.ndarray) -> list[Packed]:
        return pack(bags, targets, self._plan.batch_size, self._dense.device)

    def settle(self) -> None:
        """The only place that waits for the device."""
        super().settle()
        if not self._loss.isfinite():
            raise DivergedError

    def _optimizer(self, table: DeviceTable) -> DeviceOptimizer:
        return DeviceOptimizer(table, self._ftrl)

    def _descend(self, batch: Any, rate: float) -> int:
        self._rate.fill_(rate)
        self._run(batch)
        return batch.examples

    def _run(self, batch: Packed) -> None:
        bags, targets = batch.unpack()
        step = self._next_step(self._rate)
        with self._sparse.stepping(bags, step) as embedded:
            self._loss += self._backward(embedded, targets)
        self._update_dense(step)

    def _next_step(self, rate: Any) -> Step:
        return Step.at(self._steps.add_(1), rate, self._plan.penalty)

    def _update_dense(self, step: Step) -> None:
        adam(self._dense, self._dense_moments, self._dense_gradients, step)
        self._dense_gradients.zero_()


class CudaLearner(DeviceLearner):
    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._stream = torch.cuda.current_stream()
        self._uploading, self._recording = torch.cuda.Stream(), torch.cuda.Stream()
        self._pool = torch.cuda.graph_pool_handle()
        self._seen: set[Shape] = set()
        self._graphs: dict[Shape, tuple[torch.cuda.CUDAGraph, torch.Tensor]] = {}

    def batches(self, bags: Bags, targets: np.ndarray) -> list[Packed]:
        with torch.cuda.stream(self._uploading):  # entering a stream itself is not thread-safe
            batches = super().batches(bags, targets)
        batches[0].record.record_stream(self._stream)  # they all share this memory
        self._uploading.record_event(uploaded := torch.cuda.Event(blocking=True))
        uploaded.synchronize()
        return batches

    def _optimizer(self, table: DeviceTable) -> DeviceOptimizer:
        if self._ftrl or table.needs.field_aware or not has_triton():
            return super()._optimizer(table)
        from ctrkit.embedding.device.fused import FusedOptimizer

        return FusedOptimizer(table)

    def _run(self, batch: Packed) -> None:
        if batch.shape not in self._seen or not self.live.network.replayable:
            self._seen.add(batch.shape)  # a first run loads and compiles what a recording needs
            return super()._run(batch)
        if batch.shape not in self._graphs:
            self._record(batch._replace(record=torch.empty_like(batch.record)))
        graph, record = self._graphs[batch.shape]
        record.copy_(batch.record)
        graph.replay()

    def _record(self, blank: Packed) -> None:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(self._recording):
            # Other threads go on uploading meanwhile.
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                super()._run(blank)
            finally:
                graph.capture_end()
        self._graphs[blank.shape] = graph, blank.record
