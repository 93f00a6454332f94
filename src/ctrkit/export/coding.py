"""The graph's second part: the codes of values, and of their combinations."""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from ctrkit.export.graph import Graph, Value
from ctrkit.export.lookup import hashed, keys_of, look_up, number_keys, salt, text_keys
from ctrkit.export.sharing import shared_map
from ctrkit.features.combination import LIST_SHIFT, MULTIPLIER, Combination, Part
from ctrkit.features.encoder import Encoder
from ctrkit.features.parser import CALENDAR, Coders, held_code
from ctrkit.features.rows import Key
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, Hashing, Vocabulary
from ctrkit.inference import layout as names
from ctrkit.inference.layout import Layout


class Codes:
    """The codes that `features.parser` would give."""

    def __init__(self, graph: Graph, encoder: Encoder, layout: Layout) -> None:
        self._graph, self._layout = graph, layout
        self._lists = {column.name: column for column in layout.lists}
        # Of the columns of `scalars`.
        self.keys: list[Key] = [(column.name, "") for column in layout.categories]
        self.keys += [(column.name, part) for part in CALENDAR for column in layout.timestamps]
        self._positions = [c for c in encoder.schema.inputs if not c.is_feature]
        self.keys += [(column.name, "") for column in self._positions]
        self._coders = encoder.coders
        if layout.coded:
            used = [column.vocabulary for column in layout.coded]
            graph.named(names.CODES, _cell_codes(graph, encoder.coders, used))

    @cached_property
    def scalars(self) -> Value:
        """[rows, columns]"""
        graph, layout = self._graph, self._layout
        blocks = [graph.Gather(names.CODES, names.CATEGORIES)] if layout.categories else []
        if layout.timestamps:
            blocks += [_calendar_codes(graph, *cycle) for cycle in CALENDAR.values()]
        for column in self._positions:
            rows = next(name for name, (_, shape) in layout.tensors().items() if len(shape) == 2)
            zeros = graph.cast(graph.zeros(rows, [1]), np.int32)
            blocks.append(graph.Add(zeros, held_code(column, self._coders)))
        return graph.join(blocks)

    def items(self, column: Column) -> tuple[Value, Value]:
        """A list's codes, and which of them count: both [rows, longest]."""
        graph = self._graph
        codes = graph.Gather(names.CODES, names.items_of(column))
        present = graph.Not(graph.Equal(codes, np.int32(MISSING_CODE)))
        if column.kind == "weighted list":
            present = graph.And(present, graph.Greater(graph.Abs(names.values_of(column)), 0.0))
        return codes, present

    def combined(self, combinations: Sequence[Combination]) -> Value:
        """[rows, combinations]"""
        graph = self._graph
        parts = {_identity(part): part for c in combinations for part in c.parts}
        order, buckets = self._buckets(list(parts.values()))
        factors = np.zeros((len(order), len(combinations)), np.int64)
        keys, codes = [], []
        for place, combination in enumerate(combinations):
            for power, part in enumerate(reversed(combination.parts)):
                factor = np.array([MULTIPLIER]) ** power
                factors[order.index(_identity(part)), place : place + 1] += factor
            own = combination.index.keys
            if self._is_exact_number(combination.parts[0]):
                numbers = own.astype(np.int32).view(np.float32)  # -1, for missing, is a NaN
                own = keys_of(numbers)
            keys.append(own + salt(place))
            codes.append(FIRST_CODE + np.arange(len(own), dtype=np.int32))
        salts = np.array([salt(place) for place in range(len(combinations))])
        wanted = graph.Add(graph.MatMul(buckets, factors), salts)
        find = partial(look_up, graph, keys=np.concatenate(keys), values=np.concatenate(codes))
        return shared_map(graph, wanted, len(combinations), find)

    def numbers(self, keys: Sequence[Key]) -> Value:
        """[rows, keys]"""
        columns = [column.name for column in self._layout.numbers]
        places = [columns.index(name) for name, _ in keys]
        is_all = places == list(range(len(columns)))
        return names.NUMBERS if is_all else self._graph.take(names.NUMBERS, places)

    def _is_exact_number(self, part: Part) -> bool:
        return part.edges is None and part.key not in self.keys and part.key[0] not in self._lists

    def _buckets(self, parts: list[Part]) -> tuple[list[tuple[Key, bool]], Value]:
        """What `Part.buckets` gives, as [rows, parts], and the order that the parts are in."""
        graph, blocks = self._graph, []
        if coded := [part for part in parts if part.key in self.keys]:
            places = [self.keys.index(part.key) for part in coded]
            blocks.append(graph.cast(graph.take(self.scalars, places), np.int64))
        if exact := [part for part in parts if self._is_exact_number(part)]:
            blocks.append(number_keys(graph, self.numbers([part.key for part in exact])))
        if binned := [part for part in parts if part.edges is not None]:
            edges = padded([p.edges[:-1] for p in binned if p.edges is not None], np.inf)
            numbers = self.numbers([part.key for part in binned])
            is_above = graph.Greater(graph.Unsqueeze(numbers, [2]), edges.astype(np.float32))
            bins = graph.sum(graph.cast(is_above, np.int64), 2)
            blocks.append(graph.Where(graph.IsNaN(numbers), -1, bins))
        listed = [part for part in parts if part.key[0] in self._lists]
        blocks += [self._set_key(self._lists[part.key[0]]) for part in listed]
        order = [_identity(part) for part in coded + exact + binned + listed]
        return order, graph.join(blocks)

    def _set_key(self, column: Column) -> Value:
        graph = self._graph
        codes, present = self.items(column)
        product = graph.Mul(graph.cast(codes, np.int64), MULTIPLIER)
        floored = graph.Sub(product, graph.Mod(product, 1 << LIST_SHIFT))
        mixed = graph.Mul(graph.Div(floored, 1 << LIST_SHIFT), MULTIPLIER)
        # A running sum wraps around, where ReduceSum would round.
        keys = graph.take(graph.CumSum(graph.Where(present, mixed, 0), 1), [-1])
        return graph.for_each_row(keys, self._layout.full_tensor, axes=2)


def padded(arrays: Sequence[np.ndarray], filler: float) -> np.ndarray:
    """As the rows of a matrix with at least one column."""
    matrix = np.full((len(arrays), max(1, *map(len, arrays))), filler, np.float64)
    for row, array in zip(matrix, arrays, strict=True):
        row[: len(array)] = array
    return matrix


def _identity(part: Part) -> tuple[Key, bool]:
    return part.key, part.edges is None


def _cell_codes(graph: Graph, coders: Coders, used: list[str]) -> Value:
    """`used` names each column's vocabulary."""
    if isinstance(first := coders[used[0]], Hashing):
        buckets = graph.Mod(hashed(graph, names.CELLS, 0), first.buckets)
        is_missing = graph.Equal(names.CELLS, graph.text(""))
        found = graph.Where(is_missing, MISSING_CODE, graph.Add(buckets, FIRST_CODE))
        return graph.cast(found, np.int32)
    salts = {name: salt(place) for place, name in enumerate(used)}
    keys, codes = [], []
    for name, own_salt in salts.items():
        coder = coders[name]
        assert isinstance(coder, Vocabulary)
        codes.append(np.arange(MISSING_CODE, len(coder), dtype=np.int32))
        keys.append(coder.digests(codes[-1]) + own_salt)
    of_cells = graph.Gather(np.array([salts[name] for name in used]), names.OWNERS)
    wanted = graph.Add(text_keys(graph, names.CELLS), of_cells)
    return look_up(graph, wanted, np.concatenate(keys), np.concatenate(codes))


def _calendar_codes(graph: Graph, length: int, count: int, first: int) -> Value:
    is_missing = graph.IsNaN(names.SECONDS)
    seconds = graph.Where(is_missing, np.float64(0), names.SECONDS)
    periods = graph.cast(graph.Floor(graph.Div(seconds, np.float64(length))), np.int64)
    codes = graph.Add(graph.Mod(graph.Add(periods, first), count), FIRST_CODE)
    return graph.cast(graph.Where(is_missing, MISSING_CODE, codes), np.int32)
