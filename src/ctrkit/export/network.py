"""The graph's last part: each member's network, as PyTorch exports it."""

import logging
import warnings
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import Tensor, nn

from ctrkit.embedding.table import Embedded
from ctrkit.ensemble.network import NetworkMember
from ctrkit.errors import SettingsError
from ctrkit.export.graph import OPSET, Graph, Value
from ctrkit.export.sharing import LEAST_WEIGHTS, shared_affine
from ctrkit.models.tracing import tracing


class _Logits(nn.Module):
    """Takes only those parts of `Embedded` that the network needs."""

    def __init__(
        self, network: nn.Module, shapes: dict[str, tuple[int, ...]], needed: list[str]
    ) -> None:
        super().__init__()
        self.network, self._shapes, self._needed = network, shapes, needed

    def forward(self, *parts: Tensor) -> Tensor:
        given, rows = dict(zip(self._needed, parts, strict=True)), parts[0].shape[0]
        empty = {name: torch.zeros(rows, *shape[:-1], 0) for name, shape in self._shapes.items()}
        return self.network(Embedded(**empty | given))


def logits_of(
    graph: Graph, members: Sequence[NetworkMember], inputs: list[dict[str, Value]]
) -> list[Value]:
    """The members differ only in their weights, so one trace serves them all."""
    traced = _trace(members[0], list(inputs[0]))
    return [_insert(graph, traced, *pair) for pair in zip(members, inputs, strict=True)]


def _trace(member: NetworkMember, needed: list[str]) -> onnx.GraphProto:
    table = member.table
    shapes = {"linear": (), "vectors": (table.fields, table.dim), "pairs": (table.dim,)}
    # A count of rows that no other size is likely to equal.
    examples = tuple(torch.zeros(37, *shapes[name]) for name in needed)
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with tracing(), warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                _Logits(member.network, shapes, needed).eval(),
                examples,
                opset_version=OPSET,
                dynamic_shapes=(tuple({0: torch.export.Dim.DYNAMIC} for _ in needed),),
                optimize=False,  # which would fold the first member's weights in
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise SettingsError(f"PyTorch cannot export this network to ONNX: {cause}") from error
    assert program
    return program.model_proto.graph


def _insert(
    graph: Graph, traced: onnx.GraphProto, member: NetworkMember, inputs: dict[str, Value]
) -> Value:
    weights = member.network.state_dict()
    names = dict(zip((given.name for given in traced.input), inputs.values(), strict=True)) | {
        "": ""
    }
    for tensor in traced.initializer:
        saved = weights.get(tensor.name.removeprefix("network."))
        names[tensor.name] = graph.constant(
            numpy_helper.to_array(tensor) if saved is None else saved.numpy()
        )
    flat = {given.name for given in traced.input}
    for node in traced.node:
        names |= {name: graph.new_name() for name in node.output if name}
        operands, results = ([names[name] for name in side] for side in (node.input, node.output))
        if node.op_type == "Reshape" and node.input[0] in flat:
            flat.update(node.output)
        if (
            node.op_type == "Gemm"
            and node.input[0] in flat
            and _is_wide_affine(graph, node, operands)
        ):
            weight, *bias = (graph.constants[name] for name in operands[1:])
            bias = bias or [np.zeros(len(weight), np.float32)]
            names[node.output[0]] = shared_affine(graph, operands[0], weight, bias[0])
            continue
        graph.nodes.append(
            onnx.helper.make_node(node.op_type, operands, results, domain=node.domain)
        )
        graph.nodes[-1].attribute.extend(node.attribute)
    return names[traced.output[0].name]


def _is_wide_affine(graph: Graph, gemm: onnx.NodeProto, operands: list[Value]) -> bool:
    usual = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    given = usual | {a.name: onnx.helper.get_attribute_value(a) for a in gemm.attribute}
    is_constant = all(name in graph.constants for name in operands[1:])
    return (
        given == usual | {"transB": 1}
        and is_constant
        and graph.constants[operands[1]].size >= LEAST_WEIGHTS
    )
