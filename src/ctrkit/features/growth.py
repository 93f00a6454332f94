"""Changes which values an encoder knows: admits new ones, and lets old ones go."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ctrkit.errors import SettingsError
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import by_class
from ctrkit.features.fields.categories import numbered
from ctrkit.features.fitting import fitting_to, within_limit
from ctrkit.features.profile import Profile
from ctrkit.features.rows import Rows, Windows, recoded
from ctrkit.features.vocabulary import FIRST_CODE, Vocabulary

# Of the values too rare for an embedding, a column remembers this many, or one for each embedding.
_LEAST_WAITING = 100_000


class Rearranged(NamedTuple):
    encoder: Encoder
    origins: np.ndarray  # for each embedding, the old one that it starts from
    is_new: np.ndarray


def widened(encoder: Encoder) -> Encoder:
    """Returns the encoder after its vocabularies have grown: each new code is unknown."""
    fields = list(encoder.fields)
    for place, field in encoder.categories.items():
        if field.has_vocabulary:
            fields[place] = field.widened(len(encoder.coders[encoder.vocabulary_of(field)]))
    return replace(encoder, fields=fields)


def grown(
    encoder: Encoder, profile: Profile, windows: Windows, min_count: int, threads: int
) -> Rearranged:
    """Adds new rows to the counts and target encodings, and admits the values now common."""
    data = fitting_to(encoder.schema, encoder.coders, profile, windows, min_count, threads)
    fields = list(encoder.fields)
    for cls, group in by_class(encoder.fields).items():
        for place, field in zip(group, cls.grow(list(group.values()), data), strict=True):
            fields[place] = field
    encoder = replace(encoder, fields=fields)
    kept = {place: field.admitted(min_count) for place, field in encoder.categories.items()}
    return _renumbered(encoder, kept)


def expired(encoder: Encoder, last_used: np.ndarray, most_rows: int) -> Rearranged:
    """Drops the embeddings that were used longest ago. Their values must recur to come back."""
    firsts, categories = encoder.first_rows, encoder.categories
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
    """Returns the encoder without what only training needs. Codes may change, but no embedding.

    The latest of the values that have no embedding yet may stay, so that an update sees them recur.
    """
    coders, usual = dict(encoder.coders), dict(encoder.usual.columns)
    fields = [field.for_scoring() for field in encoder.fields]
    # The codes of these columns are used elsewhere too.
    tied = {key for field in fields for key in field.crossed_keys}
    tied |= {(column.name, "") for column in encoder.schema.features if column.shares}
    for place, field in encoder.categories.items():
        kept = field.row_of_code > 0
        if keep_waiting:
            kept[np.flatnonzero(~kept & (field.counts > 0))[-max(_LEAST_WAITING, field.size) :]] = 1
        kept[:FIRST_CODE] = True
        if kept.all() or field.key in tied:
            continue
        if field.crossed_keys:
            fields[place] = field.keeping(kept)
        elif field.has_vocabulary and isinstance(coder := coders[field.key[0]], Vocabulary):
            coders[field.key[0]] = coder.keeping(kept[FIRST_CODE:])
            codes = (kept.cumsum(dtype=np.int32) - 1) * kept
            fields[place], usual[field.key] = field.keeping(kept), recoded(usual[field.key], codes)
    return replace(encoder, coders=coders, fields=fields, usual=Rows(usual)).without_rare_text()


def _renumbered(encoder: Encoder, kept: dict[int, np.ndarray]) -> Rearranged:
    """Gives each kept code of these fields an embedding. A new one starts as the unknown one."""
    fields, origins, is_new = [], [], []
    for place, field in enumerate(encoder.fields):
        sources, fresh = np.arange(field.size), np.zeros(field.size, bool)
        if category := encoder.categories.get(place):
            sources = np.append(0, category.row_of_code[kept[place]])
            fresh = np.append(False, sources[1:] == 0)
            field = replace(category, row_of_code=numbered(kept[place]), size=len(sources))
        if encoder.owners[place] == place:
            origins.append(encoder.first_rows[place] + sources)
            is_new.append(fresh)
        fields.append(field)
    rearranged = within_limit(replace(encoder, fields=fields))
    return Rearranged(rearranged, np.concatenate(origins), np.concatenate(is_new))
