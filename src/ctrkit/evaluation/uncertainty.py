"""How far a metric could be off, given the rows that it was measured on.

An estimate's error is about the sum of the rows' influences on it, so its variance is the sum of
their squares. For AUC this is DeLong's method. Weights count as importance, not as repeated rows.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ctrkit.evaluation.metrics import Scored, aucs_by_group, below, losses

Z_95 = 1.959964
_LEAST_GROUPS = 3
VERDICTS = ("worse", "better", "no different")  # the first that holds is given


class Estimate(NamedTuple):
    value: float
    influences: np.ndarray  # of each row, or of each group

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
    """Our metrics less theirs on the same rows, and a verdict that a loss in any decides."""
    estimators: dict[str, Callable[[Scored], Estimate | None]] = {"auc": _auc, "logloss": _logloss}
    if groups is not None:
        estimators["grouped_auc"] = partial(_grouped_auc, groups=groups)
    result: dict[str, Any] = dict.fromkeys(estimators)
    is_worse = is_better = False
    for name, estimate in estimators.items():
        if (candidate := estimate(ours)) and (baseline := estimate(theirs)):
            difference = candidate.less(baseline)
            interval = difference.interval(None if name == "grouped_auc" else groups)
            result[name] = {
                "baseline": baseline.value,
                "candidate": candidate.value,
                "other": baseline.value,
                "difference": difference.value,
                "interval": list(interval),
            }
            least, most = sorted(-end if name == "logloss" else end for end in interval)
            is_worse, is_better = is_worse or most < -tolerance, is_better or least > tolerance
    return result | {"verdict": VERDICTS[[is_worse, is_better, True].index(True)]}


def _grouped_auc(scored: Scored, groups: np.ndarray) -> Estimate | None:
    aucs, weights = aucs_by_group(scored, groups)
    if len(aucs) < _LEAST_GROUPS:
        return None
    shares = weights / weights.sum()
    mean = float(shares @ aucs)
    # The spread among few groups understates the error. This is close to Student's correction.
    return Estimate(mean, shares * (aucs - mean) * (1 + 2 / (len(aucs) - 2)))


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
