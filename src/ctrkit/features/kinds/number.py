"""Numbers: a cell is a float32, and NaN if it is missing or infinite."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from ctrkit._runtime.checks import check_array, require
from ctrkit.features.cells import CellError
from ctrkit.features.crosses import FeatureCross, Part
from ctrkit.features.fields.base import (
    Field,
    Fitting,
    Loading,
)
from ctrkit.features.fields.numbers import PiecewiseLinear, Standardised, padded, quantile_edges
from ctrkit.features.kinds.base import Encode, Kind, SavedRows, Slices, slices_from
from ctrkit.features.kinds.sample import MOSTLY, Sample
from ctrkit.features.numbers import CONTINENTAL, FORMATTED, LARGEST, NUMBER, as_float32, as_numbers
from ctrkit.features.profile import Profile
from ctrkit.features.quantities import as_quantities
from ctrkit.features.rows import Key, Rows, Values
from ctrkit.features.schema import Column
from ctrkit.features.spellings import DURATION
from ctrkit.features.values import DECIMAL, alone, as_strings
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe

_CROSS_BINS = 8
_MOST_EXACT_SLICES, _SLICE_BINS = 20, 10


class NumberKind(Kind):
    name = "number"
    is_number = may_identify = True
    fields = (Standardised, PiecewiseLinear)
    tensor = " numbers"
    input_type: ClassVar[type] = np.float32
    json_types = ("number",)

    def recognise(self, sample: Sample) -> Column | None:
        column = partial(Column, sample.name, self.name)
        if sample.holds_lists:
            with suppress(CellError):  # whole numbers in lists may be ids
                if (as_numbers(sample.cells) % 1 > 0).any():
                    return column("one fraction each")
        if sample.share(DURATION) >= MOSTLY:
            return column("durations or times of day, in seconds", is_duration=True)
        if sample.is_integral:
            is_flag = sample.share(r"^[01](\.0*)?$") == 1
            return column("integers that look like a quantity", ignore_case=is_flag)
        if sample.is_numeric:
            return column("has fractions")
        if sample.share(f"{NUMBER}|{FORMATTED}") >= MOSTLY:
            return column("amounts or percentages")
        if (
            sample.share(rf"^[+-]?\d+(,\d+)?$|{CONTINENTAL}") >= MOSTLY
            and sample.has_decimal_commas
        ):
            return column("has decimal commas", decimal_comma=True)
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return settings.numeric

    def shared(self, column: Column) -> Column | None:
        return None if column.is_declared else Column(column.name, "id", "shares a vocabulary")

    def flaw(self, column: Column, profile: Profile) -> str | None:
        (low, high), sample = profile.ranges[column.name, ""], profile.samples[column.name, ""]
        counts_rows = high - low == profile.rows - 1 and len(np.unique(sample)) == len(sample)
        return "constant" if low == high else "numbers the rows" if counts_rows else None

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        return {(column.name, ""): as_float32(_numbers(raw, column))}

    def read_value(self, value: Any, column: Column) -> float:
        kind = type(value)
        if value is None:
            return math.nan
        if kind is timedelta and not column.keeps_units:
            return float(value.total_seconds())
        if kind is str and DECIMAL.fullmatch(value):
            value, kind = float(value), float
        if (kind is float or kind is int or kind is bool) and -LARGEST <= value <= LARGEST:
            return float(value)
        return float(_numbers(alone(value), column).clip(-LARGEST, LARGEST)[0])

    def read_values(self, values: list[Any], column: Column) -> Any:
        if set(map(type, values)) <= {int, float, type(None)}:
            with suppress(OverflowError):
                if not (np.abs(found := np.array(values, np.float64)) > LARGEST).any():
                    return found
        if (together := as_strings(values)) is not None:
            return _numbers(together, column).clip(-LARGEST, LARGEST)
        return super().read_values(values, column)

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> None:
        graph.named(self.tensor, graph.finite(graph.stack(inputs)))

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        (key,) = self.keys(column)
        sample, has_missing = data.profile.samples[key], bool(data.profile.missing[key].any())
        if recipe.number_bins:
            return [PiecewiseLinear.fit(key, sample, has_missing, recipe.number_bins)]
        return [Standardised.fit(key, sample, has_missing)]

    def part(self, key: Key, profile: Profile) -> Part:
        return Part(key, quantile_edges(profile.samples[key], _CROSS_BINS))

    def buckets_onnx(self, codes: Codes, parts: list[Part]) -> list[tuple[list[Part], Value]]:
        graph, blocks = codes.graph, []
        if exact := [part for part in parts if part.edges is None]:
            blocks.append((exact, _exact_keys(graph, codes.columns([part.key for part in exact]))))
        if binned := [part for part in parts if part.edges is not None]:
            edges = padded([p.edges[:-1] for p in binned if p.edges is not None], np.inf)
            numbers = codes.columns([part.key for part in binned])
            is_above = graph.Greater(graph.Unsqueeze(numbers, [2]), edges.astype(np.float32))
            bins = graph.sum(graph.cast(is_above, np.int64), 2)
            blocks.append((binned, graph.Where(graph.IsNaN(numbers), -1, bins)))
        return blocks

    def exported_keys(self, graph: Graph, cross: FeatureCross) -> np.ndarray:
        keys = cross.index.keys
        if cross.parts[0].edges is not None or not len(keys):
            return keys
        numbers = keys.astype(np.int32).view(np.float32)  # -1, for missing, is a NaN
        return graph.evaluate(_exact_keys, numbers, np.int64)

    def check_rows(self, column: Column, saved: SavedRows, loading: Loading) -> list[np.ndarray]:
        (key,) = self.keys(column)
        numbers = check_array(saved.pop(key), loading.what, np.float32, finite=False)
        require(not np.isinf(numbers).any(), loading.what)
        return [numbers]

    def example(self, column: Column) -> Any:
        return 1.0

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> Any:
        return float(np.float32(np.clip(field.likely_value(rng), -1e38, 1e38)))

    def as_input(self, column: Column, cell: Any) -> Any:
        return math.nan if cell is None else cell

    def compared(self, column: Column, rows: Rows) -> tuple[np.ndarray, float]:
        numbers = rows[column.name, ""]
        return numbers, float(np.isnan(numbers).mean())

    def read_for_slices(self, column: Column, raw: pa.Array, encode: Encode) -> np.ndarray:
        return _numbers(raw, column)

    def slices(self, numbers: np.ndarray) -> Slices:
        known = numbers[~np.isnan(numbers)]
        if len(starts := np.unique(known)) <= _MOST_EXACT_SLICES:
            return slices_from(starts, numbers, [f"{value:.10g}" for value in starts])
        starts = np.unique(np.quantile(known, np.arange(_SLICE_BINS) / _SLICE_BINS, method="lower"))
        return slices_from(starts, numbers, [f"from {value:.10g}" for value in starts])


def _numbers(raw: pa.Array, column: Column) -> np.ndarray:
    return as_numbers(as_quantities(raw, column), column.decimal_comma)


def _exact_keys(graph: Graph, numbers: Value) -> Value:
    """MurmurHash3 permutes 32 bits, and is the only operator that reads a float's."""
    unsigned_zero = graph.Where(graph.Equal(numbers, 0.0), 0.0, numbers)
    return graph.hashed(graph.Where(graph.IsNaN(numbers), np.float32("inf"), unsigned_zero), 0)
