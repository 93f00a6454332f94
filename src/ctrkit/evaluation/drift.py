"""How rows differ from those that a model learned from, column by column."""

from typing import Any

import numpy as np

from ctrkit.features.fields.numbers import quantile_edges
from ctrkit.features.kinds.mixed import MixedKind
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.rows import Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE

_BINS = 10


def drift(schema: Schema, usual: Rows, rows: Rows) -> list[dict[str, Any]]:
    """Returns each column's drift, the largest first. Both are samples of parsed rows."""
    found = []
    for column in schema.features:
        kind = kind_of(column)
        before, was_missing = kind.compared(column, usual)
        after, is_missing = kind.compared(column, rows)
        # A column that has words among its numbers is compared by the numbers.
        codes = rows[column.name, ""] if isinstance(kind, MixedKind) else after
        known = codes[codes != MISSING_CODE] if kind.has_vocabulary else codes[:0]
        found.append(
            {
                "column": column.name,
                "unseen": float((known == UNKNOWN_CODE).mean()) if len(known) else None,
                "missing": is_missing,
                "usually_missing": was_missing,
                "shift": _stability_index(before, after),
            }
        )
    return sorted(found, key=lambda column: column["shift"], reverse=True)


def _stability_index(before: np.ndarray, after: np.ndarray) -> float:
    """Returns the population stability index, less what chance gives to samples of these sizes."""
    if not (len(before) and len(after)):
        return 0.0
    if before.dtype == np.int32:
        # One half picks the common values and the other counts them, so that luck favours none.
        values, counts = np.unique(before[::2], return_counts=True)
        common = np.sort(values[np.argsort(-counts, kind="stable")[: 2 * _BINS]])
        samples = [before[len(before) > 1 :: 2], after]
        binned = [np.isin(s, common) * (common.searchsorted(s) + 1) for s in samples]
    else:
        edges = quantile_edges(before[~np.isnan(before)], _BINS)
        binned = [np.where(np.isnan(s), 0, edges[:-1].searchsorted(s) + 1) for s in (before, after)]
    counts = np.array([np.bincount(bins, minlength=2 * _BINS + 2) for bins in binned])
    counts = counts[:, counts.any(0)]
    old, new = (counts + 0.5) / (counts + 0.5).sum(1, keepdims=True)
    chance = (len(old) - 1) * (1 / counts.sum(1)).sum()
    return max(float((new - old) @ np.log(new / old) - chance), 0.0)
