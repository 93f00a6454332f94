"""Judging from a sample of its cells what one column holds."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.features import cells, lists
from ctrkit.features.names import ID_WORDS, NUMBERED_WORDS, name_words
from ctrkit.features.schema import DECLARED, Column, Kind

_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch"}
_NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_INTEGER = r"^[+-]?\d+(\.0*)?$"
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d|$)"
_LOCAL_TIME = r"^\d{1,4}[./ -]\w{1,9}[./ -]\d{2,4},? \d\d?:\d\d"
# A few stray cells do not change a column's kind; the parser stops at them and names the line.
_MOSTLY = 0.98
_SEPARATORS = "|;^, "
_VECTORS_JUDGED = 1000


def infer_column(name: str, text: pa.Array) -> Column:
    if lists.holds_pairs(text.type):
        with suppress(cells.CellError):
            lists.as_weighted_lists(text, "")
            return Column(name, "weighted list", "holds items with weights")
    elif lists.is_list(text.type) and not pa.types.is_nested(text.type.value_type):
        return _as_vector(name, text, "|") or Column(name, "list", "holds lists")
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
    if share(f"{_NUMBER}|{cells.FORMATTED}") >= _MOSTLY:
        return Column(name, "number", "amounts or percentages")
    if share(_TIME) >= _MOSTLY:
        return Column(name, "timestamp", "ISO 8601 times")
    if share(_LOCAL_TIME) >= _MOSTLY:
        return Column(name, "timestamp", "dates with a time of day")
    if share(r"(?i)^(true|false)$") == 1:
        return Column(name, "category", "true or false", ignore_case=True)
    if share(r"^[+-]?\d+(,\d+)?$") >= _MOSTLY and share(r"^[+-]?\d+,(\d\d?|\d{4,})$|^-?0,"):
        return Column(name, "number", "has decimal commas", decimal_comma=True)
    if share(lists.BRACKETED) >= _MOSTLY:
        return _as_vector(name, values, "|") or Column(name, "list", "items in brackets")
    for separator in _SEPARATORS:
        if share(re.escape(separator)) <= 0.01:
            continue
        pair = rf"[^:{separator}]+:[+-]?[\d.]+(e[+-]?\d+)?"
        # Whole numbers after a colon are as likely to be ids, as in `brand:12`.
        if share(rf"^{pair}({re.escape(separator)} *{pair})*$") >= _MOSTLY and share(
            r":[+-]?\d*\.\d"
        ):
            return Column(name, "weighted list", "items with weights after a colon", separator)
        if vector := _as_vector(name, values, separator):
            return vector
        if _splits_well(values, separator):
            return Column(name, "list", f"items separated by {separator!r}", separator)
    return Column(name, "category", "text")


def as_declared(column: Column, kind: Kind, text: pa.Array) -> Column:
    column = replace(column, kind=kind, reason=DECLARED, length=0)
    if kind in ("list", "weighted list", "vector") and text.type == pa.string():
        found = (mark for mark in _SEPARATORS if pc.match_substring(text, mark).true_count)
        column = replace(column, separator=next(found, "|"))
    if kind == "vector":
        with suppress(cells.CellError):  # the parser names the place
            lengths, _ = lists.as_lists(text, column.separator)
            column = replace(column, length=_usual_length(lengths))
        if not column.length:
            raise DataError(f"column {column.name!r} holds no vector in its first rows")
    return column


def _as_vector(name: str, text: pa.Array, separator: str) -> Column | None:
    """Lists of one length are vectors if they hold fractions; whole numbers may be ids."""
    with suppress(cells.CellError):
        lengths, items = lists.as_lists(text.drop_null()[:_VECTORS_JUDGED], separator)
        length, values = _usual_length(lengths), cells.as_numbers(items)
        is_even = (lengths == length).sum() >= _MOSTLY * (lengths > 1).sum()
        if length > 1 and is_even and (values % 1 > 0).any():
            return Column(name, "vector", f"{length} numbers each", separator, length=length)
    return None


def _usual_length(lengths: np.ndarray) -> int:
    return int(np.bincount(lengths[lengths > 1], minlength=1).argmax() or lengths.any())


def _integer_kind(name: str, values: np.ndarray, counts: np.ndarray) -> tuple[Kind, str]:
    words = name_words(name)
    order = np.argsort(values)
    values, counts = values[order], counts[order]
    low, high = values[0], values[-1]
    if ID_WORDS.intersection(words[-1:]) or "".join(words).removesuffix("id") in NUMBERED_WORDS:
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


def with_time_format(column: Column, text: pa.Array, time_format: str | None) -> Column:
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
