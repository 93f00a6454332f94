"""Fit an encoder to the training rows."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np

from ctrkit.errors import DataError, SettingsError, suggestion
from ctrkit.features.combination import Combination, Part
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Field
from ctrkit.features.fields.categories import Category, CategoryList, Cross
from ctrkit.features.fields.numbers import Number, Ramps, quantile_edges
from ctrkit.features.fields.statistics import Statistic, fit_statistics
from ctrkit.features.parser import CALENDAR, Coders
from ctrkit.features.profile import Profile, profile_of
from ctrkit.features.rows import LABEL, Key, Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE
from ctrkit.settings import Names

Windows = Callable[[], Iterable[Rows]]
_MOST_TABLE_ROWS = 2**31 - 1
_COMBINED_BINS = 8


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """The settings that shape an encoder."""

    min_count: int
    number_bins: int
    crosses: Names
    statistics: bool
    combinations: Names


def parts_of(schema: Schema, profile: Profile) -> dict[str, Part]:
    """What can be combined, by name: a column, or a timestamp's `t.hour` and `t.weekday`."""
    parts = {}
    for column in schema.features:
        for derived in CALENDAR if column.kind == "timestamp" else [""]:
            key = column.name, derived
            is_number = column.kind == "number"
            edges = quantile_edges(profile.samples[key], _COMBINED_BINS) if is_number else None
            parts[".".join(filter(None, key))] = Part(key, edges)
    return parts


def fit_encoder(
    schema: Schema, coders: Coders, profile: Profile, windows: Windows, recipe: Recipe, threads: int
) -> Encoder:
    parts = parts_of(schema, profile)
    kinds = {column.name: column.kind for column in schema.features}
    fields = [_field(key, kinds[key[0]], coders, profile, recipe) for key, _ in parts.values()]
    plans: list[tuple[Key, Combination]] = []
    if recipe.statistics:
        plans += [(key, Combination([Part(key, None)])) for key, _ in parts.values()]
    plans += [((name, "combined"), _combination(name, parts)) for name in recipe.combinations]
    if plans:
        fields += fit_statistics(plans, windows, bool(schema.time), threads)
    for name in recipe.crosses:
        key, combination = (name, "cross"), _combination(name, parts)
        counts = _counts(key, combination, windows)
        codes = len(combination.index)
        fields.append(Cross.fit(key, counts, codes, recipe.min_count, combination=combination))
    encoder = Encoder(schema, {name: coders[name] for name in coders if name in kinds}, fields)
    if encoder.table_rows > _MOST_TABLE_ROWS:
        raise DataError("the table would pass 2^31 rows; raise --min-count")
    return encoder


def limited_to(
    encoder: Encoder, profile: Profile, windows: Windows, min_count: int, threads: int
) -> Encoder:
    """An encoder for the same table that knows only these rows, so that the rest can validate."""
    plans = [
        (field.key, Combination(field.combination.parts))
        for field in encoder.fields
        if isinstance(field, Statistic)
    ]
    refitted = iter(
        fit_statistics(plans, windows, bool(encoder.schema.time), threads) if plans else ()
    )

    def limited(field: Field) -> Field:
        if isinstance(field, Cross):
            return field.limited_to(_counts(field.key, field.combination, windows), min_count)
        if isinstance(field, Category):
            return field.limited_to(profile.counts[field.key], min_count)
        return next(refitted) if isinstance(field, Statistic) else field

    return replace(encoder, fields=[limited(field) for field in encoder.fields])


def _field(key: Key, kind: str, coders: Coders, profile: Profile, recipe: Recipe) -> Field:
    if kind == "number":
        sample, has_missing = profile.samples[key], bool(profile.missing[key].any())
        if recipe.number_bins:
            return Ramps.fit(key, sample, has_missing, recipe.number_bins)
        return Number.fit(key, sample, has_missing)
    codes = FIRST_CODE + CALENDAR[key[1]][1] if kind == "timestamp" else len(coders[key[0]])
    fit = CategoryList.fit if kind == "list" else Category.fit
    return fit(key, profile.counts[key], codes, recipe.min_count)


def _combination(name: str, parts: dict[str, Part]) -> Combination:
    names = [part.strip() for part in name.split("*")]
    for part in names:
        if part not in parts:
            raise SettingsError(f"{name!r} names no feature {part!r}; {suggestion(part, parts)}")
    if len(names) < 2:
        raise SettingsError(f"{name!r} must combine two columns or more, as in a*b")
    return Combination([parts[part] for part in names])


def _counts(key: Key, combination: Combination, windows: Windows) -> np.ndarray:
    coded = (
        Rows({key: combination.codes(rows, grow=True), LABEL: rows[LABEL]}) for rows in windows()
    )
    return profile_of(coded).counts[key]
