"""The cache of rows, with its chunks dealt out to the processes."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctrkit._runtime import cluster
from ctrkit.data.cache import RowCache, Window
from ctrkit.features.rows import Rows


class SharedCache(RowCache):
    """Its windows are those of one process. Another's chunks are holes in a process's file."""

    def read(self, window: Window) -> Rows:
        """The same rows for every process."""
        return self._joined(window, cluster.all_gather(self._own_cells(window)))

    def deal(self, windows: Sequence[Window]) -> Rows:
        """One window for each process."""
        pieces = cluster.exchange([self._own_cells(window) for window in windows])
        return self._joined(windows[cluster.rank], pieces)

    def _own_cells(self, window: Window) -> tuple[np.ndarray, np.ndarray]:
        return self._cells_of([s for s in window.slices if s.chunk % cluster.size == cluster.rank])

    def _joined(self, window: Window, pieces: list[Any]) -> Rows:
        matrices, items = zip(*pieces, strict=True)
        for matrix, before in zip(matrices, np.cumsum([0, *map(len, items)]), strict=False):
            if self._listed:
                matrix[:, -1] += before
        owners = np.repeat(
            [own.chunk % cluster.size for own in window.slices],
            [own.stop - own.start for own in window.slices],
        )
        order = np.argsort(np.argsort(owners, kind="stable"))
        return self._rows_of(np.concatenate(matrices), np.concatenate(items), order, window)

    def _stored_chunks(self) -> range:
        return range(cluster.rank, len(self._chunks), cluster.size)

    def _store(self, start: int, cells: np.ndarray) -> None:
        if len(self._chunks) % cluster.size == cluster.rank:
            super()._store(start, cells)
