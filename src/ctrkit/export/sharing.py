"""A first layer that multiplies only once what all the rows have in common.

Candidates for one request differ in a few fields, so this saves most of the widest product.
"""

import numpy as np
from onnx import helper

from ctrkit.export.graph import Graph, Value
from ctrkit.scoring.files import declared

# With fewer weights or rows, finding what differs costs more than it saves.
LEAST_WEIGHTS, _LEAST_ROWS = 1 << 15, 16


def shared_affine(graph: Graph, x: Value, weight: np.ndarray, bias: np.ndarray) -> Value:
    """x W^T + b"""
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
    own = graph.MatMul(graph.Gather(gaps, differing, axis=1), graph.Gather(columns, differing))
    shared = branch(graph.Add(own, graph.Gemm(first, columns, bias_value)))
    return graph.If(is_many, then_branch=shared, else_branch=plain)
