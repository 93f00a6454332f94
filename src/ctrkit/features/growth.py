"""Changing which values an encoder knows: admitting new ones, and letting old ones go."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np

from ctrkit.errors import SettingsError
from ctrkit.features.combination import MOST_KEYS
from ctrkit.features.encoder import Encoder, is_column
from ctrkit.features.fields.categories import Category, Cross, common, numbered, resized
from ctrkit.features.fields.lists import WeightedList, usual_sizes
from ctrkit.features.fields.statistics import Statistic, fit_statistics
from ctrkit.features.fitting import Windows, combined_counts, value_counts, within_limit
from ctrkit.features.profile import Profile
from ctrkit.features.rows import Rows, recoded
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE, Vocabulary

# Of the values that are too rare for a row, a column remembers this many, or one for each row.
_LEAST_WAITING = 100_000


class Rearranged(NamedTuple):
    encoder: Encoder
    origins: np.ndarray  # for each table row, the old one that it starts from
    is_new: np.ndarray


def widened(encoder: Encoder) -> Encoder:
    """The same encoder, after its vocabularies have grown: each new code is unknown."""

    def widen(field: Any) -> Any:
        if not is_column(field):
            return field
        codes = len(encoder.coders[encoder.schema.column(field.key[0]).vocabulary])
        return _by_code(field, partial(_extended, codes=codes))

    return replace(encoder, fields=[widen(field) for field in encoder.fields])


def grown(
    encoder: Encoder, profile: Profile, windows: Windows, min_count: int, threads: int
) -> Rearranged:
    """Add new rows to the counts and statistics, and admit the values that are now common."""
    counts = value_counts(encoder.schema, profile)
    statistics = iter(_continued(encoder, windows, threads))
    fields, kept = [], {}
    for place, field in enumerate(encoder.fields):
        if isinstance(field, Cross):
            combination = field.combination.keeping(np.arange(len(field.counts) - FIRST_CODE))
            counts[field.key] = combined_counts(field.key, combination, windows)
            field = _by_code(field, partial(_extended, codes=len(combination.index)))
            field = replace(field, combination=combination)
        if isinstance(field, Category):
            total = field.counts.astype(np.int64) + resized(counts[field.key], len(field.counts))
            field = replace(field, counts=total.clip(max=2**32 - 1).astype(np.uint32))
            kept[place] = (field.row_of_code > 0) | common(field.counts, min_count)
        if isinstance(field, WeightedList) and (seen := profile.counts[field.key]).any():
            scales = usual_sizes(profile.sizes[field.key], seen, len(field.scales), 1)
            is_admitted = kept[place] & (field.row_of_code == 0)
            field = replace(field, scales=np.where(is_admitted, scales, field.scales))
        fields.append(next(statistics) if isinstance(field, Statistic) else field)
    return _renumbered(replace(encoder, fields=fields), kept)


def expired(encoder: Encoder, last_used: np.ndarray, most_rows: int) -> Rearranged:
    """Drop the table rows that were used longest ago. Their values must recur to come back."""
    firsts, categories = encoder.first_rows, _categories(encoder)
    may_go = np.zeros(encoder.table_rows, bool)
    for place, field in categories.items():
        may_go[firsts[place] + 1 : firsts[place] + field.size] = True
    if (least := np.count_nonzero(~may_go)) > most_rows:
        raise SettingsError(f"max_table_rows: this model needs {least:,} even with no value")
    candidates, is_kept = np.flatnonzero(may_go), np.ones(encoder.table_rows, bool)
    excess = max(encoder.table_rows - most_rows, 0)
    is_kept[candidates[np.argsort(last_used[candidates], kind="stable")[:excess]]] = False
    fields, kept = list(encoder.fields), {}
    for place, field in categories.items():
        stays = is_kept[firsts[place] + field.row_of_code]
        fields[place] = replace(field, counts=field.counts * stays)
        kept[place] = stays & (field.row_of_code > 0)
    return _renumbered(replace(encoder, fields=fields), kept)


def compact(encoder: Encoder, *, keep_waiting: bool) -> Encoder:
    """Without what only training needed. Codes may change, but table rows do not.

    The latest of the values that have no row yet may stay, so that an update sees them recur.
    """
    coders, usual = dict(encoder.coders), dict(encoder.usual.columns)
    fields = [replace(f, past=None) if isinstance(f, Statistic) else f for f in encoder.fields]
    # The codes of these columns are used elsewhere too.
    tied = {p.key for f in fields if isinstance(f, Cross | Statistic) for p in f.combination.parts}
    tied |= {(column.name, "") for column in encoder.schema.features if column.shares}
    for place, field in _categories(encoder).items():
        kept = field.row_of_code > 0
        if keep_waiting:
            kept[np.flatnonzero(~kept & (field.counts > 0))[-max(_LEAST_WAITING, field.size) :]] = 1
        kept[:FIRST_CODE] = True
        if kept.all() or field.key in tied:
            continue
        shorter, coder = _by_code(field, itemgetter(kept)), coders.get(field.key[0])
        if isinstance(field, Cross):
            combination = field.combination.keeping(np.flatnonzero(kept[FIRST_CODE:]))
            fields[place] = replace(shorter, combination=combination)
        elif is_column(field) and isinstance(coder, Vocabulary):
            coders[field.key[0]] = coder.keeping(kept[FIRST_CODE:])
            codes = (kept.cumsum(dtype=np.int32) - 1) * kept
            fields[place], usual[field.key] = shorter, recoded(usual[field.key], codes)
    return replace(encoder, coders=coders, fields=fields, usual=Rows(usual)).without_rare_text()


def _categories(encoder: Encoder) -> dict[int, Category]:
    return {at: field for at, field in enumerate(encoder.fields) if isinstance(field, Category)}


def _by_code(field: Any, change: Callable[[np.ndarray], np.ndarray]) -> Any:
    arrays = {name: value for name, value in vars(field).items() if isinstance(value, np.ndarray)}
    return replace(field, **{name: change(array) for name, array in arrays.items()})


def _extended(array: np.ndarray, codes: int) -> np.ndarray:
    return np.pad(array, (0, codes - len(array)), constant_values=array[UNKNOWN_CODE])


def _continued(encoder: Encoder, windows: Windows, threads: int) -> list[Statistic]:
    if not (old := [field for field in encoder.fields if isinstance(field, Statistic)]):
        return []
    # The rarest keys make room, or a full statistic would never know a new value.
    combinations, totals = zip(*(own.carried(MOST_KEYS * 3 // 4) for own in old), strict=True)
    plans = [(own.key, new, own.target) for own, new in zip(old, combinations, strict=True)]
    return fit_statistics(plans, windows, bool(encoder.schema.time), threads, totals, old[0].rows)


def _renumbered(encoder: Encoder, kept: dict[int, np.ndarray]) -> Rearranged:
    """With a row for each of the `kept` codes of those fields. A new one starts as unknown's."""
    fields, origins, is_new = [], [], []
    for place, field in enumerate(encoder.fields):
        own, fresh = np.arange(field.size), np.zeros(field.size, bool)
        if isinstance(field, Category):
            own = np.append(0, field.row_of_code[kept[place]])
            fresh = np.append(False, own[1:] == 0)
            field = replace(field, row_of_code=numbered(kept[place]), size=len(own))
        if encoder.owners[place] == place:
            origins.append(encoder.first_rows[place] + own)
            is_new.append(fresh)
        fields.append(field)
    rearranged = within_limit(replace(encoder, fields=fields))
    return Rearranged(rearranged, np.concatenate(origins), np.concatenate(is_new))
