"""Training on a log with so few clicks that chance would otherwise decide."""

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from ctrkit.ensemble.calibration import Calibrator
from ctrkit.evaluation.metrics import Predictions
from ctrkit.features.rows import LABEL, Rows
from ctrkit.features.targets import sigmoid

_ENOUGH_TO_VALIDATE = 50
_ENOUGH_TO_CALIBRATE = 1000  # from here on, gradient descent finds the click rate by itself
# Before any row is seen: the best epoch to stop at, and the deviation of its logarithm.
_USUAL_EPOCH, _EPOCH_SPREAD = 3.0, 0.35
_MOST_SHIFT = 8.0


class Evidence(NamedTuple):
    """The size of an unweighted log that would be as noisy as some rows (Kish, 1965)."""

    clicks: float  # or non-clicks if those are fewer, of the target that has the fewest
    rows: float

    @classmethod
    def of(cls, windows: Iterable[Rows], targets: int) -> "Evidence":
        sums, count = np.zeros((targets, 2, 2)), 0
        for window in windows:
            count += len(window)
            for target, rows in enumerate(map(window.for_target, range(targets))):
                labels, weights = rows[LABEL], rows.weights.astype(np.float64)
                # An aggregated row stands for separate impressions, not for one heavy one.
                sizes = np.where(labels % 1 > 0, 1, weights)
                classes = np.stack([labels, 1 - labels]) * weights
                sums[target] += classes.sum(1), classes @ sizes
        totals, squares = sums[:, 0], sums[:, 1]
        counts = totals**2 / squares.clip(1e-300)
        target, rarer = np.unravel_index(counts.argmin(), counts.shape)
        if not (clicks := counts[target, rarer]):
            return cls(0.0, count)
        return cls(float(clicks), float(clicks * totals[target].sum() / totals[target, rarer]))

    @property
    def can_validate(self) -> bool:
        return self.clicks >= _ENOUGH_TO_VALIDATE

    def stopping_cost(self, logloss: float, epoch: float, epochs: float) -> float:
        """A negative log posterior, which leaves the usual epoch only as far as the rows insist."""
        deviations = math.log(epoch / min(_USUAL_EPOCH, epochs)) / _EPOCH_SPREAD
        return self.rows * logloss + deviations**2 / 2


def has_few_clicks(windows: Iterable[Rows], targets: int) -> bool:
    """Whether a model of these rows needs `shifts`. A large log's first window mostly tells."""
    totals = accumulate(Evidence.of([rows], targets).clicks for rows in windows)
    return all(clicks < _ENOUGH_TO_CALIBRATE for clicks in totals)


def pooled_rates(scored: Predictions, share: float) -> list[float] | None:
    """Each target's click rate in new rows that are this share of all; None if clicks abound.

    What the model predicts for them stands for the earlier rows.
    """
    rates, clicks = [], []
    for labels, scores, weights in scored.by_target():
        rates.append(_mean(share * labels + (1 - share) * scores, weights))
        clicks.append(min(rates[-1], 1 - rates[-1]) * len(scored.labels) / share)
    return rates if min(clicks) < _ENOUGH_TO_CALIBRATE else None


def shifts(logits: Predictions, rates: Sequence[float] | None = None) -> list[Calibrator]:
    """For each target, the shift that makes its mean score its click rate, or the one given."""
    calibrators = []
    for target, (labels, scores, weights) in enumerate(logits.by_target()):
        rate = rates[target] if rates else _mean(labels, weights)
        low, high = (-_MOST_SHIFT, _MOST_SHIFT) if len(labels) else (0.0, 0.0)
        while high - low > 1e-4:
            middle = (low + high) / 2
            is_low = _mean(sigmoid(scores + middle), weights) < rate
            low, high = (middle, high) if is_low else (low, middle)
        calibrators.append(Calibrator.shift((low + high) / 2))
    return calibrators


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.average(values.astype(np.float64), weights=weights)) if len(values) else 0.5
