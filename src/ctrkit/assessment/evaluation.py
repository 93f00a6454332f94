"""One pass over labelled rows, which keeps only their scores and the keys to slice them by."""

from collections.abc import Callable, Sequence
from typing import Any

from ctrkit import cluster
from ctrkit.analysis.metrics import Scored, grouped_auc, measure, population
from ctrkit.analysis.slices import Keys
from ctrkit.analysis.uncertainty import paired
from ctrkit.assessment.logs import Labelled
from ctrkit.errors import SettingsError
from ctrkit.features.parser import read_column
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Column, Schema
from ctrkit.training.evaluation import scored
from ctrkit.training.fitted import Fitted


def evaluate(
    fitted: Fitted,
    log: Labelled,
    by: Sequence[str] = (),
    group: str | None = None,
    other: Fitted | None = None,
    tolerance: float = 0.0,
    look: Callable[[Rows], None] | None = None,
) -> tuple[dict[str, Any], Scored]:
    """`look` is shown each block's rows."""
    schema = fitted.encoder.schema
    keys = [Keys(_column(schema, name)) for name in by]
    keys += [Keys(Column(group, "category", ""))] if group else []
    also = [own.column.name for own in keys]
    if other:
        label, others = schema.named("label"), other.encoder.schema.named("label")
        if str(label).casefold() != str(others).casefold():
            raise SettingsError(f"against: one model predicts {label!r}, and the other {others!r}")
        other_parser = other.encoder.parser(labelled=True)
        also += other_parser.feature_columns
    pieces, other_pieces = [], []
    for block, rows in log.blocks(fitted, also):
        pieces.append(scored(rows, fitted.probabilities(rows)))
        if other:
            other_pieces.append(
                pieces[-1]._replace(scores=other.probabilities(other_parser(block)))
            )
        for own in keys:
            read_column(block, own.column.name, own.add)
        if look:
            look(rows)
    ours = _everyones(pieces)
    keys = [Keys.joined(own.column, cluster.everyones(own.state())) for own in keys]
    result: dict[str, Any] = {**measure(*ours), "population": population(log.negative_rate)}
    groups = keys.pop().groups() if group else None
    if groups is not None:
        result["grouped_auc"], result["groups"] = grouped_auc(ours, groups)
    if keys:
        result["slices"] = {own.column.name: own.slices(ours) for own in keys}
    if other:
        result["against"] = paired(ours, _everyones(other_pieces), groups, tolerance)
    return result, ours


def _everyones(pieces: list[Scored]) -> Scored:
    return Scored.concatenate([piece for own in cluster.everyones(pieces) for piece in own])


def _column(schema: Schema, name: str) -> Column:
    """As the model reads it, or else as text."""
    known = (column for column in schema.columns if column.name == name)
    return next(known, Column(name, "category", ""))
