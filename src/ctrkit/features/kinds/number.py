"""Numbers: a cell is a float32, and NaN if it is missing or infinite.

In both encodings, the last embedding stands for a missing value. If training saw none, that one
would be untrained, so a missing value counts as an average one instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from ctrkit._runtime.checks import TINY, check_array, check_number, check_rising, require
from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.cells import CellError
from ctrkit.features.crosses import FeatureCross, Part
from ctrkit.features.fields.base import (
    MOST_DEVIATIONS,
    Field,
    Fitting,
    Loading,
    Out,
    Training,
    bounded_onnx,
    even_offsets,
    log1p_onnx,
)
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
    from ctrkit.export.fields import OnnxEncoder
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe

_CROSS_BINS = 8
_MOST_EXACT_SLICES, _SLICE_BINS = 20, 10


@dataclass(frozen=True)
class Standardised(Field):
    """One embedding, weighted by the squashed and standardised value."""

    TAG = "Number"
    key: Key
    center: float
    spread: float
    mean: float
    deviation: float
    has_missing: bool
    size: int = 2

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool) -> Self:
        center = float(np.median(sample.astype(np.float64))) if len(sample) else 0.0
        distances = np.abs(sample[sample != center].astype(np.float64) - center)
        if not len(distances):
            return cls(key, center, 1.0, 0.0, 1.0, has_missing)
        spread = max(float(np.median(distances)), 1e-30)
        squashed = _squash(sample, center, spread).astype(np.float64)
        return cls(key, center, spread, squashed.mean(), squashed.std() or 1.0, has_missing)

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, 1)
        squashed = _squash(rows[self.key], self.center, self.spread)
        _standardise(squashed, self.mean, self.deviation, self.has_missing, out)

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        graph, numbers = onnx.graph, onnx.codes.columns([field.key for field in fields.values()])
        fitted = [(f.center, f.spread, f.mean, f.deviation) for f in fields.values()]
        center, spread, mean, deviation = np.array(fitted, np.float32).T
        distance = graph.Div(graph.Sub(numbers, center), spread)
        squashed = graph.Mul(graph.Sign(distance), log1p_onnx(graph, graph.Abs(distance)))
        scores = bounded_onnx(graph, graph.Div(graph.Sub(squashed, mean), deviation))
        is_missing = graph.IsNaN(numbers)
        onnx.add_dense(graph.Where(is_missing, 0.0, scores), list(fields), 0)
        _add_missing(onnx, is_missing, fields)

    @property
    def median(self) -> float:
        return self.center

    def likely_value(self, rng: np.random.Generator) -> float:
        return self.center + self.spread * rng.normal()

    def state(self) -> dict[str, Any]:
        return {
            "center": self.center,
            "spread": self.spread,
            "mean": self.mean,
            "deviation": self.deviation,
            "has_missing": self.has_missing,
        }

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading) -> Self:
        lowest = {"center": -math.inf, "spread": TINY, "mean": -math.inf, "deviation": TINY}
        for name, low in lowest.items():
            check_number(saved[name], loading.what, low)
        require(type(saved["has_missing"]) is bool, loading.what)
        center, spread, mean, deviation = (saved[name] for name in lowest)
        return cls(loading.key, center, spread, mean, deviation, saved["has_missing"])


@dataclass(frozen=True)
class PiecewiseLinear(Field):
    """One embedding for each quantile bin, weighted by how much of the bin lies below the value.

    The sum is any piecewise-linear function of the value, and the L2 penalty smooths it.
    """

    TAG = "Ramps"
    key: Key
    edges: np.ndarray
    means: np.ndarray  # of each weight, taken off so that the bins do not all pull one way
    has_missing: bool
    size: int

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool, bins: int) -> Self:
        edges = quantile_edges(sample, bins).astype(np.float64)
        shares = (sample[:, None] - edges[:-1]) / np.diff(edges)
        means = shares.clip(0, 1).sum(0) / max(len(sample), 1)
        return cls(key, edges, means, has_missing, len(edges))

    def entries(self, rows: Rows) -> int:
        return len(rows) * self.size

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, self.size)
        _fill_bins(
            rows[self.key], self.edges, 1 / np.diff(self.edges), self.means, self.has_missing, out
        )

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        graph, numbers = onnx.graph, onnx.codes.columns([field.key for field in fields.values()])
        starts = _padded([field.edges[:-1] for field in fields.values()], 0)
        scales = _padded([1 / np.diff(field.edges) for field in fields.values()], 1)
        means = _padded([field.means for field in fields.values()], 0)
        offsets = _padded([np.arange(len(field.means)) for field in fields.values()], -1)
        # In double precision, since the scale of a narrow bin can pass float32's range.
        above = graph.Sub(graph.Unsqueeze(graph.cast(numbers, np.float64), [2]), starts)
        shares = graph.Clip(graph.Mul(above, scales), np.float64(0), np.float64(1))
        is_missing = graph.IsNaN(numbers)
        centred = graph.cast(graph.Sub(shares, means), np.float32)
        weights = graph.Flatten(graph.Where(graph.Unsqueeze(is_missing, [2]), 0.0, centred))
        onnx.add_dense(weights, np.array(list(fields))[:, None], offsets.astype(int))
        _add_missing(onnx, is_missing, fields)

    @property
    def median(self) -> float:
        return float(np.median(self.edges))

    def likely_value(self, rng: np.random.Generator) -> float:
        return float(rng.choice(self.edges))

    def state(self) -> dict[str, Any]:
        return {"edges": self.edges, "means": self.means, "has_missing": self.has_missing}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading) -> Self:
        bins = check_rising(saved["edges"], loading.what, np.float64)
        means = check_array(saved["means"], loading.what, np.float64, (bins,))
        require(type(saved["has_missing"]) is bool, loading.what)
        return cls(loading.key, saved["edges"], means, saved["has_missing"], bins + 1)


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
            edges = _padded([p.edges[:-1] for p in binned if p.edges is not None], np.inf)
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


def quantile_edges(sample: np.ndarray, bins: int) -> np.ndarray:
    """Returns quantiles. The bins that one common value would swallow go to the others."""
    if not len(sample):
        return np.zeros(1, np.float32)
    edges = np.unique(np.quantile(sample, np.linspace(0, 1, bins + 1), method="lower"))
    rest = sample[~np.isin(sample, edges)]
    spare = min(bins + 1 - len(edges), len(rest) * 10 * bins // len(sample))
    if spare > 0:
        places = np.linspace(0, 1, spare + 2)[1:-1]
        edges = np.union1d(edges, np.quantile(rest, places, method="lower"))
    return edges


def _add_missing(onnx: OnnxEncoder, is_missing: Value, fields: dict[int, Any]) -> None:
    offsets = [field.size - 1 if field.has_missing else -1 for field in fields.values()]
    onnx.add_dense(onnx.graph.cast(is_missing, np.float32), list(fields), offsets)


def _exact_keys(graph: Graph, numbers: Value) -> Value:
    """MurmurHash3 permutes 32 bits, and is the only operator that reads a float's."""
    unsigned_zero = graph.Where(graph.Equal(numbers, 0.0), 0.0, numbers)
    return graph.hashed(graph.Where(graph.IsNaN(numbers), np.float32("inf"), unsigned_zero), 0)


def _padded(arrays: Sequence[np.ndarray], filler: float) -> np.ndarray:
    """Returns the arrays as the rows of a matrix with at least one column."""
    matrix = np.full((len(arrays), max(1, *map(len, arrays))), filler, np.float64)
    for row, array in zip(matrix, arrays, strict=True):
        row[: len(array)] = array
    return matrix


def _squash(values: np.ndarray, center: float, spread: float) -> np.ndarray:
    """Linear near the median and logarithmic in the tails, whatever the unit."""
    with np.errstate(over="ignore"):
        distance = (values - np.float32(center)) / np.float32(spread)
    return np.copysign(np.log(1 + np.minimum(np.abs(distance), np.float32(1e30))), distance)


@kernel
def _standardise(values: Any, mean: float, deviation: float, has_missing: bool, out: Any) -> None:
    for at in range(len(values)):
        absent = np.isnan(values[at])
        score = min(max((values[at] - mean) / deviation, -MOST_DEVIATIONS), MOST_DEVIATIONS)
        out.rows[at] = out.first_row + (absent and has_missing)
        out.weights[at] = 1.0 * has_missing if absent else score


@kernel
def _fill_bins(
    values: Any, edges: Any, scales: Any, means: Any, has_missing: bool, out: Any
) -> None:
    bins = len(means)
    for example in range(len(values)):
        value, first = values[example], example * (bins + 1)
        absent = np.isnan(value)
        for at in range(bins):
            share = min(max((value - edges[at]) * scales[at], 0), 1)
            out.rows[unsigned(first + at)] = out.first_row + at
            out.weights[unsigned(first + at)] = 0 if absent else share - means[at]
        out.rows[first + bins] = out.first_row + bins
        out.weights[first + bins] = absent and has_missing
