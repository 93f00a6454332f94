"""Assembling the parts of the graph, and writing it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ctrkit.embedding.table import Table
from ctrkit.ensemble.calibration import Calibrator
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import SettingsError, listing
from ctrkit.export.fields import encode
from ctrkit.export.graph import Graph, Value
from ctrkit.export.network import logits_of
from ctrkit.export.pooling import Pooling
from ctrkit.export.reading import read_columns
from ctrkit.features.growth import compact
from ctrkit.inference import exports
from ctrkit.inference.layout import METADATA, Layout, input_of


def write_onnx(
    ensemble: Ensemble, path: Path, name: str, *, quantise: bool, external: bool
) -> set[Path]:
    """`name` is what the file will be called in the end. Returns any file written beside it."""
    graph, encoder, members = (
        Graph(),
        compact(ensemble.encoder, keep_waiting=False),
        ensemble.members,
    )
    layout = Layout.of(encoder.schema)
    read_columns(graph, layout, encoder.schema.features)
    tables = [member.table for member in members if isinstance(member.table, Table)]
    inputs = Pooling(graph, tables, quantise).pool(
        encode(graph, encoder, layout), layout.full_tensor
    )
    shares = np.array([member.share for member in members]) / sum(m.share for m in members)
    logits = logits_of(graph, members, inputs)
    terms = [graph.Mul(*pair) for pair in zip(logits, shares.tolist(), strict=True)]
    logit = graph.Add(graph.total(terms), float(shares @ [member.offset for member in members]))
    outputs = encoder.schema.targets.outputs
    if taken := set(outputs) & set(map(input_of, encoder.schema.features)):
        raise SettingsError(f"a column and an output would both be named {listing(taken)}")
    before = logit
    for target, output in enumerate(outputs):
        own = graph.take(logit, target) if len(outputs) > 1 else logit
        if ensemble.calibrators:
            own = _calibrated(graph, own, ensemble.calibrators[target])
        before = own = graph.Min(before, own) if target and ensemble.is_capped else own
        # The runtime's Sigmoid is an approximation, which is far off for very rare clicks.
        graph.named(output, graph.Reciprocal(graph.Add(graph.Exp(graph.Neg(own)), 1.0)))

    graph.nodes, used = exports.needed(graph.nodes, outputs)
    model = graph.model([exports.declared(output, np.float32, ["rows"]) for output in outputs])
    described: dict[str, Any] = {"format": exports.FORMAT_VERSION, "model": ensemble.plan.model}
    described["schema"] = asdict(encoder.schema)
    described["broadcast"] = [column.name for column in layout.lists if layout.full_tensor]
    onnx.helper.set_model_props(model, {METADATA: json.dumps(described)})
    constants = {key: array for key, array in graph.constants.items() if key in used}
    return exports.write(model, constants, path, name, external)


def _calibrated(graph: Graph, logits: Value, calibrator: Calibrator) -> Value:
    """A sum of ramps, in double precision since the outer ones are long."""
    knots, values = calibrator
    column = graph.Unsqueeze(graph.cast(logits, np.float64), [1])
    ramps = graph.Sub(graph.Min(graph.Max(column, knots[:-1]), knots[1:]), knots[:-1])
    rises = graph.sum(graph.Mul(ramps, np.diff(values) / np.diff(knots)), 1)
    return graph.cast(graph.Add(rises, values[0]), np.float32)
