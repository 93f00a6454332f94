"""Assembling the parts of the graph, and writing it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from ctrkit.ensemble.calibration import Calibrator
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.ensemble.member import Member
from ctrkit.ensemble.network import NetworkMember
from ctrkit.errors import SettingsError, listing
from ctrkit.export.fields import Entries, encode
from ctrkit.export.graph import Graph, Value
from ctrkit.export.network import logits_of
from ctrkit.export.pooling import Pooling
from ctrkit.export.reading import read_columns
from ctrkit.features.aliases import Aliases, checksum
from ctrkit.features.encoder import Encoder
from ctrkit.features.growth import compact
from ctrkit.features.tensors import CODES, padded_scores
from ctrkit.features.vocabulary import Vocabulary
from ctrkit.inference import exports
from ctrkit.inference.layout import METADATA, Layout, input_of


@dataclass(frozen=True)
class Assembly:
    """What a kind of ensemble member is given, to add itself to the graph."""

    graph: Graph
    encoder: Encoder
    layout: Layout
    entries: Entries  # the encoded rows
    quantise: bool

    def add_networks(self, members: Sequence[NetworkMember], shares: Sequence[float]) -> Value:
        graph, pooling = self.graph, Pooling(self.graph, [m.table for m in members], self.quantise)
        logits = logits_of(graph, members, pooling.pool(self.entries, self.layout.full_tensor))
        total = graph.total([graph.Mul(*pair) for pair in zip(logits, shares, strict=True)])
        offset = float(np.dot(shares, [member.offset for member in members]))
        return graph.Reshape(graph.Add(total, offset), [-1, members[0].targets])


def write_onnx(
    ensemble: Ensemble, path: Path, name: str, *, quantise: bool, external: bool
) -> set[Path]:
    """`name` is what the file will be called in the end. Returns any file written beside it."""
    graph, encoder = Graph(), compact(ensemble.encoder, keep_waiting=False)
    layout = Layout.of(encoder.schema)
    rows = read_columns(graph, layout, encoder.schema.features)
    assembly = Assembly(graph, encoder, layout, encode(graph, encoder, layout), quantise)
    by_kind: dict[type[Member], dict[int, float]] = {}
    for place, (member, share) in enumerate(zip(ensemble.members, ensemble.shares, strict=True)):
        by_kind.setdefault(type(member), {})[place] = share / sum(ensemble.shares)
    terms = [
        kind.to_onnx([ensemble.members[at] for at in shares], list(shares.values()), assembly)
        for kind, shares in by_kind.items()
    ]
    logit = graph.total(terms)

    outputs = encoder.schema.targets.outputs
    if taken := set(outputs) & set(map(input_of, encoder.schema.features)):
        raise SettingsError(f"a column and an output would both be named {listing(taken)}")
    before = logit
    for target, output in enumerate(outputs):
        final = graph.take(logit, target)
        if ensemble.calibrators:
            final = _calibrated(graph, final, ensemble.calibrators[target])
        before = final = graph.Min(before, final) if target and ensemble.is_capped else final
        # The runtime's Sigmoid is an approximation, which is far off for very rare clicks.
        scores = graph.Reciprocal(graph.Add(graph.Exp(graph.Neg(final)), 1.0))
        graph.named(output, graph.Slice(graph.named(padded_scores(output), scores), [0], rows))

    # The server counts unseen values by their codes, even where no member reads those.
    graph.nodes, used = exports.needed(graph.nodes, [*outputs, CODES])
    model = graph.model([exports.declared(output, np.float32, ["rows"]) for output in outputs])
    described: dict[str, Any] = {"format": exports.FORMAT_VERSION, "model": ensemble.plan.model}
    described["schema"] = encoder.schema.state()
    described["broadcast"] = [column.name for column in layout.lists if layout.full_tensor]
    described["ambiguous"] = {
        name: [checksum(text) for text in Aliases.of(coder).ambiguous()]
        for name, coder in encoder.coders.items()
        if isinstance(coder, Vocabulary)
    }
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
