"""The graph's first part: raw columns to the tensors of `scoring.layout`."""

import re

import numpy as np

from ctrkit.export.graph import Graph, Value
from ctrkit.export.text import canonical, matches, tokens, without
from ctrkit.export.times import seconds_of
from ctrkit.features.cells import LARGEST
from ctrkit.features.schema import Column
from ctrkit.inference import layout as names
from ctrkit.inference.layout import Layout

_ROWS = "rows"


def read_columns(graph: Graph, layout: Layout, order: list[Column]) -> None:
    """Declare one input for each column."""
    for column in order:
        kind = np.float32 if column.kind in ("number", "vector") else object
        graph.input(
            names.input_of(column), kind, [_ROWS, column.length] if column.length else [_ROWS]
        )

    def side_by_side(columns: list[Value]) -> Value:
        return graph.join([graph.Unsqueeze(column, [1]) for column in columns])

    if layout.numbers:
        graph.named(
            names.NUMBERS, _finite(graph, side_by_side([names.input_of(c) for c in layout.numbers]))
        )
    if layout.timestamps:
        times = [seconds_of(graph, names.input_of(c), c.time_format) for c in layout.timestamps]
        graph.named(names.SECONDS, side_by_side(times))
    for column in layout.vectors:
        graph.named(names.values_of(column), _finite(graph, names.input_of(column)))
    blocks = {}
    if layout.categories:
        text = side_by_side([_in_one_case(graph, column) for column in layout.categories])
        blocks[names.CATEGORIES] = text, list(range(len(layout.categories)))
    for owner, column in enumerate(layout.lists, len(layout.categories)):
        blocks[names.items_of(column)] = _items(graph, column), [owner]
    if blocks:
        _as_cells(graph, blocks)


def _finite(graph: Graph, numbers: Value) -> Value:
    return graph.Where(graph.IsInf(numbers), np.float32("nan"), numbers)


def _in_one_case(graph: Graph, column: Column) -> Value:
    text = names.input_of(column)
    for word in ("true", "false") if column.ignore_case else ():
        text = graph.Where(matches(graph, text, rf"(?i)\s*{word}\s*"), graph.text(word), text)
    return text


def _items(graph: Graph, column: Column) -> Value:
    """[rows, longest], padded with empty text."""
    mark = re.escape(column.separator) if column.separator != " " else r"\s"
    items = tokens(graph, names.input_of(column), rf"[^{mark}\s]([^{mark}]*[^{mark}\s])?")
    if column.kind == "list":
        return items
    last = graph.take(tokens(graph, items, r":[^:]*$"), 0, axis=2)
    weights = without(graph, last, ":")
    is_number = matches(graph, weights, r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?")
    unstated = graph.Where(matches(graph, last, ""), graph.text("1"), graph.text("0"))
    stated = graph.cast(graph.Where(is_number, weights, unstated), np.float64)
    largest = np.float64(LARGEST)
    graph.named(
        names.values_of(column), graph.cast(graph.Clip(stated, -largest, largest), np.float32)
    )
    return without(graph, items, r":[^:]*$")


def _as_cells(graph: Graph, blocks: dict[str, tuple[Value, list[int]]]) -> None:
    cells, owners = [graph.constant(np.array([""], object))], [graph.constant([0])]
    start = graph.constant(1)
    for name, (text, own) in blocks.items():
        shape, end = graph.Shape(text), graph.Add(start, graph.Size(text))
        graph.named(name, graph.Reshape(graph.Range(start, end, 1), shape, allowzero=1))
        cells.append(graph.Reshape(text, [-1]))
        owners.append(graph.Reshape(graph.Expand(own, shape), [-1]))
        start = end
    graph.named(names.CELLS, canonical(graph, graph.join(cells, 0)))
    graph.named(names.OWNERS, graph.join(owners, 0))
