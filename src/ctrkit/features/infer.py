"""Decide from a sample of rows, and from what the user declared, how to read each column."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError, SettingsError
from ctrkit.features import cells
from ctrkit.features.schema import DECLARED, Column, Kind, Schema
from ctrkit.io.part import Expected
from ctrkit.io.source import Source, spelled
from ctrkit.settings import Settings

SAMPLE_ROWS = 30_000
_SAMPLE_CELLS = 4_000_000
_ID_WORDS = {
    "id",
    "uid",
    "uuid",
    "guid",
    "key",
    "code",
    "hash",
    "zip",
    "zipcode",
    "postcode",
    "sku",
}
_ENTITY_WORDS = {"user", "item", "ad", "campaign", "advertiser", "publisher", "site", "app", "ip"}
_ENTITY_WORDS |= {"device", "os", "browser", "channel", "country", "city", "region", "category"}
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch"}
_ATTRIBUTE_WORDS = {"birth", "birthday", "birthdate", "dob", "signup", "registered", "joined"}
_ATTRIBUTE_WORDS |= {"registration", "release", "released", "published", "expiry", "expires"}
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_INTEGER = r"^[+-]?\d+(\.0*)?$"
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d|$)"
_LOCAL_TIME = r"^\d{1,4}[./ -]\w{1,9}[./ -]\d{2,4},? \d\d?:\d\d"
# A few stray cells do not change a column's kind; the parser stops at them and names the line.
_MOSTLY = 0.98


def open_training_data(data: Any, settings: Settings) -> Source:
    return Source(data, Expected([settings.label] if settings.label else []), settings.encoding)


def infer_schema(source: Source, settings: Settings) -> Schema:
    kinds = _declared_kinds(source, settings)
    time = spelled([settings.time], source.parts[0])[0] if settings.time else None
    features = [name for name in source.columns if kinds.get(name) not in ("ignored", "label")]
    sample = _sample(source, features or source.columns)
    columns = []
    for name in source.columns:
        if name not in sample:
            columns.append(Column(name, kinds[name], DECLARED))
            continue
        column = _infer_column(name, sample[name])
        if name in kinds:
            column = replace(column, kind=kinds[name], reason=DECLARED)
            if column.kind == "list":
                column = replace(column, separator=_likeliest_separator(sample[name]))
        elif name == time and column.kind != "timestamp":
            column = Column(name, "ignored", "only orders the rows")
        if column.kind == "timestamp" or name == time:
            column = _with_time_format(column, sample[name], settings.time_format)
        columns.append(column)
    positive = () if settings.positive is None else (settings.positive,)
    return Schema(tuple(columns), time or _sole_event_time(columns, sample), positive)


def _declared_kinds(source: Source, settings: Settings) -> dict[str, Kind]:
    declared: dict[Kind, Sequence[str]] = {
        "label": [settings.label] if settings.label else [],
        "weight": [settings.weight] if settings.weight else [],
        "category": settings.categorical,
        "number": settings.numeric,
        "list": settings.lists,
        "timestamp": settings.timestamps,
        "ignored": settings.ignore,
    }
    kinds: dict[str, Kind] = {}
    for kind, names in declared.items():
        for name in spelled(names, source.parts[0]):
            if kinds.setdefault(name, kind) != kind:
                raise SettingsError(f"column {name!r} is declared as both {kinds[name]} and {kind}")
    return kinds


def _sample(source: Source, names: list[str]) -> dict[str, pa.Array]:
    """The first rows as clean text, so that a file and a frame of the same data agree."""
    wanted = min(SAMPLE_ROWS, _SAMPLE_CELLS // len(names))
    pieces: dict[str, list[pa.Array]] = {name: [] for name in names}
    rows = 0
    for block in source.blocks(names):
        for name in names:
            pieces[name].append(_sample_text(block.batch[name][: wanted - rows]))
        rows += len(block.batch)
        if rows >= wanted:
            break
    if not rows:
        raise DataError(f"{source.name} has no rows")
    return {
        name: pa.concat_arrays([array for array in arrays if array.type == arrays[0].type])
        for name, arrays in pieces.items()
    }


def _sample_text(column: pa.Array) -> pa.Array:
    try:
        return cells.as_clean_text(column)
    except cells.CellError:  # lists and other nested values
        return column


def _infer_column(name: str, text: pa.Array) -> Column:
    if cells.is_list(text.type):
        return Column(name, "list", "holds lists")
    if text.type != pa.string():
        return Column(name, "ignored", f"values of type {text.type} are not supported")
    tally = pc.value_counts(text.drop_null())
    values, counts = tally.field("values"), tally.field("counts").to_numpy()
    if not len(values):
        return Column(name, "category", "empty in the first rows")

    def matching(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(values, pattern))

    def share(pattern: str) -> float:
        return float(counts[matching(pattern)].sum() / counts.sum())

    numeric = share(_NUMBER)
    if numeric >= _MOSTLY or (numeric > 0.8 and (~matching(_NUMBER)).sum() == 1):
        if share(r"^0\d") or share(r"^\d+[eE]\d{3}"):
            return Column(name, "category", "digits that are codes, such as with leading zeros")
        if share(_INTEGER) < numeric:
            return Column(name, "number", "has fractions")
        integers = matching(_INTEGER)
        numbers = cells.as_numbers(values.filter(integers))
        return Column(name, *_integer_kind(name, numbers, counts[integers]))
    if share(_TIME) >= _MOSTLY:
        return Column(name, "timestamp", "ISO 8601 times")
    if share(_LOCAL_TIME) >= _MOSTLY:
        return Column(name, "timestamp", "dates with a time of day")
    if share(r"(?i)^(true|false)$") == 1:
        return Column(name, "category", "true or false", ignore_case=True)
    if share(r"^[+-]?\d+(,\d+)?$") >= _MOSTLY and share(r"^[+-]?\d+,(\d\d?|\d{4,})$|^-?0,"):
        return Column(name, "number", "has decimal commas", decimal_comma=True)
    for separator in "|;^, ":
        if share(re.escape(separator)) > 0.01 and _splits_well(values, separator):
            return Column(name, "list", f"items separated by {separator!r}", separator)
    return Column(name, "category", "text")


def _integer_kind(name: str, values: np.ndarray, counts: np.ndarray) -> tuple[Kind, str]:
    words = _words(name)
    order = np.argsort(values)
    values, counts = values[order], counts[order]
    low, high = values[0], values[-1]
    if _ID_WORDS.intersection(words[-1:]) or "".join(words).removesuffix("id") in _ENTITY_WORDS:
        return "id", "integers, named like an id"
    if _TIME_WORDS.intersection(words) and any(
        low / unit > 3e8 and high / unit < 5e9 for unit in (1, 1e3, 1e6, 1e9)
    ):
        return "timestamp", "counts time since 1970"
    repeat = counts.sum() >= 3 * len(values)
    if repeat and low >= 1000 and (high - low < 32 or high - low > 1000 * len(values)):
        return "id", "a few large integers that repeat"
    if _is_jagged(values, counts):
        return "id", "integers whose neighbours differ wildly in frequency"
    return "number", "integers that look like a quantity"


def _is_jagged(values: np.ndarray, counts: np.ndarray) -> bool:
    """A quantity's histogram is smooth but for heaps at round values. An id's is all spikes."""
    here, beside = counts[1:-1], np.maximum(counts[:-2], counts[2:])
    spikes = (here > 2.5 * beside) & (here - beside > 3 * np.sqrt(here + beside))
    spikes &= values[1:-1] % 5 != 0
    return bool(spikes.sum() >= 3 and here[spikes].sum() > 0.08 * counts.sum())


def _splits_well(values: pa.Array, separator: str) -> bool:
    """Commas and spaces also occur in names and prose, so their items must recur to count."""
    items = pc.split_pattern(values, separator).flatten()
    distinct = len(pc.unique(items))
    return bool(distinct < len(items) if separator == "|" else 8 * distinct < len(items))


def _with_time_format(column: Column, text: pa.Array, time_format: str | None) -> Column:
    first = text.drop_null()[:1]
    example = str(first[0]) if len(first) else ""
    if time_format and not re.match(_TIME, example):
        return replace(column, time_format=time_format)
    if re.match(_LOCAL_TIME, example) and not re.match(_TIME, example):
        raise DataError(
            f"column {column.name!r} holds times such as {example!r}; state their layout, as in "
            "--time-format '%d/%m/%Y %H:%M:%S', or declare the column with --categorical"
        )
    return column


def _likeliest_separator(text: pa.Array) -> str:
    if text.type != pa.string():
        return "|"
    return next((mark for mark in "|;^, " if pc.any(pc.match_substring(text, mark)).as_py()), "|")


def _sole_event_time(columns: list[Column], sample: dict[str, pa.Array]) -> str | None:
    """Every event has a time, so a column with gaps, or named like a birthday, is not it."""
    times = [
        column.name
        for column in columns
        if column.kind == "timestamp"
        and not sample[column.name].null_count
        and not _ATTRIBUTE_WORDS.intersection(_words(column.name))
    ]
    return times[0] if len(times) == 1 else None


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)]
