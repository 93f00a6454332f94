"""Explaining a model on the rows of a log."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.ensemble.ensemble import Ensemble
from ctrkit.evaluation.shapley import Explainer
from ctrkit.features.rows import Rows
from ctrkit.features.targets import sigmoid
from ctrkit.inference.logs import Unlabelled
from ctrkit.settings import Count, checked

REFERENCES = 16
# Rows, and cells of them, that are made up to find the importance of all columns.
_MOST_SCORED, _MOST_SCORED_CELLS = 400_000, 15_000_000
_EXPLAINED_ROWS = 100, 2000
_CELLS_AT_ONCE = 1 << 17  # of the output, so that the progress shown moves


def overview(ensemble: Ensemble, sample: Rows, target: int) -> dict[str, Any]:
    explainer = _explainer(ensemble, target)
    scored = min(_MOST_SCORED, int(_MOST_SCORED_CELLS / explainer.usual.cells().mean()))
    paths = scored // len(explainer.columns)
    references = 2 * np.clip(paths // (2 * _EXPLAINED_ROWS[0]), 1, REFERENCES // 2)
    rows = _unlabelled(ensemble, sample.slice(0, np.clip(paths // references, *_EXPLAINED_ROWS)))
    return {
        "rows": len(rows),
        "importance": explainer.importance(rows, explainer.references(references)),
        "pairs": explainer.pairs(rows),
    }


def contributions(
    ensemble: Ensemble, log: Unlabelled, references: int | None, target: int
) -> Iterator[pa.RecordBatch]:
    explainer = _explainer(ensemble, target)
    count = checked("references", REFERENCES if references is None else references, Count)
    usual, size = explainer.references(count), _CELLS_AT_ONCE // len(explainer.columns)
    names = ["probability", "logit", "base", *(f"{n}_contribution" for n in explainer.columns)]

    def explained(rows: Rows) -> list[np.ndarray]:
        base, credits = explainer.contributions(rows, usual)
        logits = base + credits.sum(1)
        return [sigmoid(logits), logits, np.full(len(rows), base), *credits.T]

    return log.with_columns(ensemble, names, explained, size)


def _explainer(ensemble: Ensemble, target: int) -> Explainer:
    names = [column.name for column in ensemble.encoder.schema.features]

    def logits(rows: Rows) -> np.ndarray:
        return ensemble.logits(rows)[:, target]

    return Explainer(logits, names, _unlabelled(ensemble, ensemble.encoder.usual))


def _unlabelled(ensemble: Ensemble, rows: Rows) -> Rows:
    """As they would be scored: without targets, and at the fixed slot."""
    features = {key: rows[key] for key in ensemble.encoder.usual.columns}
    return Rows(features | ensemble.encoder.parser(labelled=False).held(len(rows)))
