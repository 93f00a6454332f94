"""The two encodings of a number: standardised, and piecewise linear.

In both encodings, the last embedding stands for a missing value. If training saw none, that one
would be untrained, so a missing value counts as an average one instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctrkit._runtime.checks import TINY, check_array, check_number, check_rising, require
from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.fields.base import (
    MOST_DEVIATIONS,
    Field,
    Loading,
    Out,
    Training,
    bounded_onnx,
    even_offsets,
    log1p_onnx,
)
from ctrkit.features.rows import Key, Rows

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder
    from ctrkit.export.graph import Value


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
        starts = padded([field.edges[:-1] for field in fields.values()], 0)
        scales = padded([1 / np.diff(field.edges) for field in fields.values()], 1)
        means = padded([field.means for field in fields.values()], 0)
        offsets = padded([np.arange(len(field.means)) for field in fields.values()], -1)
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


def padded(arrays: Sequence[np.ndarray], filler: float) -> np.ndarray:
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
