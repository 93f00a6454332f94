"""How far a metric could be off, given the rows that it was measured on.

An estimate's error is about the sum of the rows' influences on it, so its variance is the sum of
their squares. For AUC this is DeLong's method. Weights count as importance, not as repeated rows.
"""

from typing import Any, NamedTuple

import numpy as np

from ctrkit.analysis.metrics import Scored, below, losses

Z_95 = 1.959964
VERDICTS = ("worse", "better", "no different")  # the first that holds is given


class Estimate(NamedTuple):
    value: float
    influences: np.ndarray  # of each row

    def less(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influences - other.influences)

    def interval(self, groups: np.ndarray | None = None) -> tuple[float, float]:
        """At 95%. The rows of one group count as one draw."""
        draws = self.influences if groups is None else np.bincount(groups, self.influences)
        margin = Z_95 * float(draws @ draws) ** 0.5
        return self.value - margin, self.value + margin


def auc_interval(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[float, float] | None:
    if not (auc := _auc(Scored(labels, scores, weights))):
        return None
    low, high = auc.interval()
    return max(low, 0.0), min(high, 1.0)


def paired(ours: Scored, theirs: Scored, groups: np.ndarray | None, tolerance: float) -> Any:
    """Our metrics less theirs on the same rows, and a verdict that a loss in either decides."""
    result: dict[str, Any] = {}
    is_worse = is_better = False
    for name, estimate, sign in (("auc", _auc, 1), ("logloss", _logloss, -1)):
        own, other = estimate(ours), estimate(theirs)
        result[name] = None
        if own and other:
            difference = own.less(other)
            interval = difference.interval(groups)
            result[name] = {"other": other.value, "difference": difference.value}
            result[name]["interval"] = list(interval)
            least, most = sorted(sign * end for end in interval)
            is_worse, is_better = is_worse or most < -tolerance, is_better or least > tolerance
    return result | {"verdict": VERDICTS[[is_worse, is_better, True].index(True)]}


def _auc(scored: Scored) -> Estimate | None:
    places = np.unique(scored.scores, return_inverse=True)[1]
    weights = scored.weights.astype(np.float64)
    clicks, others = weights * scored.labels, weights * (1 - scored.labels)
    if not (clicks.any() and others.any()):
        return None
    clicks, others = clicks / clicks.sum(), others / others.sum()
    beaten = below(np.bincount(places, others))[places]
    beating = 1 - below(np.bincount(places, clicks))[places]
    auc = float(clicks @ beaten)
    return Estimate(auc, clicks * (beaten - auc) + others * (beating - auc))


def _logloss(scored: Scored) -> Estimate | None:
    each = losses(scored.labels, scored.scores)
    shares = scored.weights / scored.weights.sum(dtype=np.float64)
    mean = float(shares @ each)
    return Estimate(mean, shares * (each - mean))
