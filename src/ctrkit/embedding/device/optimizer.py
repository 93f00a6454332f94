"""Sparse Adam and FTRL as PyTorch operations, equal to the kernels in `embedding.updates`."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from ctrkit.embedding.device.packing import DeviceBags
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.embedding.table import Embedded
from ctrkit.embedding.updates import BETA1, BETA2, Ftrl, Step, ftrl_update


class DeviceOptimizer:
    def __init__(self, table: DeviceTable, ftrl: Ftrl | None = None) -> None:
        self.table, self._ftrl = table, ftrl
        rows, width = table.weights.shape
        self.moments = table.weights.new_zeros(rows, 2, width)
        self.last_steps = table.weights.new_zeros(rows, dtype=torch.int32)
        # For each embedding, one entry of the batch that uses it. Its gradients are summed there.
        self.entry_of_row = torch.zeros_like(self.last_steps)

    @contextmanager
    def stepping(self, bags: DeviceBags, step: Step) -> Iterator[Embedded]:
        """Yield the lookup of `bags`, and update their embeddings after the caller's backward."""
        rows = bags.rows.long()
        embeddings = self.table.weights.index_select(0, rows).requires_grad_()
        yield self.table.pool(embeddings, bags)
        # `unique` would wait for the GPU, so every repeat of an embedding computes the same update.
        self.entry_of_row[rows] = torch.arange(len(rows), dtype=torch.int32, device=rows.device)
        entries, weights = self.entry_of_row[rows], embeddings.detach()
        gradients = torch.zeros_like(weights)
        if embeddings.grad is not None:
            gradients = gradients.index_add_(0, entries, embeddings.grad).index_select(0, entries)
        self._update(rows, weights, gradients, step)

    def update_rows(self, rows: Tensor, gradients: Tensor, step: Step) -> None:
        self._update(rows, self.table.weights.index_select(0, rows), gradients, step)

    def _update(self, rows: Tensor, weights: Tensor, gradients: Tensor, step: Step) -> None:
        moments = self.moments.index_select(0, rows)
        if self._ftrl:
            z, n = moments[:, :, -1].T
            first_order = ftrl_update(gradients[:, -1], weights[:, -1], z, n, step, self._ftrl)
        penalties = step.penalty * (step.number - self.last_steps[rows])
        gradients.addcmul_(penalties[:, None], weights)
        adam(weights, moments.transpose(0, 1), gradients, step)
        if self._ftrl:
            weights[:, -1], moments[:, 0, -1], moments[:, 1, -1] = first_order
        self.table.weights.index_copy_(0, rows, weights)
        self.moments.index_copy_(0, rows, moments)
        self.last_steps.index_copy_(0, rows, step.number.expand(len(rows)))


def adam(weights: Tensor, moments: Tensor, gradients: Tensor, step: Step) -> None:
    mean, square = moments
    mean.lerp_(gradients, 1 - BETA1)
    square.lerp_(gradients.square(), 1 - BETA2)
    weights.addcdiv_(mean * step.rate, square.sqrt().add_(step.epsilon), value=-1)
