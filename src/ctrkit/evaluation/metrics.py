"""Metrics over a whole set of rows."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypedDict

import numpy as np

from ctrkit.errors import DataError
from ctrkit.features.rows import Rows
from ctrkit.features.targets import Targets

_EPSILON = float(np.finfo(np.float64).eps)
_CALIBRATION_BINS = 10


class Metrics(TypedDict):
    """A metric is None where it is undefined, such as AUC on rows without a click."""

    rows: int
    auc: float | None
    pr_auc: float | None  # average precision
    logloss: float
    normalized_entropy: float | None  # log loss over that of always predicting the click rate
    calibration: float | None  # predicted over actual clicks
    calibration_error: float  # the mean gap between those two rates, over tenths of the rows


class Scored(NamedTuple):
    """One target's labels, scores and weights."""

    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray

    def take(self, places: np.ndarray) -> "Scored":
        return Scored(*(column[places] for column in self))


class Predictions(NamedTuple):
    labels: np.ndarray  # [rows, targets], with NaN for a missing one
    scores: np.ndarray  # [rows, targets]
    weights: np.ndarray

    @classmethod
    def of(cls, rows: Rows, scores: np.ndarray) -> "Predictions":
        return cls(rows.labels.copy(), scores, rows.weights.copy())  # a view would keep the block

    @classmethod
    def concatenate(cls, pieces: Iterable["Predictions"]) -> "Predictions":
        if not (pieces := list(pieces)):
            raise DataError("there are no rows to evaluate")
        return cls(*map(np.concatenate, zip(*pieces, strict=True)))

    def target(self, target: int) -> tuple[Scored, Any]:
        """The rows that have this label, and an index that picks them."""
        is_missing = np.isnan(self.labels[:, target])
        rows: Any = np.flatnonzero(~is_missing) if is_missing.any() else slice(None)
        return Scored(
            self.labels[rows, target], self.scores[rows, target], self.weights[rows]
        ), rows

    def by_target(self) -> list[Scored]:
        return [self.target(target)[0] for target in range(self.labels.shape[1])]


class Ranking(NamedTuple):
    """The weight of clicks and of non-clicks at each distinct score, from the lowest."""

    scores: np.ndarray
    clicks: np.ndarray
    others: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, scores: np.ndarray, weights: np.ndarray) -> "Ranking":
        order = np.argsort(scores)
        scores, labels, weights = scores[order], labels[order], weights[order].astype(np.float64)
        ties = np.flatnonzero(np.diff(scores, prepend=-np.inf))
        sides = (np.add.reduceat(side * weights, ties) for side in (labels, 1 - labels))
        return cls(scores[ties].astype(np.float64), *sides)

    def auc(self) -> float:
        """The chance that a click outscores a non-click, with ties counted as half."""
        return float(self.clicks @ below(self.others) / (self.clicks.sum() * self.others.sum()))

    def pr_auc(self) -> float:
        clicks, others = self.clicks[::-1], self.others[::-1]
        precisions = clicks.cumsum() / np.maximum((clicks + others).cumsum(), 1e-300)
        return float(clicks @ precisions / clicks.sum())

    def bins(self, count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Of runs of about equal weight: that weight, the predicted and the actual click rate."""
        weights = self.clicks + self.others
        places = (below(weights) * count / weights.sum()).astype(int).clip(max=count - 1)
        total, predicted, actual = (
            np.bincount(places, amounts)
            for amounts in (weights, weights * self.scores, self.clicks)
        )
        filled = total > 0
        return total[filled], predicted[filled] / total[filled], actual[filled] / total[filled]


def below(weights: np.ndarray) -> np.ndarray:
    """The weight before each place, and half of its own."""
    return np.asarray(weights.cumsum() - weights / 2)


def measure(labels: np.ndarray, scores: np.ndarray, weights: np.ndarray | None = None) -> Metrics:
    ranking = Ranking.of(labels, scores, np.ones(len(labels)) if weights is None else weights)
    scores, clicks, others = ranking
    weight = float(clicks.sum() + others.sum())
    rate, mixed = float(clicks.sum()) / weight, clicks.any() and others.any()
    loss = float(clicks @ losses(1, scores) + others @ losses(0, scores)) / weight
    sizes, predicted, actual = ranking.bins(_CALIBRATION_BINS)
    return Metrics(
        rows=len(labels),
        auc=ranking.auc() if mixed else None,
        pr_auc=ranking.pr_auc() if mixed else None,
        logloss=loss,
        normalized_entropy=loss / float(losses(rate, np.array(rate))) if mixed else None,
        calibration=float(sizes @ predicted) / weight / rate if rate else None,
        calibration_error=float(sizes @ np.abs(predicted - actual)) / weight,
    )


def measure_targets(predictions: Predictions, targets: Targets) -> Any:
    each = [measure(*scored) if len(scored.labels) else None for scored in predictions.by_target()]
    return combined(each, targets, len(predictions.labels))


def combined(results: Sequence[Any], targets: Targets, rows: int) -> Any:
    """A single target's result as it is. Of several, the means, and each one's under `targets`."""
    if not any(results):
        raise DataError("no row has a label")
    if not targets.is_multi_task:
        return results[0]
    means: dict[str, Any] = {}
    for name in Metrics.__annotations__:
        known = [result[name] for result in results if result and result[name] is not None]
        means[name] = sum(known) / len(known) if known else None
    return means | {"rows": rows, "targets": targets.by_name(results)}


def population(kept_negatives: float) -> str:
    """What metrics describe, when they are of rows that kept this share of the non-clicks."""
    if kept_negatives == 1:
        return "the rows as given"
    return f"all impressions, with each sampled non-click counted {1 / kept_negatives:.4g} times"


def losses(labels: np.ndarray | float, probabilities: np.ndarray) -> np.ndarray:
    clipped = probabilities.clip(_EPSILON, 1 - _EPSILON)
    return np.asarray(-labels * np.log(clipped) - (1 - labels) * np.log1p(-clipped))


def grouped_auc(scored: Scored, groups: np.ndarray) -> tuple[float | None, int]:
    """The mean AUC, by weight, of the groups that have both classes; and how many do."""
    aucs, weights = aucs_by_group(scored, groups)
    return float(np.average(aucs, weights=weights)) if len(aucs) else None, len(aucs)


def aucs_by_group(scored: Scored, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The AUC and the weight of each group that has both classes."""
    ranks = np.unique(scored.scores, return_inverse=True)[1]
    keys, places = np.unique(groups.astype(np.int64) << 32 | ranks, return_inverse=True)
    clicks, others = (
        np.bincount(places, side * scored.weights) for side in (scored.labels, 1 - scored.labels)
    )
    starts = np.flatnonzero(np.diff(keys >> 32, prepend=-1))
    earlier = (others.cumsum() - others)[starts].repeat(np.diff(starts, append=len(keys)))
    won, clicks, others = (
        np.add.reduceat(amounts, starts)
        for amounts in (clicks * (below(others) - earlier), clicks, others)
    )
    mixed = (clicks > 0) & (others > 0)
    return won[mixed] / (clicks * others)[mixed], (clicks + others)[mixed]
