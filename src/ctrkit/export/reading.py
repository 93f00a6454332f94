"""The graph's first part: raw columns to the tensors of `inference.layout`."""

import numpy as np

from ctrkit.export.graph import Graph
from ctrkit.features.canonical import canonical_onnx
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.schema import Column
from ctrkit.features.tensors import CELLS, OWNERS
from ctrkit.inference.layout import Layout, input_of


def read_columns(graph: Graph, layout: Layout, order: list[Column]) -> None:
    """Declares one input for each column, and has each kind read its own."""
    for column in order:
        sizes = ["rows", column.length] if column.length else ["rows"]
        graph.input(input_of(column), kind_of(column).input_type, sizes)
    # All text is looked up as one vector of cells, and each kind's tensor holds places in it.
    cells, owners = [graph.constant(np.array([""], object))], [graph.constant([0])]
    start = graph.constant(1)
    for kind, columns in layout.batches:
        if text := kind.read_onnx(graph, columns, list(map(input_of, columns))):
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
