"""A table spread over processes: row `r` lives with process `r % size`, as its row `r // size`."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ctrkit._runtime import cluster
from ctrkit._runtime.files import scratch_file
from ctrkit.distributed import transport
from ctrkit.embedding.device.table import DeviceTable
from ctrkit.embedding.table import Embedded, Table
from ctrkit.features.bags import Bags
from ctrkit.features.combination import KeyIndex
from ctrkit.features.vocabulary import FIRST_CODE

_CELLS_AT_ONCE = 1 << 22


class Route:
    """The way from some bags to the owners of their distinct rows, and back.

    The rows' numbers travel between the hosts, so that a GPU is never waited for.
    """

    def __init__(
        self, bags: Bags, wanted: list[int], asked: Sequence[np.ndarray], device: torch.device
    ) -> None:
        """Of each process: how many of its rows this one wants, and which of ours it asks for."""
        self.bags = bags  # its rows are those of what `fetch` returns
        self._wanted, self._asked, rows = wanted, list(map(len, asked)), np.concatenate(asked)
        self._asked_rows, self._own_rows, self._places = (
            torch.from_numpy(array).to(device) for array in (rows, *_distinct(rows))
        )

    @classmethod
    def for_each(cls, batches: Sequence[Bags], device: torch.device) -> list["Route"]:
        """Found in one exchange, to spare each step a wait."""
        renumbered, wishes = [], []
        for bags in batches:
            wanted, places = _distinct(bags.rows)
            owners = (wanted % cluster.size).astype(np.int16)
            order, slots = np.argsort(owners, kind="stable"), np.empty(len(wanted), np.int32)
            slots[order] = np.arange(len(wanted))
            renumbered.append(bags._replace(rows=slots[places]))
            ends = np.bincount(owners, minlength=cluster.size).cumsum()[:-1]
            wishes.append(np.split((wanted[order] // cluster.size).astype(np.int32), ends))
        asked = cluster.exchange([[own[to] for own in wishes] for to in range(cluster.size)])
        return [
            cls(bags, list(map(len, wish)), theirs, device)
            for bags, wish, *theirs in zip(renumbered, wishes, *asked, strict=True)
        ]

    def fetch(self, own_weights: Tensor) -> Tensor:
        return transport.all_to_all(
            own_weights.index_select(0, self._asked_rows), self._asked, self._wanted
        )

    def send_back(self, gradients: Tensor) -> tuple[Tensor, Tensor]:
        """This process's rows that any has used, and the sum of their gradients."""
        received = transport.all_to_all(gradients, self._wanted, self._asked)
        sums = received.new_zeros(len(self._own_rows), received.shape[1])
        return self._own_rows, sums.index_add_(0, self._places.long(), received)


class ShardedTable:
    def __init__(self, own: Table | DeviceTable, rows: int, folder: str | None) -> None:
        """`folder` is where the whole of it may be put together."""
        self.own, self._rows, self._folder = own, rows, folder

    @classmethod
    def new(cls, table: Table, rows: int, deviation: float, folder: str | None) -> "ShardedTable":
        """Each process draws the whole table and keeps its share, so it starts as in one."""
        sharded, weights = cls(table, rows, folder), []
        step = max(_CELLS_AT_ONCE // table.width // cluster.size, 1) * cluster.size
        for start in range(0, rows, step):
            table.initialise(min(step, rows - start), deviation)
            weights.append(sharded.share_of(table.weights).copy())
        table.weights = np.concatenate(weights)
        return sharded

    @property
    def weights(self) -> Any:
        return self.own.weights

    def fetched(self, route: Route) -> Any:
        """A table of only the rows on this route."""
        found, table = route.fetch(torch.as_tensor(self.weights)), copy.copy(self.own)
        if not len(found):  # padding names row 0
            found = found.new_zeros(1, found.shape[1])
        table.weights = found.numpy() if isinstance(table, Table) else found
        return table

    def tiles(self, bags: Bags, rows: int) -> Iterator[Embedded]:
        (route,) = Route.for_each([bags], torch.as_tensor(self.weights).device)
        table = self.fetched(route)
        return table.tiles(route.bags, rows) if bags.examples else iter(())

    def share_of(self, by_row: np.ndarray) -> np.ndarray:
        return by_row[cluster.rank :: cluster.size]

    def whole_of(self, by_row: np.ndarray) -> np.ndarray:
        """In a file of the first process. The others get an array of that shape, without memory."""
        shape, size = (self._rows, *by_row.shape[1:]), cluster.size
        whole = np.broadcast_to(by_row.dtype.type(0), shape)
        if not cluster.rank:
            with scratch_file(self._folder) as file:
                whole = np.memmap(file, by_row.dtype, "w+", shape=shape)
        step = max(_CELLS_AT_ONCE // whole[0].size // size, 1)
        for start in range(0, -(-self._rows // size), step):
            pieces = cluster.exchange([by_row[start : start + step], *[None] * (size - 1)])
            for owner, piece in enumerate(() if cluster.rank else pieces):
                whole[start * size + owner :: size][: len(piece)] = piece
        return np.asarray(whole)


def _distinct(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct rows, and each entry's place among them."""
    index = KeyIndex()
    places = index.encode(rows.astype(np.int64), grow=True) - FIRST_CODE
    return index.keys, places
