"""Decide from a sample of rows, and from what the user declared, how to read each column."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from ctrkit.data.event_time import event_time, without_repeated_dates
from ctrkit.data.groups import group_candidates
from ctrkit.data.survey import SAMPLE_BYTES, Samples, Survey, joined, sample_rows, sample_text
from ctrkit.errors import DataError, SettingsError
from ctrkit.features import cells
from ctrkit.features.kinds.base import Kind
from ctrkit.features.kinds.registry import KINDS, declare_column, infer_column, kind_of
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.names import is_group
from ctrkit.features.parser import read_times
from ctrkit.features.schema import DECLARED, Column, Schema
from ctrkit.features.targets import Targets
from ctrkit.features.time_layouts import with_time_format
from ctrkit.features.times import as_seconds
from ctrkit.io.part import Expected
from ctrkit.io.query import with_query
from ctrkit.io.source import Source
from ctrkit.settings import Names, Settings


class Inferred(NamedTuple):
    schema: Schema
    group_candidates: list[str]  # the columns that all the rows may yet show to be groups
    samples: Samples  # by which the columns were judged; none if they had all the rows


class _Head(NamedTuple):
    cells: dict[str, pa.Array]
    categoricals: set[str]  # the columns of an unordered dictionary type
    is_whole: bool


def open_training_data(data: Any, settings: Settings) -> Source:
    return Source(with_query(data, settings.sql), Expected(settings.labels), settings.encoding)


def infer_schema(source: Source, settings: Settings) -> Schema:
    schema, _, samples = infer(source, settings, {})
    revised = Survey(schema, samples).read(source)
    return infer(source, settings, revised).schema if revised else schema


def infer(
    source: Source,
    settings: Settings,
    revised: Samples,
    *,
    is_funnel: bool = False,
    finds_histories: bool = False,
) -> Inferred:
    """Judges each column by the first rows, or by the sample that a `Survey` has `revised`.

    The model decides whether labels are read as a funnel, and a shared list as a history.
    """
    source.keep_whole(settings.weighted_lists)
    labels = [settings.label] if settings.label in source.columns else settings.labels
    labels, histories = (
        list(dict.fromkeys(source.resolve_columns(labels))),
        _histories(source, settings),
    )
    kinds = _declared_kinds(source, settings, labels)
    time = source.resolve_columns([settings.time])[0] if settings.time else None
    features = [name for name in source.columns if kinds.get(name) not in ("ignored", "label")]
    labels = labels or [name for name, kind in kinds.items() if kind == "label"]
    if len(labels) > 1 and settings.impressions:
        raise SettingsError("several labels take no --impressions; use --weight")
    # Leaving a request's id out does not make its rows independent. libsvm's qid is its tag.
    unread = [
        n for n, kind in kinds.items() if kind == "ignored" and (is_group(n) or n in source.roles)
    ]
    head = _head(source, [*features, *filter(source.has, unread)] or source.columns, labels)
    sample, samples, columns = head.cells, {}, []
    for name in source.columns:
        if name not in sample or name in unread or kinds.get(name) == "group":
            columns.append(Column(name, kinds[name], DECLARED, is_declared=True))
            continue
        first = Sample(name, sample[name], is_categorical=name in head.categoricals)
        judged = samples[name] = revised.get(name, first)
        if name in kinds:
            if judged.is_empty and KINDS.get(kinds[name], Kind()).has_length:
                judged = samples[name] = _first_filled(source, name) or judged
            column = declare_column(judged, kinds[name])
        elif not kind_of(column := infer_column(judged)).is_time and name == time:
            column = Column(name, "ignored", "only orders the rows")
        if kind_of(column).is_time or name == time:
            column = with_time_format(column, judged.cells, settings.time_format, source)
        columns.append(column)
    columns = _sharing(columns, settings.shared, histories, source)
    groups = tuple(name for name, kind in kinds.items() if kind == "group")
    schema = Schema(tuple(columns), targets=Targets(labels), is_funnel=is_funnel, groups=groups)
    schema = replace(schema, time=time or event_time(schema, sample))
    schema = without_repeated_dates(schema, sample, source.partitions)
    if finds_histories and not histories:
        histories = _shared_lists(columns)
    for name, candidate in histories.items():
        if not kind_of(schema.column(candidate)).is_categorical:
            kind = schema.column(candidate).kind
            raise SettingsError(f"histories: {candidate!r} must be a category, and is a {kind}")
        schema = schema.changed(name, candidate=candidate, reason=f"a history for {candidate!r}")
    if schema.time:
        first_time = _first_time(source, schema.column(schema.time), sample)
        schema = replace(schema, first_time=first_time)
    candidates = group_candidates(schema, sample)
    return Inferred(
        schema.with_positive(settings.positive), candidates, {} if head.is_whole else samples
    )


def _histories(source: Source, settings: Settings) -> dict[str, str]:
    """Returns the candidate column of each history."""
    histories = {}
    for pair in settings.histories:
        names = [name.strip() for name in pair.split(":")]
        if len(set(names)) != 2 or len(names) > 2:
            raise SettingsError(
                f"histories: write {pair!r} as LIST:CANDIDATE, such as seen:item_id"
            )
        history, candidate = source.resolve_columns(names)
        histories[history] = candidate
    return histories


def _shared_lists(columns: list[Column]) -> dict[str, str]:
    shared = [column for column in columns if column.shares]
    candidates = {c.shares: c.name for c in shared[::-1] if kind_of(c).is_categorical}
    lists = [c for c in shared if kind_of(c).may_be_history and c.shares in candidates]
    return {column.name: candidates[column.shares] for column in lists}


def _declared_kinds(source: Source, settings: Settings, labels: list[str]) -> dict[str, str]:
    """Returns the kind or role of each column that the user or the file's format declares."""
    declared: dict[str, Sequence[str]] = {
        "label": labels,
        "weight": [settings.weight] if settings.weight else [],
        "impressions": [settings.impressions] if settings.impressions else [],
        "group": [settings.group] if settings.group else [],
        **{name: kind.declared_in(settings) for name, kind in KINDS.items()},
        "ignored": settings.ignore,
    }
    kinds: dict[str, str] = {}
    for kind, names in declared.items():
        for name in source.with_fields(source.resolve_columns(names)):
            if kinds.setdefault(name, kind) != kind and (kinds[name], kind) != ("group", "ignored"):
                raise SettingsError(f"column {name!r} is declared as both {kinds[name]} and {kind}")
    for name, role in source.roles.items():
        is_taken = role in kinds.values()
        kinds.setdefault(name, "ignored" if is_taken else role)
    return kinds


def _sharing(
    columns: list[Column], groups: Names, histories: dict[str, str], source: Source
) -> list[Column]:
    owners: dict[str, str] = {}
    for group in groups:
        names = source.resolve_columns([name.strip() for name in group.split("+")])
        if len(names) < 2 or len(set(names) - owners.keys()) < len(names):
            raise SettingsError(f"shared: {group!r} must join columns that are in no other group")
        owners |= dict.fromkeys(names, names[0])
    for history, candidate in histories.items():
        owner, other = owners.setdefault(candidate, candidate), owners.setdefault(history, history)
        owners = {name: owner if old == other else old for name, old in owners.items()}

    def sharing(column: Column) -> Column:
        if column.name not in owners:
            return column
        if shared := kind_of(column).shared(column):
            return replace(shared, shares=owners[column.name])
        raise SettingsError(f"shared: {column.name!r} has no vocabulary; its kind is {column.kind}")

    return list(map(sharing, columns))


def _head(source: Source, names: list[str], labels: list[str]) -> _Head:
    """Returns the first rows, as text."""
    wanted, categoricals, is_whole = sample_rows(names), set(), True
    pieces: dict[str, list[pa.Array]] = {name: [] for name in names}
    rows = size = 0
    for block in source.blocks(list(dict.fromkeys([*names, *labels]))):
        block = block.without_blank_rows()
        for name in names:
            pieces[name].append(sample_text(block.batch[name][: wanted - rows]))
            if pa.types.is_dictionary(kind := block.batch[name].type) and not kind.ordered:
                categoricals.add(name)
        rows += len(block.batch)
        size += block.batch.nbytes
        if rows >= wanted or size > SAMPLE_BYTES:
            is_whole = False
            break
    if not rows:
        raise DataError(f"{source.name} has no rows")
    return _Head({name: joined(arrays) for name, arrays in pieces.items()}, categoricals, is_whole)


def _first_filled(source: Source, name: str) -> Sample | None:
    """Returns the first block of a column that has any value."""
    samples = (Sample(name, sample_text(block.batch[name])) for block in source.blocks([name]))
    return next((sample for sample in samples if not sample.is_empty), None)


def _first_time(source: Source, column: Column, sample: dict[str, pa.Array]) -> float:
    """Returns the first event time. The source is read again only if the sample lacks it."""
    if column.name in sample:
        with suppress(cells.CellError):  # the source names the place
            first = as_seconds(sample[column.name].drop_null()[:1], column)
            if np.isfinite(first).any():
                return float(first[0])
    for block in source.blocks([column.name]):
        seconds = read_times(block, column)
        if len(known := seconds[~np.isnan(seconds)]):
            return float(known[0])
    return 0.0
