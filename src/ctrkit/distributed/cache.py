"""The cache of rows, with its chunks dealt out to the processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctrkit.data.cache import RowCache, Window
from ctrkit.distributed.messages import Ranks
from ctrkit.features.rows import Rows


class SharedCache(RowCache):
    """Its windows are those of one process. Another's chunks are holes in a process's file."""

    def __init__(self, *arguments: Any, ranks: Ranks) -> None:
        super().__init__(*arguments)
        self._ranks = ranks

    def read(self, window: Window) -> Rows:
        """The same rows for every process."""
        return self._joined(window, self._ranks.all_gather(self._local_cells(window)))

    def deal(self, windows: Sequence[Window]) -> Rows:
        """One window for each process."""
        pieces = self._ranks.all_to_all([self._local_cells(window) for window in windows])
        return self._joined(windows[self._ranks.rank], pieces)

    def _local_cells(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        return self._cells_of(
            [s for s in window.slices if s.chunk % self._ranks.size == self._ranks.rank]
        )

    def _joined(self, window: Window, pieces: list[Any]) -> Rows:
        matrices, items = zip(*pieces, strict=True)
        for matrix, before in zip(matrices, np.cumsum([0, *map(len, items)]), strict=False):
            if self._listed:
                matrix[:, -1] += before
        holders = np.repeat(
            [piece.chunk % self._ranks.size for piece in window.slices],
            [piece.stop - piece.start for piece in window.slices],
        )
        order = np.argsort(np.argsort(holders, kind="stable"))
        return self._rows_of(np.concatenate(matrices), np.concatenate(items), order, window)

    def _stored_chunks(self) -> range:
        return range(self._ranks.rank, len(self._chunks), self._ranks.size)

    def _store(self, start: int, cells: np.ndarray) -> None:
        if len(self._chunks) % self._ranks.size == self._ranks.rank:
            super()._store(start, cells)
