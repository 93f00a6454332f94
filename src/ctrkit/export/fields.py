"""The graph's third part: each field's table rows and weights, many fields at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from ctrkit.export.coding import Codes, padded
from ctrkit.export.graph import Graph, Value
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.categories import Category, CategoryList, Cross, History
from ctrkit.features.fields.lists import Vector, WeightedList
from ctrkit.features.fields.numbers import MOST_DEVIATIONS, Number, Ramps
from ctrkit.features.fields.statistics import Statistic
from ctrkit.inference.layout import Layout, values_of

_HUGE = 1e30


class Fixed(NamedTuple):
    """Fields whose rows never change, only the weights on them."""

    weights: Value  # [examples, entries]
    rows: np.ndarray  # of each entry; -1 for padding
    fields: np.ndarray  # of each entry


@dataclass
class Entries:
    """What `Bags` holds. Fields are named by their place in the encoder."""

    # The rows [examples, fields] of the fields that have one each, and those fields.
    single: tuple[Value, list[int]] | None = None
    # The rows and the weights, both [examples, longest], and the field.
    lists: list[tuple[Value, Value, int]] = field(default_factory=list)
    # The rows and the weights, both [examples, length], and their bags.
    histories: list[tuple[Value, Value, slice]] = field(default_factory=list)
    numbers: list[Fixed] = field(default_factory=list)
    vectors: list[Fixed] = field(default_factory=list)


def encode(graph: Graph, encoder: Encoder, layout: Layout) -> Entries:
    return _Encoding(graph, encoder, layout).entries()


class _Encoding:
    def __init__(self, graph: Graph, encoder: Encoder, layout: Layout) -> None:
        self._graph, self._encoder, self._codes = graph, encoder, Codes(graph, encoder, layout)
        self._columns = {column.name: column for column in encoder.schema.features}

    def entries(self) -> Entries:
        graph, codes, entries = self._graph, self._codes, Entries()
        by_key = {own.key: place for place, own in self._fields(Category).items()}
        single = [by_key[key] for key in codes.keys]
        blocks = [codes.scalars] if single else []
        crosses, statistics = self._fields(Cross), self._fields(Statistic)
        if crosses:
            blocks.append(codes.combined([own.combination for own in crosses.values()]))
        if single := single + list(crosses):
            entries.single = self._rows(graph.join(blocks), single), single
        entries.lists = [self._list(place) for place in self._fields(CategoryList, WeightedList)]
        entries.histories = [self._history(*pair) for pair in self._fields(History).items()]
        entries.vectors = [self._vector(*pair) for pair in self._fields(Vector).items()]
        for fields, method in (
            (self._fields(Number), self._numbers),
            (self._fields(Ramps), self._ramps),
            (statistics, self._statistics),
        ):
            if fields:
                entries.numbers += method(fields)
        return entries

    def _fields(self, *kinds: type) -> dict[int, Any]:
        return {at: own for at, own in enumerate(self._encoder.fields) if type(own) in kinds}

    def _by_code(self, codes: Value, arrays: Sequence[np.ndarray]) -> Value:
        """Each column of `codes` indexes its own array."""
        starts = np.cumsum([0, *map(len, arrays[:-1])], dtype=np.int32)
        return self._graph.Gather(np.concatenate(arrays), self._graph.Add(codes, starts))

    def _rows(self, codes: Value, places: list[int]) -> Value:
        fields: list[Any] = self._encoder.fields
        firsts = self._encoder.first_rows.astype(np.int32)
        return self._by_code(codes, [firsts[at] + fields[at].row_of_code for at in places])

    def _fixed(self, weights: Value, places: Any, offsets: Any) -> Fixed:
        """`offsets` count from each field's first row, or are -1."""
        places, offsets = (array.ravel() for array in np.broadcast_arrays(places, offsets))
        rows = np.where(offsets < 0, -1, self._encoder.first_rows[places] + offsets)
        return Fixed(weights, rows, places)

    def _list(self, place: int) -> tuple[Value, Value, int]:
        graph, own = self._graph, self._encoder.fields[place]
        column = self._columns[own.key[0]]
        codes, present = self._codes.items(column)
        rows = self._rows(codes, [place])

        def count(flags: Value) -> Value:
            return graph.Max(graph.ReduceSum(graph.cast(flags, np.float32), [1]), 1.0)

        if not isinstance(own, WeightedList):
            return rows, graph.Div(graph.cast(present, np.float32), count(present)), place
        given = graph.Where(present, values_of(column), 0.0)
        sizes = graph.Min(graph.Div(graph.Abs(given), graph.Gather(own.scales, codes)), _HUGE)
        weights = graph.Mul(graph.Sign(given), graph.Div(_log1p(graph, sizes), float(np.log(2))))
        is_unknown = graph.And(
            present, graph.Equal(rows, np.int32(self._encoder.first_rows[place]))
        )
        return rows, graph.Where(is_unknown, graph.Div(weights, count(is_unknown)), weights), place

    def _history(self, place: int, own: History) -> tuple[Value, Value, slice]:
        graph = self._graph
        codes, present = self._codes.items(self._columns[own.key[0]])
        ages = graph.CumSum(graph.cast(present, np.int64), 1, reverse=1)
        # Place 0 takes whatever is left out. Row 0 is a real one, so rows count from 1 here.
        places = graph.Where(graph.And(present, graph.LessOrEqual(ages, own.length)), ages, 0)
        blank = graph.cast(graph.zeros(codes, [own.length + 1]), np.int32)
        rows = graph.Add(self._rows(codes, [place]), np.int32(1))
        rows = graph.take(
            graph.ScatterElements(blank, places, rows, axis=1), range(1, own.length + 1)
        )
        weights = graph.Div(graph.cast(graph.Sign(rows), np.float32), float(own.length))
        bags = slice(*self._encoder.first_bags[place : place + 2])
        return graph.Sub(rows, graph.Sign(rows)), weights, bags

    def _vector(self, place: int, own: Vector) -> Fixed:
        graph, given = self._graph, values_of(self._columns[own.key[0]])
        centred = graph.Sub(graph.cast(given, np.float64), own.means)
        scores = _bounded(graph, graph.cast(graph.Div(centred, own.deviations), np.float32))
        is_absent = graph.IsNaN(given)
        scores = graph.Where(is_absent, 0.0, graph.Div(scores, len(own.means) ** 0.5))
        is_missing = graph.ReduceMin(graph.cast(is_absent, np.float32), [1])
        weights = graph.join([scores, graph.Mul(is_missing, float(own.has_missing))])
        return self._fixed(weights, place, np.arange(own.size))

    def _numbers(self, fields: dict[int, Number]) -> list[Fixed]:
        graph, numbers = self._graph, self._codes.numbers([own.key for own in fields.values()])
        center, spread, mean, deviation = (
            np.array([getattr(own, name) for own in fields.values()], np.float32)
            for name in ("center", "spread", "mean", "deviation")
        )
        distance = graph.Div(graph.Sub(numbers, center), spread)
        size = _log1p(graph, graph.Min(graph.Abs(distance), _HUGE))
        scores = graph.Div(graph.Sub(graph.Mul(graph.Sign(distance), size), mean), deviation)
        is_absent = graph.IsNaN(numbers)
        weights = graph.Where(is_absent, 0.0, _bounded(graph, scores))
        return [self._fixed(weights, list(fields), 0), self._missing(is_absent, fields)]

    def _ramps(self, fields: dict[int, Ramps]) -> list[Fixed]:
        graph, numbers = self._graph, self._codes.numbers([own.key for own in fields.values()])
        starts = padded([own.edges[:-1] for own in fields.values()], 0)
        slopes = padded([1 / np.diff(own.edges) for own in fields.values()], 1)
        means = padded([own.means for own in fields.values()], 0)
        offsets = padded([np.arange(len(own.means)) for own in fields.values()], -1).astype(int)
        # In double precision, since a slope between close edges can pass float32's range.
        above = graph.Sub(graph.Unsqueeze(graph.cast(numbers, np.float64), [2]), starts)
        shares = graph.Clip(graph.Mul(above, slopes), np.float64(0), np.float64(1))
        is_absent = graph.IsNaN(numbers)
        centred = graph.cast(graph.Sub(shares, means), np.float32)
        weights = graph.Flatten(graph.Where(graph.Unsqueeze(is_absent, [2]), 0.0, centred))
        places = np.array(list(fields))[:, None]
        return [self._fixed(weights, places, offsets), self._missing(is_absent, fields)]

    def _missing(self, is_absent: Value, fields: dict[int, Any]) -> Fixed:
        offsets = [own.size - 1 if own.has_missing else -1 for own in fields.values()]
        return self._fixed(self._graph.cast(is_absent, np.float32), list(fields), offsets)

    def _statistics(self, fields: dict[int, Statistic]) -> list[Fixed]:
        codes = self._codes.combined([own.combination for own in fields.values()])
        weights = self._by_code(codes, [own.weights_by_code() for own in fields.values()])
        places = np.array(list(fields))[:, None]
        return [self._fixed(self._graph.Flatten(weights), places, np.arange(Statistic.size))]


def _log1p(graph: Graph, sizes: Value) -> Value:
    return graph.Log(graph.Add(sizes, 1.0))


def _bounded(graph: Graph, scores: Value) -> Value:
    return graph.Clip(scores, -MOST_DEVIATIONS, MOST_DEVIATIONS)
