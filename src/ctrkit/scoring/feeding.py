"""Rows of Python values to the tensors of `scoring.layout`."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import repeat
from typing import Any

import numpy as np

from ctrkit.errors import DataError
from ctrkit.features.cells import CellError
from ctrkit.features.schema import Column
from ctrkit.scoring import layout as names
from ctrkit.scoring import values
from ctrkit.scoring.layout import Layout

Row = Mapping[str, Any]
Fed = dict[str, np.ndarray]
Read = Callable[[Any, Column], Any]
_FOR_MANY: dict[Read, Read] = {values.text: values.texts, values.number: values.numbers}
_MOST_ROWS = 1024
_MOST_PADDED_ITEMS = 1 << 17


class _TooLarge(Exception):
    """These rows, padded to their longest list, are too many to score in one piece."""


class Feeder:
    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._first_row = np.arange(1, len(layout.categories) + 1)[None]
        self._of_one_row = np.array([0, *range(len(layout.categories))])

    def pieces(self, context: Row, rows: Sequence[Row], first: int = 0) -> Iterator[Fed]:
        """In order, and each small enough to score at once."""
        try:
            fed = self._feed(context, rows, first)
        except _TooLarge:
            half = len(rows) // 2
            yield from self.pieces(context, rows[:half], first)
            yield from self.pieces(context, rows[half:], first + half)
        else:
            yield fed

    def _feed(self, context: Row, rows: Sequence[Row], first: int) -> Fed:
        """A column that no row names is read once, from the context. `first` numbers the rows."""
        if len(rows) > _MOST_ROWS:
            raise _TooLarge
        layout, reader = self._layout, _Reader(context, rows, first)
        fed = {}
        if layout.numbers:
            fed[names.NUMBERS] = reader.matrix(layout.numbers, values.number, np.float32)
        if layout.timestamps:
            fed[names.SECONDS] = reader.matrix(layout.timestamps, values.seconds, np.float64)
        for column in layout.vectors:
            vectors = np.array(reader.column(column, values.vector), np.float32)
            fed[names.values_of(column)] = reader.spread(vectors)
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
            places = 1 + sizes.cumsum() - sizes + np.arange(reader.count)[:, None] * (sizes > 1)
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
            if reader.count > 1 and reader.count * longest > _MOST_PADDED_ITEMS:
                raise _TooLarge
            for own in items:
                cells += own
            is_filled = np.arange(longest) < lengths[:, None]
            padded = np.zeros(is_filled.shape, np.int64)
            padded[is_filled] = np.arange(start, len(cells))
            fed[names.items_of(column)] = reader.spread(padded)
            owners.append(np.full(len(cells) - start, owner))
            if is_weighted:
                weights = np.zeros(is_filled.shape, np.float32)
                weights[is_filled] = [weight for _, own in read for weight in own]
                fed[names.values_of(column)] = reader.spread(weights)
        fed[names.CELLS] = np.array(cells, object)
        fed[names.OWNERS] = owners[0] if len(owners) == 1 else np.concatenate(owners)


class _Reader:
    def __init__(self, context: Row, rows: Sequence[Row], first: int) -> None:
        self._context, self._rows, self._first, self.count = context, rows, first, len(rows)
        self._named = set().union(*rows) if context else None
        self._only = {**context, **rows[0]} if context else rows[0]

    def row(self, columns: Sequence[Column], read: Read) -> list[Any]:
        """Of the only row."""
        try:
            return [read(self._only.get(column.name), column) for column in columns]
        except CellError:
            return [self.column(column, read)[0] for column in columns]  # to name the column

    def column(self, column: Column, read: Read) -> list[Any]:
        """One value for each row, or one for all."""
        name, shared = column.name, self._context.get(column.name)
        is_shared = self._named is not None and name not in self._named
        cells = [shared] if is_shared else [row.get(name, shared) for row in self._rows]
        if len(cells) > 1 and read in _FOR_MANY:
            with suppress(CellError):  # the slow way finds the row
                return _FOR_MANY[read](cells, column)
        found: list[Any] = []
        try:
            found.extend(map(read, cells, repeat(column)))
        except CellError as error:
            is_own = name in self._rows[len(found)]
            place = f"row {self._first + len(found)} (from 0)" if is_own else "the context"
            raise DataError(f"{place}, column {name!r}: {error}") from None
        return found

    def matrix(self, columns: Sequence[Column], read: Read, kind: type) -> np.ndarray:
        if self.count == 1:
            return np.array([self.row(columns, read)], kind)
        matrix: np.ndarray = np.empty((self.count, len(columns)), kind)
        for place, column in enumerate(columns):
            matrix[:, place] = self.column(column, read)
        return matrix

    def spread(self, array: np.ndarray) -> np.ndarray:
        return array if len(array) == self.count else array.repeat(self.count, axis=0)
