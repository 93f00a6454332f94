"""Turns rows of Python values into the tensors of `layout`."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain, repeat
from typing import Any

import numpy as np

from ctrkit.errors import DataError
from ctrkit.features.cells import CellError
from ctrkit.features.kinds.base import Kind
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Column
from ctrkit.features.tensors import CELLS, OWNERS, items_of, values_of
from ctrkit.inference.layout import Layout

Row = Mapping[str, Any]
Fed = dict[str, np.ndarray]
_MOST_ROWS = 1024
_MOST_PADDED_ITEMS = 1 << 17


class _TooLarge(Exception):
    """These rows, padded to their longest list, are too many to score in one piece."""


class Feeder:
    def __init__(self, layout: Layout, broadcast: Collection[str] = ()) -> None:
        """The graph takes one row for all, of each list that `broadcast` names."""
        self._layout, self._broadcast = layout, broadcast
        self._owners = np.array([0, *range(len(layout.coded))])

    def count_items(self, context: Row, rows: Sequence[Row]) -> int:
        """Returns about how many list items the graph will be given, without reading them."""
        count = 0
        for column in self._layout.lists:
            cells = [row[column.name] for row in rows if column.name in row]
            sizes = list(map(kind_of(column).count_items, cells, repeat(column)))
            shared = kind_of(column).count_items(context.get(column.name), column)
            if not cells and column.name in self._broadcast:
                count += shared
            else:
                padded = min(len(rows) * max(sizes, default=0), _MOST_PADDED_ITEMS)
                count += max(sum(sizes), padded) + shared * (len(rows) - len(cells))
        return count

    def pieces(self, context: Row, rows: Sequence[Row]) -> Iterator[Fed]:
        """Yields the rows' tensors in order, in pieces small enough to score at once."""
        return self._pieces(_Context(context), rows, 0)

    def _pieces(self, context: "_Context", rows: Sequence[Row], first: int) -> Iterator[Fed]:
        """`first` numbers the rows."""
        try:
            if len(rows) > _MOST_ROWS:
                raise _TooLarge
            fed = self._feed(Reader(context, rows, first, self._broadcast))
        except _TooLarge:
            half = len(rows) // 2
            yield from self._pieces(context, rows[:half], first)
            yield from self._pieces(context, rows[half:], first + half)
        else:
            yield fed

    def _feed(self, reader: "Reader") -> Fed:
        for kind, columns in self._layout.batches:
            kind.feed(reader, columns)
        if self._layout.coded:
            is_one_each = reader.count == 1 and not self._layout.lists
            owners = self._owners if is_one_each else self._owners.repeat(reader.cell_counts)
            reader.fed[CELLS], reader.fed[OWNERS] = np.array(reader.cells, object), owners
        return reader.fed


class _Context:
    """Reads each of its values once, however many rows and pieces share it."""

    def __init__(self, cells: Row) -> None:
        self.cells = cells
        self._read: dict[str, Any] = {}

    def value(self, column: Column, kind: Kind) -> Any:
        if (name := column.name) not in self._read:
            try:
                self._read[name] = kind.read_value(self.cells.get(name), column)
            except CellError as error:
                raise DataError(f"the context, column {name!r}: {error}") from None
        return self._read[name]


class Reader:
    """What a kind's `feed` is given: it reads the kind's columns, and collects the tensors."""

    def __init__(
        self, context: _Context, rows: Sequence[Row], first: int, broadcast: Collection[str]
    ) -> None:
        self._context, self._rows, self._first, self.count = context, rows, first, len(rows)
        self._named, self._broadcast = set().union(*rows) if context.cells else None, broadcast
        # For a column that only some rows lay over the context: each row's place among its values.
        self.picks: dict[str, np.ndarray] = {}
        self.fed: Fed = {}
        # The text to look up, and how much of it each column gave, after the one empty cell.
        self.cells, self.cell_counts = [""], [1]

    def row(self, columns: Sequence[Column], kind: Kind) -> list[Any]:
        """Returns the values of the only row."""
        row, context, read = self._rows[0], self._context, kind.read_value
        try:
            if not context.cells:
                return [read(row.get(column.name), column) for column in columns]
            return [
                read(row[c.name], c) if c.name in row else context.value(c, kind) for c in columns
            ]
        except CellError:
            return [self.column(column, kind)[0] for column in columns]  # to name the column

    def column(self, column: Column, kind: Kind) -> Any:
        """Returns one value for each row, or one for all, or those that `picks` chooses from."""
        name, rows, context = column.name, self._rows, self._context
        if self._named is not None and name not in self._named:
            return [context.value(column, kind)]
        if name not in context.cells or all(name in row for row in rows):
            return self._read([row.get(name) for row in rows], range(self.count), column, kind)
        places = [at for at, row in enumerate(rows) if name in row]
        self.picks[name] = np.zeros(self.count, np.int64)
        self.picks[name][places] = range(1, len(places) + 1)
        found = self._read([rows[at][name] for at in places], places, column, kind)
        return [context.value(column, kind), *found]

    def matrix(self, columns: Sequence[Column], kind: Kind) -> np.ndarray:
        """Returns the values of scalar columns as [rows, columns]."""
        if self.count == 1:
            return np.array([self.row(columns, kind)], kind.tensor_type)
        matrix: np.ndarray = np.empty((self.count, len(columns)), kind.tensor_type)
        for place, column in enumerate(columns):
            found, picks = self.column(column, kind), self.picks.get(column.name)
            matrix[:, place] = found if picks is None else np.take(found, picks)
        return matrix

    def spread(self, column: Column, array: np.ndarray) -> np.ndarray:
        """Returns one value for each row, from the values that `column` gave."""
        if column.name in self.picks:
            return array[self.picks[column.name]]
        return array if len(array) == self.count else array.repeat(self.count, axis=0)

    def add_cells(self, cells: list[str]) -> None:
        self.cells += cells
        self.cell_counts.append(len(cells))

    def add_lists(
        self, column: Column, items: Sequence[list[str]], weights: Sequence[list[float]] = ()
    ) -> None:
        """Feeds a column's items and any weights on them, padded to the longest list."""
        lengths, start = np.array(list(map(len, items))), len(self.cells)
        longest = max(lengths.max(), 1)
        is_once = len(items) == 1 and column.name in self._broadcast
        if not is_once and self.count > 1 and self.count * longest > _MOST_PADDED_ITEMS:
            raise _TooLarge
        for cells in items:
            self.cells += cells
        self.cell_counts.append(len(self.cells) - start)
        is_filled = np.arange(longest) < lengths[:, None]

        def pad(name: str, values: Any, dtype: type) -> None:
            padded: np.ndarray = np.zeros(is_filled.shape, dtype)
            padded[is_filled] = values
            self.fed[name] = padded if is_once else self.spread(column, padded)

        pad(items_of(column), np.arange(start, len(self.cells)), np.int64)
        if weights:
            pad(values_of(column), list(chain.from_iterable(weights)), np.float32)

    def _read(self, cells: list[Any], places: Sequence[int], column: Column, kind: Kind) -> Any:
        if len(cells) > 1:
            with suppress(CellError):  # the slow way finds the row
                return kind.read_values(cells, column)
        found: list[Any] = []
        try:
            found.extend(map(kind.read_value, cells, repeat(column)))
        except CellError as error:
            row = self._first + places[len(found)]
            raise DataError(f"row {row} (from 0), column {column.name!r}: {error}") from None
        return found
