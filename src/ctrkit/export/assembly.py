"""Assembling the parts of the graph, and writing it."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ctrkit.analysis.calibration import Calibrator
from ctrkit.embedding.table import Table
from ctrkit.export.fields import encode
from ctrkit.export.graph import Graph, Value
from ctrkit.export.network import logits_of
from ctrkit.export.pooling import Pooling
from ctrkit.export.reading import read_columns
from ctrkit.features.growth import compact
from ctrkit.scoring import files
from ctrkit.scoring.layout import METADATA, PROBABILITY, Layout
from ctrkit.training.fitted import Fitted


def write_onnx(
    fitted: Fitted, path: Path, name: str, *, quantise: bool, external: bool
) -> set[Path]:
    """`name` is what the file will be called in the end. Returns any file written beside it."""
    graph, encoder, members = Graph(), compact(fitted.encoder, keep_waiting=False), fitted.members
    layout = Layout.of(encoder.schema)
    read_columns(graph, layout, encoder.schema.features)
    tables = [member.table for member in members if isinstance(member.table, Table)]
    inputs = Pooling(graph, tables, quantise).pool(encode(graph, encoder, layout))
    shares = np.array([member.share for member in members]) / sum(m.share for m in members)
    logits = logits_of(graph, members, inputs)
    terms = [graph.Mul(*pair) for pair in zip(logits, shares.tolist(), strict=True)]
    logit = graph.Add(graph.total(terms), float(shares @ [member.offset for member in members]))
    if fitted.calibrator:
        logit = _calibrated(graph, logit, fitted.calibrator)
    odds_against = graph.Exp(graph.Neg(logit))
    # The runtime's Sigmoid is an approximation, which is far off for very rare clicks.
    graph.named(PROBABILITY, graph.Reciprocal(graph.Add(odds_against, 1.0)))

    graph.nodes, used = files.needed(graph.nodes, [PROBABILITY])
    model = graph.model([files.declared(PROBABILITY, np.float32, ["rows"])])
    described: dict[str, Any] = {"format": files.FORMAT_VERSION, "model": fitted.plan.model}
    described["schema"] = asdict(encoder.schema)
    onnx.helper.set_model_props(model, {METADATA: json.dumps(described)})
    constants = {key: array for key, array in graph.constants.items() if key in used}
    return files.write(model, constants, path, name, external)


def _calibrated(graph: Graph, logits: Value, calibrator: Calibrator) -> Value:
    """A sum of ramps, in double precision since the outer ones are long."""
    knots, values = calibrator
    column = graph.Unsqueeze(graph.cast(logits, np.float64), [1])
    ramps = graph.Sub(graph.Min(graph.Max(column, knots[:-1]), knots[1:]), knots[:-1])
    rises = graph.sum(graph.Mul(ramps, np.diff(values) / np.diff(knots)), 1)
    return graph.cast(graph.Add(rises, values[0]), np.float32)
