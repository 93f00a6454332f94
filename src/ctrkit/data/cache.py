"""Parsed rows on disk, read back in windows that each sample the whole input.

Rows are stored in chunks, each shuffled as it is written. A window takes one slice of every
chunk and is shuffled again, so a sorted log costs one write and no more memory than a window.
"""

import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

import numpy as np

from ctrkit._runtime.jit import kernel, unsigned
from ctrkit._runtime.memory import recycled
from ctrkit._runtime.simd import prefetch
from ctrkit.features.rows import Key, Rows, Values, list_array, list_parts

WINDOW_CELLS = 1 << 21
_CELL_BYTES = 4


@dataclass(frozen=True)
class _Chunk:
    rows: int
    start: int  # in cells, like every position in the file
    item_start: int


class Cut(NamedTuple):
    """The rows on one side of a value in a column."""

    key: Key
    value: float
    later: bool  # those from the value on, rather than those before it

    def keeps(self, values: np.ndarray) -> np.ndarray:
        return (values >= self.value) == self.later


class Slice(NamedTuple):
    chunk: int
    start: int
    stop: int


class Window(NamedTuple):
    slices: list[Slice]
    rng: np.random.Generator | None
    where: Cut | None


class RowCache:
    """In a chunk, a row is a run of 4-byte cells, one for each column; a list's holds its length.

    The items of all lists follow, row by row. If there are any, a last cell locates the row's.
    """

    def __init__(self, file: IO[bytes], rng: np.random.Generator) -> None:
        self.rows = self.checksum = 0
        self._file, self._rng, self._reading = file, rng, threading.Lock()
        self._types: dict[Key, np.dtype | None] = {}  # None for a list
        self._chunks: list[_Chunk] = []
        self._cells = 0
        self._pending: list[Rows] = []
        self._pending_cells = 0

    def append(self, rows: Rows) -> None:
        # Chunks end at the same rows however the input was cut, so every format trains alike.
        while len(rows):
            filled = self._pending_cells + np.cumsum(rows.cells())
            cut = min(int(np.searchsorted(filled, WINDOW_CELLS)) + 1, len(rows))
            self._pending.append(rows.slice(0, cut))
            self._pending_cells = int(filled[cut - 1])
            self.rows += cut
            if self._pending_cells >= WINDOW_CELLS:
                self.flush()
            rows = rows.slice(cut, len(rows))

    def flush(self) -> None:
        if not self._pending:
            return
        rows = Rows.concatenate(self._pending)
        self._pending, self._pending_cells = [], 0
        order = self._rng.permutation(len(rows))
        columns, lists = [], []
        for key, values in rows.columns.items():
            is_scalar = isinstance(values, np.ndarray)
            self._types[key] = values.dtype if is_scalar else None
            if not is_scalar:
                lists.append(list_parts(values))
            columns.append(values.view(np.int32) if is_scalar else lists[-1][0])
        items = np.empty(0, np.int32)
        if lists:
            lengths, by_list = (
                np.stack([n for n, _ in lists]),
                np.concatenate([i for _, i in lists]),
            )
            totals, starts = lengths.sum(0)[order], np.empty(len(rows), np.int32)
            starts[order], items = totals.cumsum() - totals, np.empty_like(by_list)
            _move_items(lengths, starts, by_list, items, True)
            columns.append(starts)
        matrix = np.stack(columns).T.copy().take(order, axis=0)
        self._chunks.append(_Chunk(len(rows), self._write(matrix), self._write(items)))

    def rewrite(self, key: Key, values_of: Callable[[Rows], np.ndarray]) -> None:
        """Replace one column of every row, in place."""
        self.flush()
        for number in self._stored_chunks():
            window = Window([Slice(number, 0, self._chunks[number].rows)], None, None)
            matrix, items = self._cells_of(window.slices)
            rows = self._rows_of(matrix, items, np.arange(len(matrix)), window)
            matrix[:, list(self._types).index(key)] = values_of(rows).view(np.int32)
            RowCache._store(self, self._chunks[number].start, matrix)

    def _stored_chunks(self) -> range:
        return range(len(self._chunks))

    def windows(
        self, rng: np.random.Generator | None = None, *, where: Cut | None = None
    ) -> Iterator[Rows]:
        """Every row once, in a new order if `rng` is given."""
        return filter(len, map(self.read, self.plan(rng, where, 1)))

    def plan(
        self, rng: np.random.Generator | None, where: Cut | None, least_rows: int
    ) -> Iterator[Window]:
        """Windows that any thread may `read`. One may be empty."""
        self.flush()
        count = max(1, min(-(-self._cells // WINDOW_CELLS), self.rows // least_rows))
        turns = rng.integers(count, size=len(self._chunks)) if rng else range(len(self._chunks))
        for window in range(count):
            slices = []
            for number, (chunk, turn) in enumerate(zip(self._chunks, turns, strict=True)):
                piece = int(window + turn) % count
                start, stop = chunk.rows * piece // count, chunk.rows * (piece + 1) // count
                if stop > start:
                    slices.append(Slice(number, start, stop))
            yield Window(slices, rng.spawn(1)[0] if rng else None, where)

    def read(self, window: Window) -> Rows:
        matrix, items = self._cells_of(window.slices)
        return self._rows_of(matrix, items, np.arange(len(matrix)), window)

    @property
    def _listed(self) -> list[int]:
        return [place for place, kind in enumerate(self._types.values()) if kind is None]

    def _cells_of(self, slices: list[Slice]) -> tuple[np.ndarray, np.ndarray]:
        """The rows' cells, and their lists' items."""
        listed = self._listed
        width = len(self._types) + bool(listed)
        matrix = recycled((sum(stop - start for _, start, stop in slices), width), np.int32)
        items, filled, items_filled = [np.empty(0, np.int32)], 0, 0
        for number, start, stop in slices:
            chunk = self._chunks[number]
            piece = self._read(chunk.start + start * width, matrix[filled : filled + stop - start])
            filled += len(piece)
            if listed:
                first, end = int(piece[0, -1]), int(piece[-1, -1] + piece[-1, listed].sum())
                items.append(self._read(chunk.item_start + first, np.empty(end - first, np.int32)))
                piece[:, -1] += items_filled - first
                items_filled += end - first
        return matrix, np.concatenate(items)

    def _rows_of(
        self, matrix: np.ndarray, items: np.ndarray, order: np.ndarray, window: Window
    ) -> Rows:
        (_, rng, where), keys, listed = window, list(self._types), self._listed
        if where:
            order = order[where.keeps(matrix[order, keys.index(where.key)].view(np.float32))]
        if rng:
            rng.shuffle(order)
        cells = recycled((matrix.shape[1], len(order)), np.int32)
        _transpose_rows(matrix, order, cells)
        columns: dict[Key, Values] = {
            key: column if kind is None else column.view(kind)
            for (key, kind), column in zip(self._types.items(), cells, strict=False)
        }
        if listed:
            lengths = cells[listed]
            by_list = np.empty((totals := lengths.sum(1)).sum(), np.int32)
            _move_items(lengths, cells[-1], by_list, items, False)
            for place, list_items in zip(listed, np.split(by_list, totals.cumsum()), strict=False):
                columns[keys[place]] = list_array(cells[place], list_items)
        return Rows(columns)

    def _write(self, cells: np.ndarray) -> int:
        start = self._cells
        self._store(start, cells)
        self._cells += cells.size
        self.checksum = zlib.crc32(cells.data, self.checksum)
        return start

    def _store(self, start: int, cells: np.ndarray) -> None:
        self._file.seek(start * _CELL_BYTES)
        self._file.write(cells.data)

    def _read(self, start: int, cells: np.ndarray) -> np.ndarray:
        with self._reading:
            self._file.seek(start * _CELL_BYTES)
            self._file.readinto(cells.data)  # type: ignore[attr-defined]
        return cells


@kernel
def _transpose_rows(matrix: Any, order: Any, columns: Any) -> None:
    """`columns[:] = matrix[order].T`, in strips that stay in cache."""
    width, strip = matrix.shape[1], 32
    for first in range(0, len(order), strip):
        last = min(first + strip, len(order))
        for row in range(last, min(last + strip, len(order))):
            for cell in range(0, width + 15, 16):
                prefetch(matrix, order[row] * width + cell)
        for column in range(width):
            for row in range(first, last):
                source = unsigned(order[unsigned(row)])
                columns[unsigned(column), unsigned(row)] = matrix[source, unsigned(column)]


@kernel
def _move_items(lengths: Any, starts: Any, by_list: Any, by_row: Any, to_rows: bool) -> None:
    """Copy items between two orders: list by list, and row by row from each row's start."""
    reached, at = starts.astype(np.int64), 0
    for list_lengths in lengths:
        for row in range(unsigned(len(list_lengths))):
            for place in range(reached[row], reached[row] + list_lengths[row]):
                if to_rows:
                    by_row[unsigned(place)] = by_list[unsigned(at)]
                else:
                    by_list[unsigned(at)] = by_row[unsigned(place)]
                at += 1
            reached[row] += list_lengths[row]
