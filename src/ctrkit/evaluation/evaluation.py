"""One pass over labelled rows, which keeps only their scores and the keys to slice them by."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ctrkit._runtime import cluster
from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.errors import SettingsError
from ctrkit.evaluation.gate import RepeatCheck, require_both_classes
from ctrkit.evaluation.logs import Labelled
from ctrkit.evaluation.metrics import Predictions, combined, grouped_auc, measure, population
from ctrkit.evaluation.slices import Keys
from ctrkit.evaluation.uncertainty import VERDICTS, paired
from ctrkit.features.cells import read_column
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Column, Schema
from ctrkit.io.source import spellings_in
from ctrkit.settings import checked


def evaluate(
    ensemble: Ensemble,
    log: Labelled,
    by: Sequence[str] = (),
    group: str | None = None,
    other: Ensemble | None = None,
    tolerance: float = 0.0,
    look: Callable[[Rows], None] | None = None,
) -> tuple[dict[str, Any], Predictions]:
    """`look` is shown each block's rows."""
    schema = ensemble.encoder.schema
    keys = [Keys(_column(schema, name)) for name in by]
    keys += [Keys(Column(checked("group", group, str), "category", ""))] if group else []
    also = [own.column.name for own in keys]
    checks = []
    if other:
        checks = [RepeatCheck(ensemble, "candidate"), RepeatCheck(other, "baseline")]
        names = [",".join(own.targets) for own in (schema, other.encoder.schema)]
        if names[0].casefold() != names[1].casefold():
            raise SettingsError(
                "against: one model predicts {!r}, and the other {!r}".format(*names)
            )
        other_parser = other.encoder.parser(labelled=True)
        may_differ = schema.is_funnel != other.encoder.schema.is_funnel
        also += other_parser.columns if may_differ else other_parser.feature_columns
    pieces, other_pieces = [], []
    for block, rows in log.blocks(ensemble, also, checks):
        pieces.append(Predictions.of(rows, ensemble.probabilities(rows)))
        if other and may_differ:
            gaps = (np.isnan(own.labels) for own in (rows, other_parser.targets(block)))
            if not np.array_equal(*gaps):
                raise SettingsError(
                    "against: only esmm reads a missing label after a non-click as 0, "
                    "so on these rows the two models predict different things"
                )
        if other:
            other_pieces.append(
                pieces[-1]._replace(scores=other.probabilities(other_parser(block)))
            )
        for own in keys:
            read_column(block, own.column.name, own.add)
        if look:
            look(rows)
    ours = _everyones(pieces)
    if other:
        require_both_classes(ours, schema.targets, log.name)
    for check in checks:
        check.refuse_repeats(log.name, cluster)
    if cluster.size > 1:
        keys = [Keys.joined(own.column, cluster.all_gather(own.state())) for own in keys]
    groups = keys.pop().groups() if group else None
    theirs = _everyones(other_pieces) if other else None

    def of_target(target: int) -> dict[str, Any] | None:
        own, rows = ours.target(target)
        if not len(own.labels):
            return None
        result: dict[str, Any] = dict(measure(*own))
        own_groups = None if groups is None else groups[rows]
        if own_groups is not None:
            result["grouped_auc"], result["groups"] = grouped_auc(own, own_groups)
        if keys:
            result["slices"] = {key.column.name: key.slices(own, rows) for key in keys}
        if theirs:
            result["against"] = paired(own, theirs.target(target)[0], own_groups, tolerance)
        return result

    each = list(map(of_target, range(len(schema.targets))))
    result = combined(each, schema.targets, len(ours.labels))
    if other and len(each) > 1:
        verdicts = [own["against"]["verdict"] for own in each if own]
        result["against"] = {"verdict": min(verdicts, key=VERDICTS.index)}
    return result | {"population": population(log.negative_rate)}, ours


def _everyones(pieces: list[Predictions]) -> Predictions:
    return Predictions.concatenate([piece for own in cluster.all_gather(pieces) for piece in own])


def _column(schema: Schema, name: str) -> Column:
    """As the model reads it, or else as text."""
    known = spellings_in([name], [column.name for column in schema.columns])[name]
    return schema.column(known) if known else Column(name, "category", "")
