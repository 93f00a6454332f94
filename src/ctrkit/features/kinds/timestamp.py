"""Timestamps: a cell is seconds since 1970 in UTC, encoded as its hour and its weekday.

`times` reads the cells, `times_onnx` does so in an export, and `time_layouts` recognises them.
"""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from ctrkit.features.fields.base import Field, Fitting
from ctrkit.features.fields.categories import Category
from ctrkit.features.kinds.base import Encode, Kind, Slices, slices_from
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.rows import Key, Values
from ctrkit.features.schema import Column
from ctrkit.features.time_layouts import time_reason
from ctrkit.features.times import DAY_FIRST, LEARNED, MONTH_FIRST, as_seconds
from ctrkit.features.times_onnx import graph_reads, seconds_onnx
from ctrkit.features.values import alone, as_strings
from ctrkit.features.vocabulary import FIRST_CODE, MISSING_CODE, Coder
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe

# For each part of a timestamp: its length in seconds, how many there are, and the one at time 0.
CALENDAR = {"hour": (3600, 24, 0), "weekday": (86400, 7, 3)}
_TENSOR = " seconds"
_PLAIN_ISO = re.compile(
    r"[12]\d{3}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d(:[0-5]\d)?)?)?",
    re.ASCII,
)
_PLAIN_LOCAL = re.compile(
    r"(\d\d?)[./](\d\d?)[./](\d{4})(?: (\d\d?):(\d\d)(?::(\d\d))?)?", re.ASCII
)
_PLAIN_COUNT = re.compile("[0-9]{10,18}")
_MOST_SLICES = 50
_LONGEST = 64


class TimestampKind(Kind):
    name = "timestamp"
    is_time = True
    fields = (Category,)
    tensor = _TENSOR
    tensor_type = np.float64
    json_types = ("string", "number")

    def recognise(self, sample: Sample) -> Column | None:
        reason = time_reason(sample)
        return Column(sample.name, self.name, reason) if reason else None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return settings.timestamps

    def keys(self, column: Column) -> list[Key]:
        # The hour is first, since the weekday of a daily log always differs from the last one's.
        return [(column.name, part) for part in CALENDAR]

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        seconds = as_seconds(raw, column)
        return {(column.name, part): _calendar(seconds, *cycle) for part, cycle in CALENDAR.items()}

    def read_value(self, value: Any, column: Column) -> float:
        if value is None:
            return math.nan
        if type(value) is np.datetime64:  # Arrow takes only some of its units
            value = value.astype("datetime64[us]")
        if type(value) is str and column.time_format in LEARNED and _PLAIN_ISO.fullmatch(value):
            try:
                time = datetime.fromisoformat(value)
                return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
            except ValueError:
                pass
        if type(value) is str and not column.time_format and _PLAIN_COUNT.fullmatch(value):
            value = int(value)
        if type(value) in (int, float) and not column.time_format and 1e9 < value < 5e9:
            return float(value)
        if type(value) in (int, float) or (type(value) is str and len(value) < _LONGEST):
            return _remembered(value, column.time_format)
        return float(as_seconds(alone(value), column)[0])

    def read_values(self, values: list[Any], column: Column) -> Any:
        is_plain = not column.time_format and _PLAIN_ISO.fullmatch(str(next(iter(values), "")))
        if not is_plain and (together := as_strings(values)) is not None:
            return as_seconds(together, column)
        return super().read_values(values, column)

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> None:
        layouts = [column.time_format for column in columns]
        graph.named(_TENSOR, graph.stack(list(map(partial(seconds_onnx, graph), inputs, layouts))))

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
        return "2025-01-31 18:30:00"

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> Any:
        time = datetime.fromtimestamp(int(rng.integers(10**9, 2 * 10**9)), UTC)
        layout = column.time_format
        return time.strftime(layout) if layout and graph_reads(layout) else time

    def as_input(self, column: Column, cell: Any) -> Any:
        return cell.isoformat() if isinstance(cell, datetime) else cell or ""

    def read_for_slices(self, column: Column, raw: pa.Array, encode: Encode) -> np.ndarray:
        return as_seconds(raw, column)

    def slices(self, numbers: np.ndarray) -> Slices:
        """Returns hours, days, months or years: the finest that give few enough slices."""
        starts = (np.unique(numbers[~np.isnan(numbers)] // 3600) * 3600).astype("datetime64[s]")
        for unit in "mDMY":
            if len(starts := np.unique(starts.astype(f"datetime64[{unit}]"))) <= _MOST_SLICES:
                break
        names = [str(start).replace("T", " ") for start in starts]
        return slices_from(starts.astype("datetime64[s]").astype(np.float64), numbers, names)


@lru_cache(maxsize=4096)
def _remembered(value: str | float, time_format: str | None) -> float:
    """Arrow takes up to a millisecond for one cell, and requests repeat their dates."""
    if time_format in (DAY_FIRST, MONTH_FIRST) and (plain := _PLAIN_LOCAL.fullmatch(str(value))):
        first, second, year, hour, minute, seconds = map(int, plain.groups("0"))
        day, month = (first, second) if time_format == DAY_FIRST else (second, first)
        with suppress(ValueError):
            return datetime(year, month, day, hour, minute, seconds, tzinfo=UTC).timestamp()
    column = Column("", TimestampKind.name, "", time_format=time_format)
    return float(as_seconds(alone(value), column)[0])


def _calendar(seconds: np.ndarray, length: int, count: int, first: int) -> np.ndarray:
    codes = FIRST_CODE + (np.floor(seconds / length) + first) % count
    return np.nan_to_num(codes, nan=MISSING_CODE).astype(np.int32)


def _calendar_onnx(graph: Graph, length: int, count: int, first: int) -> Value:
    is_missing = graph.IsNaN(_TENSOR)
    seconds = graph.Where(is_missing, np.float64(0), _TENSOR)
    periods = graph.cast(graph.Floor(graph.Div(seconds, np.float64(length))), np.int64)
    codes = graph.Add(graph.Mod(graph.Add(periods, first), count), FIRST_CODE)
    return graph.cast(graph.Where(is_missing, MISSING_CODE, codes), np.int32)
