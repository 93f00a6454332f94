"""Doing only once what all the rows have in common. A request's candidates differ in few fields."""

from collections.abc import Callable

import numpy as np
from onnx import helper

from ctrkit.export.graph import Graph, Value
from ctrkit.inference.exports import declared

# With fewer weights or rows, finding what differs costs more than it saves.
LEAST_WEIGHTS, _LEAST_ROWS = 1 << 15, 16


def shared_affine(graph: Graph, x: Value, weight: np.ndarray, bias: np.ndarray) -> Value:
    """Returns x W^T + b."""
    columns, bias_value = graph.constant(np.ascontiguousarray(weight.T)), graph.constant(bias)
    is_many = graph.GreaterOrEqual(graph.Shape(x, end=1), _LEAST_ROWS)

    def branch(result: Value) -> object:
        nodes, graph.nodes[start:] = graph.nodes[start:], []
        return helper.make_graph(nodes, graph.new_name(), [], [declared(result, np.float32, None)])

    start = len(graph.nodes)
    plain = branch(graph.Gemm(x, columns, bias_value))
    first = graph.Slice(x, [0], [1])
    gaps = graph.Sub(x, first)
    differing = graph.Reshape(graph.NonZero(graph.ReduceL1(gaps, [0], keepdims=0)), [-1])
    changes = graph.MatMul(graph.Gather(gaps, differing, axis=1), graph.Gather(columns, differing))
    shared = branch(graph.Add(changes, graph.Gemm(first, columns, bias_value)))
    return graph.If(is_many, then_branch=shared, else_branch=plain)


def shared_map(graph: Graph, x: Value, columns: int, function: Callable[[Value], Value]) -> Value:
    """Maps the elements of [rows, columns], computing only row 0 and what differs from it."""
    first = graph.Slice(x, [0], [1])
    differs = graph.Not(graph.Equal(x, first))
    flat = graph.Reshape(differs, [-1])
    distinct = graph.join([graph.Reshape(first, [-1]), graph.Compress(x, flat)], 0)
    counted = graph.Reshape(graph.CumSum(graph.cast(flat, np.int64), 0), [-1, columns])
    places = graph.Where(differs, graph.Add(counted, columns - 1), np.arange(columns))
    return graph.Gather(function(distinct), places)
