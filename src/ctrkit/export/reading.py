"""The graph's first part: raw columns to the tensors of `inference.layout`."""

import numpy as np

from ctrkit.export.graph import Graph, Value
from ctrkit.features.canonical import canonical_onnx
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Column
from ctrkit.features.tensors import CELLS, OWNERS
from ctrkit.inference.layout import Layout, input_of

_UTF8 = r"[\x00-\x{D7FF}\x{E000}-\x{10FFFF}]*"
_NEVER_KNOWN = "\ufffd\ufdd0"  # the replacement character, and one that no text is meant to hold


def read_columns(graph: Graph, layout: Layout, order: list[Column]) -> Value:
    """Declares one input for each column, and has each kind read its own. Returns [row count]."""
    for column in order:
        sizes = ["rows", column.length] if column.length else ["rows"]
        graph.input(input_of(column), kind_of(column).input_type, sizes)
    rows = graph.Shape(input_of(order[0]), end=1)
    is_empty = graph.cast(graph.Equal(rows, 0), np.int64)
    # All text is looked up as one vector of cells, and each kind's tensor holds places in it.
    cells, owners = [graph.constant(np.array([""], object))], [graph.constant([0])]
    start = graph.constant(1)
    for kind, columns in layout.batches:
        inputs = [_made_safe(graph, column, is_empty) for column in columns]
        if text := kind.read_onnx(graph, columns, inputs):
            shape, end = graph.Shape(text), graph.Add(start, graph.Size(text))
            places = graph.Reshape(graph.Range(start, end, 1), shape, allowzero=1)
            graph.named(next(iter(kind.tensors(columns))), places)
            first = layout.coded.index(columns[0])
            cells.append(graph.Reshape(text, [-1]))
            owners.append(graph.Reshape(graph.Expand(first + np.arange(len(columns)), shape), [-1]))
            start = end
    if layout.coded:
        graph.named(CELLS, canonical_onnx(graph, graph.join(cells, 0)))
        graph.named(OWNERS, graph.join(owners, 0))
    return rows


def _made_safe(graph: Graph, column: Column, is_empty: Value) -> Value:
    """The runtime's operators fail on an empty batch, and its Tokenizer on invalid UTF-8."""
    given, is_text = input_of(column), kind_of(column).input_type is object
    shape = (1, column.length) if column.length else (1,)
    filler = np.full(shape, "", object) if is_text else np.zeros(shape, np.float32)
    cells = graph.join([given, graph.Slice(filler, [0], is_empty)], 0)
    if not is_text:
        return cells
    return graph.Where(graph.matches(cells, _UTF8), cells, graph.text(_NEVER_KNOWN))
