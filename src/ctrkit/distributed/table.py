"""A sharded embedding table: row `r` lives with process `r % size`, as its row `r // size`."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ctrkit._runtime.files import scratch_file
from ctrkit.distributed import transport
from ctrkit.distributed.messages import Ranks
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.embedding.table import Embedded, Table
from ctrkit.ensemble.network import NetworkMember
from ctrkit.features.bags import Bags
from ctrkit.features.crosses import KeyIndex
from ctrkit.features.vocabulary import FIRST_CODE
from ctrkit.settings import Plan

_CELLS_AT_ONCE = 1 << 22


class Route:
    """The way from some bags to the holders of their distinct rows, and back.

    The rows' numbers travel between the hosts, so that a GPU is never waited for.
    """

    def __init__(
        self, bags: Bags, wanted: list[int], asked: Sequence[np.ndarray], device: torch.device
    ) -> None:
        """Of each process: how many of its rows this one wants, and which of ours it asks for."""
        self.bags = bags  # its rows are those of what `fetch` returns
        self._wanted, self._asked, rows = wanted, list(map(len, asked)), np.concatenate(asked)
        self._asked_rows, self._local_rows, self._places = (
            torch.from_numpy(array).to(device) for array in (rows, *_distinct(rows))
        )

    @classmethod
    def for_each(cls, batches: Sequence[Bags], device: torch.device, ranks: Ranks) -> list["Route"]:
        """Found in one exchange, to spare each step a wait."""
        renumbered, wishes = [], []
        for bags in batches:
            wanted, places = _distinct(bags.rows)
            holders = (wanted % ranks.size).astype(np.int16)
            order, slots = np.argsort(holders, kind="stable"), np.empty(len(wanted), np.int32)
            slots[order] = np.arange(len(wanted))
            renumbered.append(bags._replace(rows=slots[places]))
            ends = np.bincount(holders, minlength=ranks.size).cumsum()[:-1]
            wishes.append(np.split((wanted[order] // ranks.size).astype(np.int32), ends))
        asked = ranks.all_to_all([[wish[to] for wish in wishes] for to in range(ranks.size)])
        return [
            cls(bags, list(map(len, wish)), theirs, device)
            for bags, wish, *theirs in zip(renumbered, wishes, *asked, strict=True)
        ]

    def fetch(self, local_weights: Tensor) -> Tensor:
        return transport.all_to_all(
            local_weights.index_select(0, self._asked_rows), self._asked, self._wanted
        )

    def send_back(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """This process's rows that any has used, and the sum of their gradients."""
        received = transport.all_to_all(gradients, self._wanted, self._asked)
        sums = received.new_zeros(len(self._local_rows), received.shape[1])
        return self._local_rows, sums.index_add_(0, self._places.long(), received)


@dataclass
class ShardedTable:
    local: Table | DeviceTable
    embeddings: int  # of all processes
    folder: str | None  # where the whole table may be put together
    ranks: Ranks

    @property
    def weights(self) -> Any:
        return self.local.weights

    def fetched(self, route: Route) -> Any:
        """A table of only the rows on this route."""
        found, table = route.fetch(torch.as_tensor(self.weights)), copy.copy(self.local)
        if not len(found):  # padding names row 0
            found = found.new_zeros(1, found.shape[1])
        table.weights = found.numpy() if isinstance(table, Table) else found
        return table

    def tiles(self, bags: Bags, rows: int) -> Iterator[Embedded]:
        (route,) = Route.for_each([bags], torch.as_tensor(self.weights).device, self.ranks)
        table = self.fetched(route)
        return table.tiles(route.bags, rows) if bags.examples else iter(())


@dataclass(kw_only=True)
class ShardedNetwork(NetworkMember):
    ranks: Ranks

    def initialise(self, embeddings: int, plan: Plan) -> None:
        """Each process draws the whole table and keeps its shard, so it starts as in one."""
        table, size, shards = self.table, self.ranks.size, []
        step = max(_CELLS_AT_ONCE // table.width // size, 1) * size
        for start in range(0, embeddings, step):
            table.initialise(min(step, embeddings - start), plan.initial_deviation)
            shards.append(self.local_part(table.weights).copy())
        table.weights = np.concatenate(shards)
        self.table = ShardedTable(table, embeddings, plan.cache_dir, self.ranks)

    def to(self, device: torch.device) -> Self:
        table = replace(self.table, local=DeviceTable(self.table.local, device))
        return replace(self, table=table, network=self.network.to(device))

    @property
    def local_table(self) -> Any:
        return self.table.local

    def local_part(self, whole: np.ndarray) -> np.ndarray:
        return whole[self.ranks.rank :: self.ranks.size]

    def gathered(self, local: np.ndarray) -> np.ndarray:
        """In a file of the first process. The others get an array of that shape, without memory."""
        shape, ranks, size = (self.table.embeddings, *local.shape[1:]), self.ranks, self.ranks.size
        whole = np.broadcast_to(local.dtype.type(0), shape)
        if not ranks.rank:
            with scratch_file(self.table.folder) as file:
                whole = np.memmap(file, local.dtype, "w+", shape=shape)
        step = max(_CELLS_AT_ONCE // whole[0].size // size, 1)
        for start in range(0, -(-len(whole) // size), step):
            pieces = ranks.all_to_all([local[start : start + step], *[None] * (size - 1)])
            for holder, piece in enumerate(() if ranks.rank else pieces):
                whole[start * size + holder :: size][: len(piece)] = piece
        return np.asarray(whole)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each entry's place among them."""
    index = KeyIndex()
    places = index.encode(rows.astype(np.int64), grow=True) - FIRST_CODE
    return index.keys, places
