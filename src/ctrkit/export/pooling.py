"""The graph's fourth part: embeddings to what each member's network reads."""

from collections.abc import Sequence

import numpy as np

from ctrkit.embedding.table import Table
from ctrkit.export.fields import Entries, Fixed
from ctrkit.export.graph import Graph, Value

_ROWS_PER_SCALE = 64
_LEVELS = 127


class Pooling:
    """The members' tables lie side by side as one, so that a row is looked up once for all."""

    def __init__(self, graph: Graph, tables: Sequence[Table], quantise: bool) -> None:
        self._graph, self._table, self._members = graph, tables[0], len(tables)
        self._vector_of_field, self._paired = tables[0].layout
        weights = [table.weights for table in tables]
        self._weights = np.hstack(weights) if len(tables) > 1 else weights[0]
        self._scales: Value | None = None
        if quantise:
            levels, scales = _quantised(self._weights)
            self._stored, self._scales = graph.constant(levels), graph.constant(scales)
        else:
            self._stored = graph.constant(self._weights)

    def pool(self, entries: Entries, full: Value | None) -> list[dict[str, Value]]:
        """For each member, those fields of `Embedded` that its network needs.

        A list may have a single row, which then stands for each row of the tensor `full`.
        """
        graph, vectors = self._graph, self._table.fields
        # Each block is [examples, places, width]. A place adds to one vector, or with -1 to none.
        blocks: list[tuple[Value, np.ndarray]] = []
        squares: list[Value] = []
        if entries.single:
            rows, fields = entries.single
            blocks.append((found := self._rows(rows), self._vector_of_field[fields]))
            squares.append(self._sum_of(graph.Mul(found, found), self._paired[fields]))
        for rows, weights, field in entries.lists:
            weighted = graph.Mul(self._rows(rows), graph.Unsqueeze(weights, [2]))
            total = graph.for_each_row(graph.ReduceSum(weighted, [1]), full)
            blocks.append((total, self._vector_of_field[[field]]))
            squares.append(graph.sum(graph.Mul(weighted, weighted), 1))
        for rows, weights, bags in entries.histories:
            items = graph.Mul(self._rows(rows), graph.Unsqueeze(weights, [2]))
            blocks.append((graph.for_each_row(items, full), self._vector_of_field[bags]))
        for group in filter(None, [entries.numbers, *([vector] for vector in entries.vectors)]):
            fixed = Fixed(
                graph.join([part.weights for part in group]),
                np.concatenate([part.rows for part in group]),
                np.concatenate([part.fields for part in group]),
            )
            blocks.append(self._pool_fixed(fixed))
            counts = (fixed.rows >= 0) & self._paired[fixed.fields]
            squared = self._weights[fixed.rows] ** 2 * counts[:, None]
            squares.append(graph.MatMul(graph.Mul(fixed.weights, fixed.weights), squared))
        pooled = graph.join([block for block, _ in blocks])
        targets = np.concatenate([targets for _, targets in blocks])
        is_paired = np.isin(targets, self._vector_of_field[self._paired])
        paired = self._sum_of(pooled, is_paired)
        pairs = graph.Mul(graph.Sub(graph.Mul(paired, paired), graph.total(squares)), 0.5)
        totals = paired if is_paired.all() else graph.sum(pooled, 1)
        by_vector = self._by_vector(pooled, targets, vectors)
        return [self._share(member, totals, by_vector, pairs) for member in range(self._members)]

    def _rows(self, rows: Value) -> Value:
        graph = self._graph
        found = graph.Gather(self._stored, rows)
        if not self._scales:
            return found
        scales = graph.Gather(self._scales, graph.Div(rows, np.int32(_ROWS_PER_SCALE)))
        return graph.Mul(graph.cast(found, np.float32), scales)

    def _sum_of(self, block: Value, chosen: np.ndarray) -> Value:
        if not chosen.any():
            return self._graph.zeros(block, [self._weights.shape[1]])
        picked = block if chosen.all() else self._graph.take(block, np.flatnonzero(chosen))
        return self._graph.sum(picked, 1)

    def _pool_fixed(self, fixed: Fixed) -> tuple[Value, np.ndarray]:
        """One small matrix product for each vector."""
        graph, owners = self._graph, self._vector_of_field[fixed.fields]
        targets = np.unique(owners)
        picks = [np.flatnonzero((owners == target) & (fixed.rows >= 0)) for target in targets]
        places = np.zeros((len(targets), max(1, *map(len, picks))), np.int64)
        tables = np.zeros((*places.shape, self._weights.shape[1]), np.float32)
        for at, pick in enumerate(picks):
            places[at, : len(pick)], tables[at, : len(pick)] = pick, self._weights[fixed.rows[pick]]
        weights = graph.take(graph.Transpose(fixed.weights), places, axis=0)
        products = graph.MatMul(graph.Transpose(weights, perm=[0, 2, 1]), tables)
        return graph.Transpose(products, perm=[1, 0, 2]), targets

    def _by_vector(self, pooled: Value, targets: np.ndarray, vectors: int) -> Value:
        """A vector gathers a value's embedding and its target encoding, or only one of the two."""
        graph, places = self._graph, [np.flatnonzero(targets == at) for at in range(vectors)]
        layers = [graph.take(pooled, [addends[0] for addends in places])]
        for depth in range(1, max(map(len, places))):
            is_deep = np.array([[len(addends) > depth] for addends in places], np.float32)
            deeper = graph.take(
                pooled, [addends[min(depth, len(addends) - 1)] for addends in places]
            )
            layers.append(deeper if is_deep.all() else graph.Mul(deeper, is_deep))
        return graph.total(layers)

    def _share(self, member: int, totals: Value, fields: Value, pairs: Value) -> dict[str, Value]:
        graph, table = self._graph, self._table
        start, end = member * table.width, (member + 1) * table.width
        shown = [start], [end - table.needs.linear], [-1]
        vectors, pairs = graph.Slice(fields, *shown), graph.Slice(pairs, *shown)
        if table.needs.field_aware:
            e = graph.Reshape(vectors, [0, table.fields**2, table.dim])
            i, j = np.triu_indices(table.fields, 1)
            facing = (graph.take(e, a * table.fields + b) for a, b in ((i, j), (j, i)))
            pairs = graph.sum(graph.Mul(*facing), 1) if len(i) else graph.zeros(e, [table.dim])
        made = {"linear": graph.take(totals, end - 1), "vectors": vectors, "pairs": pairs}
        return {name: value for name, value in made.items() if getattr(table.needs, name)}


def rounded(weights: np.ndarray) -> np.ndarray:
    """The weights that a quantised graph should compute with."""
    steps = _scales(weights).repeat(_ROWS_PER_SCALE, axis=0)[: len(weights)]
    result = weights / steps
    return np.multiply(np.rint(result, out=result), steps, out=result)


def _quantised(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Eight bits for each weight, and their scales."""
    scales, levels = _scales(weights), np.empty(weights.shape, np.int8)
    for offset in range(_ROWS_PER_SCALE):
        rows = weights[offset::_ROWS_PER_SCALE]
        levels[offset::_ROWS_PER_SCALE] = np.rint(rows / scales[: len(rows)])
    return levels, scales


def _scales(weights: np.ndarray) -> np.ndarray:
    """The size of one level, for each column of each run of rows."""
    starts = np.arange(0, len(weights), _ROWS_PER_SCALE)
    largest = np.maximum(
        np.maximum.reduceat(weights, starts), -np.minimum.reduceat(weights, starts)
    )
    return np.maximum(largest / _LEVELS, np.float32(1e-30))
