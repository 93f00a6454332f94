"""One pass over labelled rows, which keeps only their scores and the keys to slice them by."""

from collections.abc import Callable, Sequence
from itertools import chain
from typing import Any

import numpy as np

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
    schema, cluster = ensemble.encoder.schema, log.cluster
    keys = [Keys(_column(schema, name)) for name in by]
    keys += [Keys(Column(checked("group", group, str), "category", ""))] if group else []
    also = [key.column.name for key in keys]
    checks = []
    if other:
        checks = [RepeatCheck(ensemble, "candidate"), RepeatCheck(other, "baseline")]
        names = [",".join(each.targets) for each in (schema, other.encoder.schema)]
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
            gaps = (np.isnan(read.labels) for read in (rows, other_parser.targets(block)))
            if not np.array_equal(*gaps):
                raise SettingsError(
                    "against: only a funnel model reads a missing label after a non-click as 0, "
                    "so on these rows the two models predict different things"
                )
        if other:
            other_pieces.append(
                pieces[-1]._replace(scores=other.probabilities(other_parser(block)))
            )
        for key in keys:
            read_column(block, key.column.name, key.add)
        if look:
            look(rows)
    ours = _gathered(pieces, log)
    if other:
        require_both_classes(ours, schema.targets, log.name)
    for check in checks:
        check.refuse_repeats(log.name, cluster)
    keys = [_gathered_keys(key, log) for key in keys]
    groups = keys.pop().groups() if group else None
    theirs = _gathered(other_pieces, log) if other else None

    def target_result(target: int) -> dict[str, Any] | None:
        scored, rows = ours.target(target)
        if not len(scored.labels):
            return None
        result: dict[str, Any] = dict(measure(*scored))
        row_groups = None if groups is None else groups[rows]
        if row_groups is not None:
            result["grouped_auc"], result["groups"] = grouped_auc(scored, row_groups)
        if keys:
            result["slices"] = {key.column.name: key.slices(scored, rows) for key in keys}
        if theirs:
            result["against"] = paired(scored, theirs.target(target)[0], row_groups, tolerance)
        return result

    each = list(map(target_result, range(len(schema.targets))))
    result = combined(each, schema.targets, len(ours.labels))
    if other and schema.targets.is_multi_task:
        verdicts = [found["against"]["verdict"] for found in each if found]
        result["against"] = {"verdict": min(verdicts, key=VERDICTS.index)}
    return result | {"population": population(log.negative_rate)}, ours


def _gathered(pieces: list[Predictions], log: Labelled) -> Predictions:
    return Predictions.concatenate(chain(*log.cluster.all_gather(pieces)))


def _gathered_keys(keys: Keys, log: Labelled) -> Keys:
    states = log.cluster.all_gather(keys.state())
    return Keys.joined(keys.column, states) if len(states) > 1 else keys


def _column(schema: Schema, name: str) -> Column:
    """As the model reads it, or else as text."""
    known = spellings_in([name], [column.name for column in schema.columns])[name]
    return schema.column(known) if known else Column(name, "category", "")
