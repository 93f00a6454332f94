"""How far a metric could be off, given the rows that it was measured on."""

import numpy as np

from ctrkit.analysis.metrics import tied_totals

_Z_95 = 1.959964


def auc_interval(
    labels: np.ndarray, scores: np.ndarray, weights: np.ndarray
) -> tuple[float, float] | None:
    """DeLong's 95% interval. Weights count as importance, not as repeated rows."""
    clicks, others = tied_totals(labels, scores, weights)
    if not (clicks.any() and others.any()):
        return None
    click_squares, other_squares = tied_totals(labels, scores, weights.astype(np.float64) ** 2)
    beaten = (np.cumsum(others) - others / 2) / others.sum()
    beating = 1 - (np.cumsum(clicks) - clicks / 2) / clicks.sum()
    auc = float((clicks * beaten).sum() / clicks.sum())
    variance = (click_squares * (beaten - auc) ** 2).sum() / clicks.sum() ** 2
    variance += (other_squares * (beating - auc) ** 2).sum() / others.sum() ** 2
    margin = _Z_95 * float(variance) ** 0.5
    return max(auc - margin, 0.0), min(auc + margin, 1.0)
