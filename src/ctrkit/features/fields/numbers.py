"""Fields that weight fixed rows by a number's value.

In both, the last row stands for a missing value. If training saw none, that row would be
untrained, so a missing value counts as an average one instead.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from ctrkit._runtime.jit import kernel, unsigned
from ctrkit.features.fields.base import Out, Training, even_offsets
from ctrkit.features.rows import Key, Rows

MOST_DEVIATIONS = 6.0


@dataclass(frozen=True)
class Number:
    """One row, weighted by the squashed and standardised value."""

    size: ClassVar[int] = 2
    key: Key
    center: float
    spread: float
    mean: float
    deviation: float
    has_missing: bool

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool) -> "Number":
        center = float(np.median(sample.astype(np.float64))) if len(sample) else 0.0
        distances = np.abs(sample[sample != center].astype(np.float64) - center)
        if not len(distances):
            return cls(key, center, 1.0, 0.0, 1.0, has_missing)
        spread = max(float(np.median(distances)), 1e-30)
        squashed = _squash(sample, center, spread).astype(np.float64)
        return cls(key, center, spread, squashed.mean(), squashed.std() or 1.0, has_missing)

    def entries(self, rows: Rows) -> int:
        return len(rows)

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, 1)
        squashed = _squash(rows[self.key], self.center, self.spread)
        _standardise(squashed, self.mean, self.deviation, self.has_missing, out)


@dataclass(frozen=True)
class Ramps:
    """One row for each quantile bin, weighted by how much of the bin lies below the value.

    The sum is any piecewise-linear function of the value, and a penalty on the rows smooths it.
    """

    key: Key
    edges: np.ndarray
    means: np.ndarray  # of each weight, taken off so that the bins do not all pull one way
    has_missing: bool

    @classmethod
    def fit(cls, key: Key, sample: np.ndarray, has_missing: bool, bins: int) -> "Ramps":
        edges = quantile_edges(sample, bins).astype(np.float64)
        shares = (sample[:, None] - edges[:-1]) / np.diff(edges)
        return cls(key, edges, shares.clip(0, 1).sum(0) / max(len(sample), 1), has_missing)

    @property
    def size(self) -> int:
        return len(self.means) + 1

    def entries(self, rows: Rows) -> int:
        return len(rows) * self.size

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, self.size)
        _ramp(
            rows[self.key], self.edges, 1 / np.diff(self.edges), self.means, self.has_missing, out
        )


def quantile_edges(sample: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles. The bins that one common value would swallow go to the other values."""
    if not len(sample):
        return np.zeros(1, np.float32)
    edges = np.unique(np.quantile(sample, np.linspace(0, 1, bins + 1), method="lower"))
    rest = sample[~np.isin(sample, edges)]
    spare = min(bins + 1 - len(edges), len(rest) * 10 * bins // len(sample))
    if spare > 0:
        places = np.linspace(0, 1, spare + 2)[1:-1]
        edges = np.union1d(edges, np.quantile(rest, places, method="lower"))
    return edges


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
def _ramp(values: Any, edges: Any, slopes: Any, means: Any, has_missing: bool, out: Any) -> None:
    bins = len(means)
    for example in range(len(values)):
        value, first = values[example], example * (bins + 1)
        absent = np.isnan(value)
        for ramp in range(bins):
            share = min(max((value - edges[ramp]) * slopes[ramp], 0), 1)
            out.rows[unsigned(first + ramp)] = out.first_row + ramp
            out.weights[unsigned(first + ramp)] = 0 if absent else share - means[ramp]
        out.rows[first + bins] = out.first_row + bins
        out.weights[first + bins] = absent and has_missing
