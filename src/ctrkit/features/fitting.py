"""Fits an encoder to the training rows."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np

from ctrkit._runtime.threads import thread_map
from ctrkit.errors import DataError, SettingsError, suggestion
from ctrkit.features.crosses import FeatureCross, Part
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Fitting
from ctrkit.features.fields.categories import resized
from ctrkit.features.fields.linear_cross import LinearCross
from ctrkit.features.fields.target_encoding import fit_target_encodings
from ctrkit.features.kinds.registry import crossable_keys, kind_of
from ctrkit.features.profile import Profile
from ctrkit.features.rows import LABEL, Key, Rows, Windows
from ctrkit.features.sampling import Reservoir
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import Coder
from ctrkit.settings import Names

_MOST_TABLE_ROWS = 2**31 - 1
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
    """Returns what can be crossed, by name: a column, or a part of one such as `seen_at.hour`."""
    parts: dict[str, Part] = {}
    for column, key in crossable_keys(schema):
        name = ".".join(filter(None, key))
        if not (key[1] and name in parts):
            parts[name] = kind_of(column).part(key, profile)
    return parts


def fit_encoder(
    schema: Schema,
    coders: dict[str, Coder],
    profile: Profile,
    windows: Windows,
    recipe: Recipe,
    threads: int,
    held_out_from: float,
    unencoded: Collection[str],
) -> Encoder:
    data = fitting_to(schema, coders, profile, windows, recipe.min_count, threads)
    fields = [field for c in schema.inputs for field in kind_of(c).fit(c, data, recipe)]
    parts, encoded = parts_of(schema, profile), list[tuple[Key, list[Part]]]()
    if recipe.statistics:
        keys = [key for column, key in crossable_keys(schema) if column.name not in unencoded]
        encoded += [(key, [Part(key, None)]) for key in keys]
    encoded += [((name, "combined"), _crossed(name, parts)) for name in recipe.combinations]
    targets = range(len(schema.targets))
    if plans := [(key, FeatureCross(crossed), t) for key, crossed in encoded for t in targets]:
        fields += fit_target_encodings(
            plans,
            windows,
            bool(schema.time),
            threads,
            new_rows=profile.rows,
            held_out_from=held_out_from,
        )
    for name in recipe.crosses:
        fields.append(LinearCross.fit_to(name, FeatureCross(_crossed(name, parts)), data))
    fields.sort(key=lambda field: field.is_history)
    used = {column.vocabulary for column in schema.inputs}
    coders = {name: coders[name] for name in coders if name in used}
    usual = usual_rows(windows, schema, recipe.kept_negatives)
    return within_limit(Encoder(schema, coders, fields, usual))


def fitting_to(
    schema: Schema,
    coders: dict[str, Coder],
    profile: Profile,
    windows: Windows,
    min_count: int,
    threads: int,
) -> Fitting:
    counts = dict(profile.counts)
    for shared in {column.shares for column in schema.features if column.shares}:
        keys = [(column.name, "") for column in schema.features if column.shares == shared]
        size = max(len(counts[key]) for key in keys)
        total = np.sum([resized(counts[key], size) for key in keys], axis=0)
        counts |= dict.fromkeys(keys, total.clip(max=2**32 - 1).astype(np.uint32))
    return Fitting(schema, coders, profile, counts, windows, min_count, threads)


def usual_rows(windows: Windows, schema: Schema, kept_negatives: float) -> Rows:
    """Returns a sample of the rows' features, as they were before negative downsampling."""
    rows = next(iter(windows()))
    chances = np.where(rows[LABEL] > 0, kept_negatives, 1)
    wanted = np.clip(_USUAL_CELLS // rows.cells().mean(), *_USUAL_ROWS)
    sample = Reservoir(int(min(wanted, max(chances.sum(), 1))))
    names = {column.name for column in schema.inputs}
    sample.add(Rows({key: rows[key] for key in rows.columns if key[0] in names}), chances)
    return sample.rows


def within_limit(encoder: Encoder) -> Encoder:
    if encoder.table_rows > _MOST_TABLE_ROWS:
        raise DataError("the embedding table would pass 2^31 rows; raise --min-count")
    return encoder


def limited_to(
    encoder: Encoder,
    profile: Profile,
    windows: Windows,
    held_out: Windows,
    min_count: int,
    threads: int,
) -> Encoder:
    """Returns an encoder for the same table that knows only these rows; the rest can validate."""
    data = fitting_to(encoder.schema, encoder.coders, profile, windows, min_count, threads)
    rest = list(held_out())
    fields = thread_map(lambda field: field.limited_to(data, rest), encoder.fields, threads)
    return replace(encoder, fields=fields)


def _crossed(name: str, parts: dict[str, Part]) -> list[Part]:
    names = [part.strip() for part in name.split("*")]
    for part in names:
        if part not in parts:
            raise SettingsError(f"{name!r} names no feature {part!r}; {suggestion(part, parts)}")
    if len(names) < 2:
        raise SettingsError(f"{name!r} must combine two columns or more, as in a*b")
    return [parts[part] for part in names]
