"""A gradient step on the processor."""

import math

import numpy as np
import torch

from ctrkit.embedding import updates
from ctrkit.embedding.optimizer import TableOptimizer
from ctrkit.embedding.table import Embedded, Table
from ctrkit.errors import DivergedError
from ctrkit.features.bags import Bags
from ctrkit.settings import Plan
from ctrkit.training.learner import Learner
from ctrkit.training.predictor import Predictor

Batch = tuple[Bags, np.ndarray, np.ndarray]


class CpuLearner(Learner):
    def __init__(self, predictor: Predictor, plan: Plan, epoch_rows: int) -> None:
        super().__init__(predictor, plan, epoch_rows)
        assert isinstance(predictor.table, Table)
        self._table, self._sparse = predictor.table, TableOptimizer(predictor.table, self._ftrl)
        network = predictor.network
        self._tile_rows = plan.batch_size if network.mixes_rows else network.tile_rows

    def batches(self, bags: Bags, labels: np.ndarray, weights: np.ndarray) -> list[Batch]:
        return [
            (batch, labels[span], weights[span] / batch.examples)
            for span, batch in bags.split(self._plan.batch_size)
        ]

    def _descend(self, batch: Batch, rate: float) -> int:
        bags, *targets = batch
        touched = self._sparse.touch(bags)
        for span, tile in bags.split(self._tile_rows):
            lookup = self._table.look_up(tile)
            embedded = Embedded(*(part.requires_grad_() for part in lookup.embedded))
            loss = self._backward(embedded, *(torch.from_numpy(t[span]) for t in targets))
            if not math.isfinite(loss):
                raise DivergedError
            self._sparse.add_gradients(touched, lookup, embedded.gradients())
        step = updates.Step.at(int(self._steps.add_(1)), rate, self._plan.penalty).in_fp32()
        self._sparse.update(touched, step)
        dense = self._dense, self._dense_moments, self._dense_gradients
        updates.update_dense(*(tensor.numpy() for tensor in dense), step)
        return bags.examples
