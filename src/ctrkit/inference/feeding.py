"""Rows of Python values to the tensors of `scoring.layout`."""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from ctrkit.errors import DataError
from ctrkit.features.cells import CellError
from ctrkit.features.schema import Column
from ctrkit.inference import layout as names
from ctrkit.inference import values
from ctrkit.inference.layout import Layout

Row = Mapping[str, Any]
Fed = dict[str, np.ndarray]
Read = Callable[[Any, Column], Any]
_FOR_MANY: dict[Read, Read] = {
    values.text: values.texts,
    values.number: values.numbers,
    values.seconds: values.times,
}
_MOST_ROWS = 1024
_MOST_PADDED_ITEMS = 1 << 17


class _TooLarge(Exception):
    """These rows, padded to their longest list, are too many to score in one piece."""


class Feeder:
    def __init__(self, layout: Layout, broadcast: Collection[str] = ()) -> None:
        """The graph takes one row for all, of each list that `broadcast` names."""
        self._layout, self._broadcast = layout, broadcast
        self._first_row = np.arange(1, len(layout.categories) + 1)[None]
        self._of_one_row = np.array([0, *range(len(layout.categories))])

    def count_items(self, context: Row, rows: Sequence[Row]) -> int:
        """About how many list items the graph will be given, without reading them."""
        count = 0
        for column in self._layout.lists:
            cells = [row[column.name] for row in rows if column.name in row]
            sizes = list(map(values.count_items, cells, repeat(column)))
            shared = values.count_items(context.get(column.name), column)
            if not cells and column.name in self._broadcast:
                count += shared
            else:
                padded = min(len(rows) * max(sizes, default=0), _MOST_PADDED_ITEMS)
                count += max(sum(sizes), padded) + shared * (len(rows) - len(cells))
        return count

    def pieces(self, context: Row, rows: Sequence[Row]) -> Iterator[Fed]:
        """In order, and each small enough to score at once."""
        return self._pieces(_Context(context), rows, 0)

    def _pieces(self, context: "_Context", rows: Sequence[Row], first: int) -> Iterator[Fed]:
        """`first` numbers the rows."""
        try:
            if len(rows) > _MOST_ROWS:
                raise _TooLarge
            fed = self._feed(_Reader(context, rows, first))
        except _TooLarge:
            half = len(rows) // 2
            yield from self._pieces(context, rows[:half], first)
            yield from self._pieces(context, rows[half:], first + half)
        else:
            yield fed

    def _feed(self, reader: "_Reader") -> Fed:
        layout, fed = self._layout, {}
        if layout.numbers:
            fed[names.NUMBERS] = reader.matrix(layout.numbers, values.number, np.float32)
        if layout.timestamps:
            fed[names.SECONDS] = reader.matrix(layout.timestamps, values.seconds, np.float64)
        for column in layout.vectors:
            vectors = np.array(reader.column(column, values.vector), np.float32)
            fed[names.values_of(column)] = reader.spread(column, vectors)
        if layout.coded:
            self._feed_text(reader, fed)
        return fed

    def _feed_text(self, reader: "_Reader", fed: Fed) -> None:
        layout, cells = self._layout, [""]
        if reader.count == 1:
            cells += reader.row(layout.categories, values.text)
            places, owners = self._first_row, [self._of_one_row]
        else:
            read = [reader.column(column, values.text) for column in layout.categories]
            sizes = np.array(list(map(len, read)), np.int64)
            starts = 1 + sizes.cumsum() - sizes
            places = starts + np.arange(reader.count)[:, None] * (sizes > 1)
            for at, column in enumerate(layout.categories) if reader.picks else ():
                if column.name in reader.picks:
                    places[:, at] = starts[at] + reader.picks[column.name]
            owners = [self._of_one_row.repeat([1, *sizes])]
            for own in read:
                cells += own
        if layout.categories:
            fed[names.CATEGORIES] = places
        for owner, column in enumerate(layout.lists, len(layout.categories)):
            is_weighted = column.kind == "weighted list"
            read = reader.column(column, values.weighted_items if is_weighted else values.items)
            items, start = [pair[0] for pair in read] if is_weighted else read, len(cells)
            lengths = np.array(list(map(len, items)))
            longest = max(lengths.max(), 1)
            is_once = len(items) == 1 and column.name in self._broadcast
            if not is_once and reader.count > 1 and reader.count * longest > _MOST_PADDED_ITEMS:
                raise _TooLarge
            for own in items:
                cells += own
            is_filled = np.arange(longest) < lengths[:, None]
            padded = np.zeros(is_filled.shape, np.int64)
            padded[is_filled] = np.arange(start, len(cells))
            fed[names.items_of(column)] = padded if is_once else reader.spread(column, padded)
            owners.append(np.full(len(cells) - start, owner))
            if is_weighted:
                weights = np.zeros(is_filled.shape, np.float32)
                weights[is_filled] = [weight for _, own in read for weight in own]
                fed[names.values_of(column)] = (
                    weights if is_once else reader.spread(column, weights)
                )
        fed[names.CELLS] = np.array(cells, object)
        fed[names.OWNERS] = owners[0] if len(owners) == 1 else np.concatenate(owners)


class _Context:
    """Reads each of its values once, however many rows and pieces share it."""

    def __init__(self, cells: Row) -> None:
        self.cells = cells
        self._read: dict[str, Any] = {}

    def value(self, column: Column, read: Read) -> Any:
        if (name := column.name) not in self._read:
            try:
                self._read[name] = read(self.cells.get(name), column)
            except CellError as error:
                raise DataError(f"the context, column {name!r}: {error}") from None
        return self._read[name]


class _Reader:
    def __init__(self, context: _Context, rows: Sequence[Row], first: int) -> None:
        self._context, self._rows, self._first, self.count = context, rows, first, len(rows)
        self._named = set().union(*rows) if context.cells else None
        # For a column that only some rows lay over the context: each row's place among its values.
        self.picks: dict[str, np.ndarray] = {}

    def row(self, columns: Sequence[Column], read: Read) -> list[Any]:
        """Of the only row."""
        row, context = self._rows[0], self._context
        try:
            if not context.cells:
                return [read(row.get(column.name), column) for column in columns]
            return [
                read(row[c.name], c) if c.name in row else context.value(c, read) for c in columns
            ]
        except CellError:
            return [self.column(column, read)[0] for column in columns]  # to name the column

    def column(self, column: Column, read: Read) -> list[Any]:
        """One value for each row, or one for all, or those that `picks` chooses from."""
        name, rows, context = column.name, self._rows, self._context
        if self._named is not None and name not in self._named:
            return [context.value(column, read)]
        if name not in context.cells or all(name in row for row in rows):
            return self._read([row.get(name) for row in rows], range(self.count), column, read)
        places = [at for at, row in enumerate(rows) if name in row]
        self.picks[name] = np.zeros(self.count, np.int64)
        self.picks[name][places] = range(1, len(places) + 1)
        found = self._read([rows[at][name] for at in places], places, column, read)
        return [context.value(column, read), *found]

    def _read(
        self, cells: list[Any], places: Sequence[int], column: Column, read: Read
    ) -> list[Any]:
        if len(cells) > 1 and read in _FOR_MANY:
            with suppress(CellError):  # the slow way finds the row
                return _FOR_MANY[read](cells, column)
        found: list[Any] = []
        try:
            found.extend(map(read, cells, repeat(column)))
        except CellError as error:
            row = self._first + places[len(found)]
            raise DataError(f"row {row} (from 0), column {column.name!r}: {error}") from None
        return found

    def matrix(self, columns: Sequence[Column], read: Read, kind: type) -> np.ndarray:
        if self.count == 1:
            return np.array([self.row(columns, read)], kind)
        matrix: np.ndarray = np.empty((self.count, len(columns)), kind)
        for place, column in enumerate(columns):
            found, picks = self.column(column, read), self.picks.get(column.name)
            matrix[:, place] = found if picks is None else np.take(found, picks)
        return matrix

    def spread(self, column: Column, array: np.ndarray) -> np.ndarray:
        """From what `column` gave to one value for each row."""
        if column.name in self.picks:
            return array[self.picks[column.name]]
        return array if len(array) == self.count else array.repeat(self.count, axis=0)
