"""A gradient step on the CPU."""

import math
from typing import Any

import numpy as np
import torch

from ctrkit.embedding import updates
from ctrkit.embedding.optimizer import TableGradients, TableOptimizer, Touched
from ctrkit.embedding.table import Embedded
from ctrkit.ensemble.network import NetworkMember
from ctrkit.errors import DivergedError
from ctrkit.features.bags import Bags
from ctrkit.settings import Plan
from ctrkit.training.learner import Learner

Batch = tuple[Bags, np.ndarray]


class CpuLearner(Learner):
    def __init__(self, member: NetworkMember, plan: Plan, *rest: Any) -> None:
        super().__init__(member, plan, *rest)
        self._sparse, network = TableOptimizer(member.local_table, self._ftrl), member.network
        self._tile_rows = plan.batch_size if network.mixes_rows else network.tile_rows

    def batches(self, bags: Bags, targets: np.ndarray) -> list[Batch]:
        return [(batch, targets[:, span]) for span, batch in bags.split(self._plan.batch_size)]

    def _descend(self, batch: Any, rate: float) -> int:
        touched, step = self._backward_in_tiles(self._sparse, *batch), self._next_step(rate)
        self._sparse.update(touched, step)
        self._update_dense(step)
        return int(batch[0].examples)

    def _backward_in_tiles(self, sums: TableGradients, bags: Bags, targets: np.ndarray) -> Touched:
        touched = sums.touch(bags)
        for span, tile in bags.tiles(self._tile_rows):
            lookup = sums.table.look_up(tile)
            embedded = Embedded(*(part.requires_grad_() for part in lookup.embedded))
            if not math.isfinite(self._backward(embedded, torch.from_numpy(targets[:, span]))):
                raise DivergedError
            sums.add_gradients(touched, lookup, embedded.gradients())
        return touched

    def _next_step(self, rate: float) -> updates.Step:
        return updates.Step.at(int(self._steps.add_(1)), rate, self._plan.penalty).in_fp32()

    def _update_dense(self, step: updates.Step) -> None:
        dense = self._dense, self._dense_moments, self._dense_gradients
        updates.update_dense(*(tensor.numpy() for tensor in dense), step)
