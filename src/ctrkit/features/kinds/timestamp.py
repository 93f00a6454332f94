"""Timestamps: a cell is seconds since 1970 in UTC, encoded as its hour and its weekday.

It may be a native time, ISO 8601 text, text in a stated layout, or a count of seconds or of a finer
unit. A time without a zone is in UTC.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.features.canonical import trimmed_onnx
from ctrkit.features.cells import refuse_any
from ctrkit.features.fields.base import Field, Fitting
from ctrkit.features.fields.categories import Category
from ctrkit.features.kinds.base import Encode, Kind, Slices, slices_from
from ctrkit.features.kinds.sample import MOSTLY, Sample
from ctrkit.features.names import is_numbered, name_words
from ctrkit.features.rows import Key, Values
from ctrkit.features.schema import Column
from ctrkit.features.times import EPOCH_SECONDS, as_seconds
from ctrkit.features.values import alone, as_strings
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, Coder
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe

# For each part of a timestamp: its length in seconds, how many there are, and the one at time 0.
CALENDAR = {"hour": (3600, 24, 0), "weekday": (86400, 7, 3)}
_YEAR = 365 * 86400
_TENSOR = " seconds"
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "at", "epoch"}
_TIME = r"^\d{4}-\d\d-\d\d([T ]\d\d|$)"
_LOCAL_TIME = r"^\d{1,4}[./ -]\w{1,9}[./ -]\d{2,4},? \d\d?:\d\d"
_PLAIN_ISO = re.compile(
    r"[2-9]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?", re.ASCII
)
_ISO_LAYOUT = "%Y%m%d%H%M%S"
_DAYS_BEFORE_1970 = 719_469  # from 1 March of the year 0, and one for the first of the month
_MOST_SLICES = 50


class TimestampKind(Kind):
    name = "timestamp"
    is_time = True
    fields = (Category,)
    tensor = _TENSOR
    tensor_type = np.float64
    json_types = ("string", "number")

    def recognise(self, sample: Sample) -> Column | None:
        column = partial(Column, sample.name, self.name)
        if sample.is_numeric:
            return column("counts time since 1970") if _counts_time(sample) else None
        if sample.share(_TIME) >= MOSTLY:
            return column("ISO 8601 times")
        return column("dates with a time of day") if sample.share(_LOCAL_TIME) >= MOSTLY else None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return settings.timestamps

    def keys(self, column: Column) -> list[Key]:
        # The hour is first, since the weekday of a daily log always differs from the last one's.
        return [(column.name, part) for part in CALENDAR]

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        seconds = _read_seconds(column, raw)
        return {(column.name, part): _calendar(seconds, *cycle) for part, cycle in CALENDAR.items()}

    def read_value(self, value: Any, column: Column) -> float:
        if value is None:
            return math.nan
        if type(value) is str and not column.time_format and _PLAIN_ISO.fullmatch(value):
            try:
                time = datetime.fromisoformat(value)
                return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
            except ValueError:
                pass
        if type(value) in (int, float) and not column.time_format and 1e9 < value < 1e10:
            return float(value)
        return float(_read_seconds(column, alone(value))[0])

    def read_values(self, values: list[Any], column: Column) -> Any:
        if column.time_format and (together := as_strings(values)) is not None:
            return _read_seconds(column, together)
        return super().read_values(values, column)

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> None:
        layouts = [column.time_format for column in columns]
        graph.named(_TENSOR, graph.stack(list(map(partial(_seconds_onnx, graph), inputs, layouts))))

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        return [
            Category.fit(key, data.counts[key], self.count_codes(column, key, {}), data.min_count)
            for key in self.keys(column)
        ]

    def count_codes(self, column: Column, key: Key, coders: Mapping[str, Coder]) -> int:
        return FIRST_CODE + CALENDAR[key[1]][1]

    def codes_onnx(self, codes: Codes, columns: list[Column]) -> list[tuple[list[Key], Value]]:
        return [
            ([(column.name, part) for column in columns], _calendar_onnx(codes.graph, *cycle))
            for part, cycle in CALENDAR.items()
        ]

    def example(self, column: Column) -> str:
        return datetime(2025, 1, 31, 18, 30).strftime(column.time_format or "%Y-%m-%d %H:%M:%S")

    def timed_value(self, column: Column, items: int) -> None:
        return None  # not every layout reads back what it writes

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> Any:
        time = datetime.fromtimestamp(int(rng.integers(10**9, 2 * 10**9)), UTC)
        layout = column.time_format
        return time.strftime(layout) if layout and _graph_reads(layout) else time

    def as_input(self, column: Column, cell: Any) -> Any:
        return cell.isoformat() if isinstance(cell, datetime) else cell or ""

    def read_for_slices(self, column: Column, raw: pa.Array, encode: Encode) -> np.ndarray:
        return as_seconds(raw, column.time_format)

    def slices(self, numbers: np.ndarray) -> Slices:
        """Returns hours, days, months or years: the finest that give few enough slices."""
        starts = (np.unique(numbers[~np.isnan(numbers)] // 3600) * 3600).astype("datetime64[s]")
        for unit in "mDMY":
            if len(starts := np.unique(starts.astype(f"datetime64[{unit}]"))) <= _MOST_SLICES:
                break
        names = [str(start).replace("T", " ") for start in starts]
        return slices_from(starts.astype("datetime64[s]").astype(np.float64), numbers, names)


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


def _counts_time(sample: Sample) -> bool:
    is_named = _TIME_WORDS.intersection(name_words(sample.name)) and not is_numbered(sample.name)
    if not (is_named and sample.is_integral):
        return False
    low, high = sample.integers[0][[0, -1]]
    return any(low / unit > 3e8 and high / unit < 5e9 for unit in (1, 1e3, 1e6, 1e9))


def _read_seconds(column: Column, raw: pa.Array) -> np.ndarray:
    seconds = as_seconds(raw, column.time_format)
    refuse_any((seconds > 0) & (seconds < _YEAR), raw, "is too small to be a time")
    return seconds


def _calendar(seconds: np.ndarray, length: int, count: int, first: int) -> np.ndarray:
    codes = FIRST_CODE + (np.floor(seconds / length) + first) % count
    return np.nan_to_num(codes, nan=MISSING_CODE).astype(np.int32)


def _calendar_onnx(graph: Graph, length: int, count: int, first: int) -> Value:
    is_missing = graph.IsNaN(_TENSOR)
    seconds = graph.Where(is_missing, np.float64(0), _TENSOR)
    periods = graph.cast(graph.Floor(graph.Div(seconds, np.float64(length))), np.int64)
    codes = graph.Add(graph.Mod(graph.Add(periods, first), count), FIRST_CODE)
    return graph.cast(graph.Where(is_missing, MISSING_CODE, codes), np.int32)


def _graph_reads(time_format: str) -> bool:
    """Whether the layout is all digits and marks, with a whole date."""
    is_digits = re.fullmatch(r"(%[YymdHMS]|[^%\d])*", time_format)
    return bool(is_digits) and all(
        re.search(f"%[{part}]", time_format) for part in ("Yy", "m", "d")
    )


def _seconds_onnx(graph: Graph, text: Value, time_format: str | None) -> Value:
    """Returns NaN for a missing time, and for text that is no time: a graph cannot raise errors."""
    text = trimmed_onnx(graph, text)
    if time_format and _graph_reads(time_format):
        is_time = graph.matches(text, r".*\d.*")
        return graph.Where(is_time, _civil(graph, text, time_format), np.float64("nan"))
    local = _first(graph, text, r"^\d{4}-\d\d-\d\d([T ][\d:]+)?")
    zone = _first(graph, _first(graph, text, r"[T ].*"), r"[+-][\d:]+$")
    shift = graph.MatMul(graph.cast(_pairs(graph, zone, 2), np.float64), np.array([3600.0, 60.0]))
    shift = graph.Where(graph.matches(zone, "-.*"), graph.Neg(shift), shift)
    is_count = graph.matches(text, r"[+-]?\d+\.?\d*([eE][+-]?\d\d?)?")
    counts = graph.cast(graph.Where(is_count, text, graph.text("nan")), np.float64)
    for _finer_unit in ("ms", "us", "ns"):
        is_finer = graph.Greater(graph.Abs(counts), np.float64(EPOCH_SECONDS))
        counts = graph.Where(is_finer, graph.Div(counts, np.float64(1000)), counts)
    return graph.Where(
        graph.matches(local, ""), counts, graph.Sub(_civil(graph, local, _ISO_LAYOUT), shift)
    )


def _first(graph: Graph, text: Value, pattern: str) -> Value:
    return graph.take(graph.tokens(text, pattern), 0)


def _pairs(graph: Graph, text: Value, count: int) -> Value:
    """Returns the first so many numbers of one or two digits; 0 for those that are not there."""
    pairs = graph.take(graph.tokens(text, r"\d\d?", count), range(count))
    return graph.cast(graph.StringConcat(graph.text("0"), pairs), np.int64)


def _civil(graph: Graph, text: Value, time_format: str) -> Value:
    letters = re.findall("%(.)", time_format.replace("%Y", "%C%y"))
    pairs = _pairs(graph, text, len(letters))
    part = {letter: graph.take(pairs, place) for place, letter in enumerate(letters)}
    # strptime's rule for years of two digits.
    century = part.get("C") or graph.Where(graph.Less(part["y"], 69), 20, 19)
    # Years that start in March have their leap day last.
    months = graph.Add(graph.Mul(graph.Add(graph.Mul(century, 100), part["y"]), 12), part["m"])
    year, month = graph.Div(months := graph.Sub(months, 3), 12), graph.Mod(months, 12)
    days = [graph.Mul(year, 365), graph.Div(year, 4), graph.Div(year, -100), graph.Div(year, 400)]
    days += [graph.Div(graph.Add(graph.Mul(month, 153), 2), 5), part["d"]]
    seconds = [graph.Mul(graph.Sub(reduce(graph.Add, days), _DAYS_BEFORE_1970), 86400)]
    units = {"H": 3600, "M": 60, "S": 1}
    seconds += [graph.Mul(part[letter], unit) for letter, unit in units.items() if letter in part]
    return graph.cast(reduce(graph.Add, seconds), np.float64)
