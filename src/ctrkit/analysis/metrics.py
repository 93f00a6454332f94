"""Metrics over a whole set of rows."""

from typing import TypedDict

import numpy as np

_EPSILON = float(np.finfo(np.float64).eps)


class Metrics(TypedDict):
    """A metric is None where it is undefined, such as AUC on rows without a click."""

    rows: int
    auc: float | None
    logloss: float
    normalized_entropy: float | None  # log loss over that of always predicting the click rate
    calibration: float | None  # predicted over actual clicks


def measure(
    labels: np.ndarray, probabilities: np.ndarray, weights: np.ndarray | None = None
) -> Metrics:
    labels, probabilities = labels.astype(np.float64), probabilities.astype(np.float64)
    weights = np.ones_like(labels) if weights is None else weights.astype(np.float64)
    rate = float(np.average(labels, weights=weights))
    loss = float(np.average(_losses(labels, probabilities), weights=weights))
    mixed = 0 < rate < 1
    return Metrics(
        rows=len(labels),
        auc=_auc(labels, probabilities, weights) if mixed else None,
        logloss=loss,
        normalized_entropy=loss / float(_losses(rate, np.array(rate))) if mixed else None,
        calibration=float(np.average(probabilities, weights=weights)) / rate if rate else None,
    )


def _losses(labels: np.ndarray | float, probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(_EPSILON, 1 - _EPSILON)
    return np.asarray(-labels * np.log(clipped) - (1 - labels) * np.log1p(-clipped))


def tied_totals(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The weight of clicks and of non-clicks at each distinct score, from the lowest: [2, n]."""
    order = np.argsort(scores)
    ties = np.flatnonzero(np.diff(scores[order], prepend=-np.inf))
    sides = np.stack([labels[order], 1 - labels[order]]) * weights[order].astype(np.float64)
    return np.add.reduceat(sides, ties, axis=1)


def _auc(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> float:
    """The chance that a click outscores a non-click, with ties counted as half."""
    clicks, others = tied_totals(labels, scores, weights)
    below = np.cumsum(others) - others / 2
    return float((clicks * below).sum() / (clicks.sum() * others.sum()))
