"""A row's lot is the number that decides its side of the split and its fold.

It is the event time, or else a random number from 0 to 1. Rows that would give each other's
labels away share one: those of a group, and copies of a row.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ctrkit._runtime.jit import kernel, scramble, unsigned
from ctrkit.data.cache import RowCache
from ctrkit.features.crosses import KeyIndex, Part, combine
from ctrkit.features.rows import LABEL, LOT, ORDER, TIME, Rows, group_key
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import MISSING_CODE, with_room

_SAMPLE_ROWS = 100_000
# Equal rows are natural if so many rows have a twin that is no copy.
_NATURAL_SHARE, _NATURAL_SIZE = 0.25, 5
_COMMON_SHARE, _COMMON_SIZE = 0.005, 10  # of equal rows that would swamp a fold


class Tie:
    """Rows tied together by equal keys."""

    def __init__(self, keys: np.ndarray) -> None:
        self.keys, self.places, self.sizes = np.unique(
            keys, return_inverse=True, return_counts=True
        )

    @property
    def is_repeated(self) -> np.ndarray:
        """For each row, whether another has its key."""
        return np.asarray(self.sizes[self.places] > 1)

    def sums(self, amounts: np.ndarray) -> np.ndarray:
        return np.bincount(self.places, amounts, len(self.keys))

    def means(self, amounts: np.ndarray) -> np.ndarray:
        return np.asarray(self.sums(amounts) / self.sizes)

    def ranges(self, amounts: np.ndarray) -> np.ndarray:
        """Returns for each row the largest amount of its key less the smallest."""
        low, high = np.full(len(self.keys), np.inf), np.full(len(self.keys), -np.inf)
        np.minimum.at(low, self.places, amounts)
        np.maximum.at(high, self.places, amounts)
        return np.asarray((high - low)[self.places])


def with_lots(blocks: Iterator[Rows], seed: int) -> Iterator[Rows]:
    """Treats each row as unrelated, until `tie_related_rows` has seen them all."""
    count = 0
    for rows in blocks:
        order, count = np.arange(count, count + len(rows)).astype(np.int32), count + len(rows)
        lots = rows[TIME] if TIME in rows.columns else _uniform(order.astype(np.int64), seed)
        yield Rows(rows.columns | {ORDER: order, LOT: lots})


def tie_related_rows(cache: RowCache, schema: Schema, seed: int) -> None:
    first = next(cache.windows())
    groups = [key for key in map(group_key, schema.groups) if key in first.columns]
    if schema.time:  # copies of a row share its time already
        return _date_by_first_row(cache, groups[-1]) if groups else None
    common = _common_rows(cache, schema)
    if common is None and not groups and TIME not in first.columns:
        return None

    def lots(rows: Rows) -> np.ndarray:
        keys = rows[ORDER].astype(np.int64)
        if common is not None:
            equal = fingerprints(rows, schema)
            keys = np.where(np.isin(equal, common), keys, equal)
        for group in groups:
            keys = np.where(rows[group] == MISSING_CODE, keys, ~rows[group].astype(np.int64))
        return _uniform(keys, seed)

    return cache.rewrite(LOT, lots)


def fingerprints(rows: Rows, schema: Schema) -> np.ndarray:
    """Returns 64 bits that are equal for rows with equal features."""
    return combine([np.zeros(len(rows), np.int64), *_cells(rows, schema)])


def drawn(keys: np.ndarray, rows: int) -> np.ndarray:
    """Marks a sample of a log of so many rows that has all the rows of a key, or none."""
    return np.asarray(_uniform(keys.astype(np.int64), -1) < _SAMPLE_ROWS / rows)


def _cells(rows: Rows, schema: Schema) -> list[np.ndarray]:
    names = {column.name for column in schema.features}
    return [Part(key, None).buckets(rows) for key in rows.columns if key[0] in names]


def _date_by_first_row(cache: RowCache, group: tuple[str, str]) -> None:
    index, firsts = KeyIndex(), np.zeros(0, np.float32)
    for rows in cache.windows():
        known, codes = len(index), index.encode(rows[group].astype(np.int64), grow=True)
        firsts = with_room(firsts, len(index))
        firsts[known : len(index)] = np.inf
        np.minimum.at(firsts, codes, rows[TIME])

    def lots(rows: Rows) -> np.ndarray:
        codes = index.encode(rows[group].astype(np.int64), grow=False)
        return np.where(rows[group] == MISSING_CODE, rows[TIME], firsts[codes])

    cache.rewrite(LOT, lots)


def _common_rows(cache: RowCache, schema: Schema) -> np.ndarray | None:
    """Returns the fingerprints that are too common to be of copies, or None if no row is a copy."""
    keys, labels, common = [], [], None
    for rows in cache.windows():
        equal = fingerprints(rows, schema)
        if common is None:
            first, tie = rows, Tie(equal)
            common = tie.keys[tie.sizes > max(_COMMON_SHARE * len(rows), _COMMON_SIZE)]
        is_drawn = drawn(equal, cache.rows) & ~np.isin(equal, common)
        keys.append(equal[is_drawn])
        labels.append(rows[LABEL][is_drawn])
    tie = Tie(np.concatenate(keys))
    if not len(tie.keys):
        return None
    if tie.is_repeated.mean() <= _NATURAL_SHARE:
        return common if tie.is_repeated.any() else None
    # Columns that depend on each other give far more twins than independent ones would.
    least = _NATURAL_SHARE / (25 if np.median(tie.sizes) >= _NATURAL_SIZE else 1)
    is_natural = (
        _disagreeing_share(tie, np.concatenate(labels)) > _NATURAL_SHARE
        or _coinciding_share(first, schema, cache.rows) > least
    )
    return None if is_natural else common


def _disagreeing_share(tie: Tie, labels: np.ndarray) -> float:
    """Returns the share of rows whose twin has an independent label. Copies always agree."""
    labels = labels.astype(np.float64)
    spreads = (tie.sums(labels**2) - tie.sums(labels) * tie.means(labels)) / (tie.sizes - 1).clip(1)
    # The features may well explain half of the labels' variance.
    return float(2 * spreads[tie.places].mean() / (labels.var() or 1))


def _coinciding_share(rows: Rows, schema: Schema, count: int) -> float:
    """Returns the share of `count` such rows that independent columns would give a twin."""
    twins = np.full(len(rows), float(count))
    for tie in map(Tie, _cells(rows, schema)):
        twins *= (tie.sizes[tie.places] - 1) / len(rows)
    return float(np.mean(-np.expm1(-twins)))


@kernel
def _uniform(keys: Any, seed: int) -> Any:
    lots, salt = np.empty(len(keys), np.float32), scramble(seed + 2)
    for at in range(len(keys)):
        lots[at] = np.float32(scramble(unsigned(keys[at]) + salt) >> unsigned(40)) * 2.0**-24
    return lots
