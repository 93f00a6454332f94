"""A rising, piecewise-linear map from a model's logits to better calibrated ones."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ctrkit._runtime.checks import check_array, check_rising, require
from ctrkit.errors import DataError
from ctrkit.features.targets import sigmoid

_LEAST_OF_A_CLASS = 10
_MOST_PIECES, _CLICKS_PER_PIECE = 12, 200
_BINS = 2048
# Before any row is seen: how far a slope's logarithm lies from 0, and from its neighbour's.
_SLOPE_SPREAD, _NEIGHBOUR_SPREAD = 1.0, 0.2
_FAR = 1e4  # no logit reaches it, so the outer pieces have no end


class Calibrator(NamedTuple):
    """It rises strictly, so it changes no ranking."""

    knots: np.ndarray
    values: np.ndarray  # at the knots

    def __call__(self, logits: np.ndarray) -> np.ndarray:
        return np.interp(logits, self.knots, self.values)

    def state(self) -> dict[str, np.ndarray]:
        return {"knots": self.knots, "values": self.values}

    @classmethod
    def from_state(cls, state: dict[str, np.ndarray]) -> "Calibrator":
        pieces = check_rising(state["knots"], what := "a calibrator", np.float64)
        values = check_array(state["values"], what, np.float64, (pieces + 1,))
        require(pieces and (np.diff(values) > -1e-6).all(), what)
        return cls(state["knots"], values)

    @property
    def is_shift(self) -> bool:
        return bool(np.ptp(self.values - self.knots) < 1e-9)

    @classmethod
    def shift(cls, amount: float) -> "Calibrator":
        knots = np.array([-_FAR, _FAR])
        return cls(knots, knots + amount)

    @classmethod
    def fit(cls, labels: np.ndarray, logits: np.ndarray, weights: np.ndarray) -> "Calibrator":
        """By log loss. The fewer the clicks, the closer it stays to a mere shift."""
        rarer = int(min(np.count_nonzero(labels), np.count_nonzero(labels < 1)))
        if rarer < _LEAST_OF_A_CLASS:
            raise DataError(
                f"calibrating needs {_LEAST_OF_A_CLASS} clicks and as many non-clicks; "
                f"these rows have {rarer} of one"
            )
        pieces = min(rarer // _CLICKS_PER_PIECE + 1, _MOST_PIECES)
        clicked = logits[labels > 0]
        inner = np.unique(np.quantile(clicked, np.arange(1, pieces) / pieces))
        knots, middle = np.array([-_FAR, *inner, _FAR]), float(np.median(clicked))

        def ramps(at: np.ndarray) -> np.ndarray:
            low, high = knots[:-1], knots[1:]
            return np.asarray(at[:, None].clip(low, high) - np.clip(middle, low, high))

        places = ((logits - logits.min()) * (_BINS / (np.ptp(logits) or 1))).astype(int)
        # A click counts as one observation, whatever the unit of the weights.
        weights = weights / weights[labels > 0].mean(dtype=np.float64)
        total, clicks, sums = (np.bincount(places, weights * x) for x in (1, labels, logits))
        filled = total > 0
        design = ramps(sums[filled] / total[filled])
        level, slopes = _regress(design, clicks[filled], total[filled], middle)
        return cls(knots, level + ramps(knots) @ slopes)


def apply_calibrators(logits: np.ndarray, calibrators: Sequence[Calibrator]) -> np.ndarray:
    """Map `logits` [rows, targets] in place. There is a calibrator for each target, or none."""
    for target, calibrator in enumerate(calibrators):
        logits[:, target] = calibrator(logits[:, target])
    return logits


def _regress(
    ramps: np.ndarray, clicks: np.ndarray, totals: np.ndarray, level: float
) -> tuple[float, np.ndarray]:
    """Gauss-Newton on the level and the logarithms of the slopes, which keeps those positive."""
    count = ramps.shape[1]
    differences, prior = np.diff(np.eye(count), axis=0), np.eye(count + 1) * 1e-9
    prior[1:, 1:] = (
        differences.T @ differences / _NEIGHBOUR_SPREAD**2
        + np.eye(count) / count / _SLOPE_SPREAD**2
    )
    found = np.array([level, *np.zeros(count)])
    for _ in range(200):
        slopes = np.exp(found[1:])
        chances = sigmoid(found[0] + ramps @ slopes)
        effects = np.column_stack([np.ones(len(ramps)), ramps * slopes])
        hessian = (effects.T * totals * chances * (1 - chances)) @ effects + prior
        step = np.linalg.solve(hessian, effects.T @ (totals * chances - clicks) + prior @ found)
        found -= step / max(1, 2 * (largest := np.abs(step).max()))
        if largest < 1e-8:
            break
    return float(found[0]), np.exp(found[1:])
