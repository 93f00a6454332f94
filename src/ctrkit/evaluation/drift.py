"""How rows differ from those that a model learned from, column by column."""

from typing import Any

import numpy as np

from ctrkit.features.fields.numbers import quantile_edges
from ctrkit.features.rows import Key, Rows, list_parts
from ctrkit.features.schema import CODED, Schema
from ctrkit.features.vocabulary import MISSING_CODE, UNKNOWN_CODE

_BINS = 10


def drift(schema: Schema, usual: Rows, rows: Rows) -> list[dict[str, Any]]:
    """The most shifted column first. Both are samples of parsed rows."""
    # The weekday of a daily log always shifts, so a timestamp is judged by its hour.
    keys, found = {key[0]: key for key in sorted(usual.columns, reverse=True)}, []
    for column in schema.features:
        key = keys[column.name]
        (before, was_missing), (after, is_missing) = (cells_of(s, key) for s in (usual, rows))
        if column.kind == "vector":
            before, after = (cells.view(np.float32) for cells in (before, after))
        known = after[after != MISSING_CODE] if column.kind in CODED else after[:0]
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


def cells_of(rows: Rows, key: Key) -> tuple[np.ndarray, float]:
    """The values or items, and the share of rows that have none."""
    values = rows[key]
    if not isinstance(values, np.ndarray):
        lengths, items = list_parts(values)
        return items, float((lengths == 0).mean())
    is_missing = values == MISSING_CODE if values.dtype == np.int32 else np.isnan(values)
    return values, float(is_missing.mean())


def _stability_index(before: np.ndarray, after: np.ndarray) -> float:
    """The population stability index, less what chance alone gives to samples of these sizes."""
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
    tallies = np.array([np.bincount(own, minlength=2 * _BINS + 2) for own in binned])
    tallies = tallies[:, tallies.any(0)]
    old, new = (tallies + 0.5) / (tallies + 0.5).sum(1, keepdims=True)
    chance = (len(old) - 1) * (1 / tallies.sum(1)).sum()
    return max(float((new - old) @ np.log(new / old) - chance), 0.0)
