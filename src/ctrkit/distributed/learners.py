"""A step that processes share: each takes a slice of the batch, and updates its embeddings."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from itertools import islice, pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ctrkit.data.cache import RowCache
from ctrkit.distributed import transport
from ctrkit.distributed.cache import SharedCache
from ctrkit.distributed.messages import Ranks
from ctrkit.distributed.table import Route, ShardedTable
from ctrkit.embedding.device.packing import pack
from ctrkit.embedding.optimizer import TableGradients
from ctrkit.features.bags import Bags
from ctrkit.training.cpu_learner import CpuLearner
from ctrkit.training.device_learner import DeviceLearner
from ctrkit.training.learner import Encode, Learner, Task
from ctrkit.training.runtime import seeded


class BatchShare(NamedTuple):
    route: Route
    targets: np.ndarray
    examples: int  # of the whole batch
    seed: int


class _Sharded(Learner):
    def __init__(self, *arguments: Any, ranks: Ranks) -> None:
        super().__init__(*arguments)
        self._ranks = ranks

    def feed(
        self, cache: RowCache, tasks: Iterator[Task], encode: Encode, threads: int
    ) -> Generator[Sequence[BatchShare]]:
        """In each round, every process encodes one window and hands out slices of its batches."""
        assert isinstance(cache, SharedCache)
        while True:
            windows, seeds = zip(*islice(tasks, self._ranks.size), strict=True)
            rows, seed = cache.deal(windows), seeds[self._ranks.rank]
            slices: list[list[Any]] = [[] for _ in windows]
            if len(rows):
                bags, targets = encode(rows, seed, threads)
                for start, stop in pairwise(bags.bounds(self._plan.batch_size).tolist()):
                    for rank, dealt in enumerate(slices):
                        first, last = (start + end for end in self._ranks.span(stop - start, rank))
                        shared = stop - start, seed + start + rank
                        dealt.append((bags.copy(first, last), targets[:, first:last], *shared))
            for window in self._ranks.all_to_all(slices):
                routes = Route.for_each(
                    [Bags(*part[0]) for part in window], self._dense.device, self._ranks
                )
                yield [
                    BatchShare(route, *part[1:]) for route, part in zip(routes, window, strict=True)
                ]

    @abstractmethod
    def _gradients(self, table: Any, bags: Bags, targets: np.ndarray) -> Tensor:
        """Return the gradient of each fetched embedding, and add to those of the network."""

    def _descend(self, batch: BatchShare, rate: float) -> int:
        sharded = self.live.table
        assert isinstance(sharded, ShardedTable)
        table, route = sharded.fetched(batch.route), batch.route
        gradients = torch.as_tensor(table.weights)[:0]
        if route.bags.examples:
            # The processes' random streams must stay alike, to start the next member.
            with seeded(batch.seed, self._dense.device):
                gradients = self._gradients(table, route.bags, batch.targets)
        step = self._next_step(rate)
        with transport.all_reducing(self._dense_gradients):
            self._sparse.update_rows(*route.send_back(gradients), step)
        self._average_running_statistics()
        self._update_dense(step)
        return batch.examples

    def _average_running_statistics(self) -> None:
        for name, buffer in self.live.network.named_buffers():
            if name.endswith(("running_mean", "running_var")):
                transport.all_reduce(buffer.div_(self._ranks.size))


class ShardedCpuLearner(_Sharded, CpuLearner):
    def _gradients(self, table: Any, bags: Bags, targets: np.ndarray) -> Tensor:
        touched = self._backward_in_tiles(TableGradients(table), bags, targets)
        slots = np.concatenate(list(map(np.arange, touched.starts, touched.ends)))
        gradients = np.empty((len(slots), table.width), np.float32)
        gradients[touched.rows[slots]] = touched.gradients[slots]
        return torch.from_numpy(gradients)


class ShardedDeviceLearner(_Sharded, DeviceLearner):
    def _gradients(self, table: Any, bags: Bags, targets: np.ndarray) -> Tensor:
        weights = table.weights.requires_grad_()
        packed, padded = pack(bags, targets, bags.examples, weights.device)[0].unpack()
        self._loss += self._backward(
            table.pool(weights.index_select(0, packed.rows), packed), padded
        )
        gradients: Tensor = torch.zeros_like(weights) if weights.grad is None else weights.grad
        return gradients[: len(gradients) * bool(len(bags.rows))]
