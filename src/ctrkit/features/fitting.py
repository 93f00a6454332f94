"""Fit an encoder to the training rows."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ctrkit._runtime.threads import thread_map
from ctrkit.errors import DataError, SettingsError, suggestion
from ctrkit.features.combination import Combination, Part
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Field
from ctrkit.features.fields.categories import Category, CategoryList, Cross, History, resized
from ctrkit.features.fields.lists import Vector, WeightedList, usual_sizes
from ctrkit.features.fields.numbers import Number, Ramps, quantile_edges
from ctrkit.features.fields.statistics import Statistic, fit_statistics
from ctrkit.features.parser import CALENDAR, Coders
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import LABEL, Key, Rows, numbers_key
from ctrkit.features.schema import Column, Schema
from ctrkit.features.vocabulary import FIRST_CODE
from ctrkit.settings import Names

Windows = Callable[[], Iterable[Rows]]
_MOST_TABLE_ROWS = 2**31 - 1
_COMBINED_BINS = 8
_USUAL_HISTORY = 50
_USUAL_CELLS, _USUAL_ROWS = 150_000, (64, 2048)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that shape an encoder."""

    min_count: int
    number_bins: int
    crosses: Names
    statistics: bool
    combinations: Names
    kept_negatives: float
    history_length: int | None


def parts_of(schema: Schema, profile: Profile) -> dict[str, Part]:
    """What can be combined, by name: a column, or a timestamp's `t.hour` and `t.weekday`."""
    parts: dict[str, Part] = {}
    for column, key in _keys(schema):
        name = ".".join(filter(None, key))
        if column.kind == "number":
            parts[name] = Part(key, quantile_edges(profile.samples[key], _COMBINED_BINS))
        elif column.kind != "vector" and not (key[1] and name in parts):
            parts[name] = Part(key, None)
    return parts


def fit_encoder(
    schema: Schema,
    coders: Coders,
    profile: Profile,
    windows: Windows,
    recipe: Recipe,
    threads: int,
    held_out_from: float,
    unencoded: Collection[str],
) -> Encoder:
    parts, keys = parts_of(schema, profile), _keys(schema)
    counts = value_counts(schema, profile)
    fields = [_field(column, key, coders, counts, profile, recipe) for column, key in keys]
    counted: list[tuple[Key, list[Part]]] = []
    if recipe.statistics:
        encoded = [key for c, key in keys if c.kind != "vector" and c.name not in unencoded]
        counted += [(key, [Part(key, None)]) for key in encoded]
    counted += [((n, "combined"), _combination(n, parts).parts) for n in recipe.combinations]
    targets = range(len(schema.targets))
    if plans := [(key, Combination(own), target) for key, own in counted for target in targets]:
        fields += fit_statistics(
            plans,
            windows,
            bool(schema.time),
            threads,
            new_rows=profile.rows,
            held_out_from=held_out_from,
        )
    for name in recipe.crosses:
        key, combination = (name, "cross"), _combination(name, parts)
        seen = combined_counts(key, combination, windows)
        codes = len(combination.index)
        fields.append(Cross.fit(key, seen, codes, recipe.min_count, combination=combination))
    for column in (column for column in schema.features if column.candidate):
        key, codes = (column.name, ""), len(coders[column.vocabulary])
        length = recipe.history_length or min(max(profile.longest[key], 1), _USUAL_HISTORY)
        fields.append(History.fit(key, counts[key], codes, recipe.min_count, length=length))
    used = {column.vocabulary for column in schema.inputs}
    coders = {name: coders[name] for name in coders if name in used}
    return within_limit(
        Encoder(schema, coders, fields, usual_rows(windows, schema, recipe.kept_negatives))
    )


def usual_rows(windows: Windows, schema: Schema, kept_negatives: float) -> Rows:
    """A sample of the rows as they were before any non-click was left out."""
    rows = next(iter(windows()))
    chances = np.where(rows[LABEL] > 0, kept_negatives, 1)
    rng = np.random.default_rng(0)
    order = np.argsort(rng.exponential(size=len(rows)) / chances)
    wanted = np.clip(_USUAL_CELLS // rows.cells().mean(), *_USUAL_ROWS)
    names = {column.name for column in schema.inputs}
    features = Rows({key: values for key, values in rows.columns.items() if key[0] in names})
    return features.take(order[: int(min(wanted, max(chances.sum(), 1)))])


def within_limit(encoder: Encoder) -> Encoder:
    if encoder.table_rows > _MOST_TABLE_ROWS:
        raise DataError("the table would pass 2^31 rows; raise --min-count")
    return encoder


def limited_to(
    encoder: Encoder,
    profile: Profile,
    windows: Windows,
    held_out: Windows,
    min_count: int,
    threads: int,
) -> Encoder:
    """An encoder for the same table that knows only these rows, so that the rest can validate."""
    rest = list(held_out())
    counts = value_counts(encoder.schema, profile)

    def limited(field: Field) -> Field:
        if isinstance(field, Cross):
            return field.limited_to(
                combined_counts(field.key, field.combination, windows), min_count
            )
        if isinstance(field, Category):
            return field.limited_to(counts[field.key], min_count)
        return field.without(rest) if isinstance(field, Statistic) else field

    return replace(encoder, fields=thread_map(limited, encoder.fields, threads))


def _keys(schema: Schema) -> list[tuple[Column, Key]]:
    return [
        (column, (column.name, derived))
        for column in schema.inputs
        if not column.candidate
        for derived in (CALENDAR if column.kind == "timestamp" else [""])
    ]


def value_counts(schema: Schema, profile: Profile) -> dict[Key, np.ndarray]:
    """Columns that share a vocabulary count its values together."""
    counts = dict(profile.counts)
    for shared in {column.shares for column in schema.features if column.shares}:
        keys = [(column.name, "") for column in schema.features if column.shares == shared]
        size = max(len(counts[key]) for key in keys)
        total = np.sum([resized(counts[key], size) for key in keys], axis=0)
        counts |= dict.fromkeys(keys, total.clip(max=2**32 - 1).astype(np.uint32))
    return counts


def _field(
    column: Column,
    key: Key,
    coders: Coders,
    counts: dict[Key, np.ndarray],
    profile: Profile,
    recipe: Recipe,
) -> Field:
    has_missing, least = bool(profile.missing[key].any()), recipe.min_count
    if column.kind == "number" and recipe.number_bins:
        return Ramps.fit(key, profile.samples[key], has_missing, recipe.number_bins)
    if column.kind == "number":
        return Number.fit(key, profile.samples[key], has_missing)
    if column.kind == "vector":
        sample = profile.samples.get(numbers_key(key), np.zeros((1, column.length)))
        return Vector.fit(key, sample, has_missing)
    if column.kind == "timestamp":
        return Category.fit(key, counts[key], FIRST_CODE + CALENDAR[key[1]][1], least)
    codes = len(coders[column.vocabulary])
    if column.kind == "weighted list":
        scales = usual_sizes(profile.sizes[key], profile.counts[key], codes, least)
        return WeightedList.fit(key, counts[key], codes, least, scales=scales)
    return (CategoryList if column.kind == "list" else Category).fit(key, counts[key], codes, least)


def _combination(name: str, parts: dict[str, Part]) -> Combination:
    names = [part.strip() for part in name.split("*")]
    for part in names:
        if part not in parts:
            raise SettingsError(f"{name!r} names no feature {part!r}; {suggestion(part, parts)}")
    if len(names) < 2:
        raise SettingsError(f"{name!r} must combine two columns or more, as in a*b")
    return Combination([parts[part] for part in names])


def combined_counts(key: Key, combination: Combination, windows: Windows) -> np.ndarray:
    coded = (
        Rows({key: combination.codes(rows, grow=True), LABEL: rows[LABEL]}) for rows in windows()
    )
    return profile_of(coded).counts[key]
