"""Metrics of a predictor on a stream of labelled rows."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ctrkit._runtime import cluster
from ctrkit.data.cache_builder import Subset
from ctrkit.ensemble.network import Predictor, mean_logits
from ctrkit.errors import DataError
from ctrkit.evaluation.metrics import Metrics, Predictions, grouped_auc, measure_targets
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.rows import Rows
from ctrkit.features.targets import sigmoid
from ctrkit.features.vocabulary import MISSING_CODE


def collect(scorer: Callable[[Rows], np.ndarray], blocks: Iterable[Rows]) -> Predictions:
    """Every process is given the same blocks, and scores a slice of each."""
    pieces = []
    for rows in blocks:
        share = scorer(rows.slice(*cluster.span(len(rows))))
        pieces.append(Predictions.of(rows, np.concatenate(cluster.all_gather(share))))
    if not pieces:
        raise DataError("there are no rows to evaluate")
    return Predictions.concatenate(pieces)


def logits_of(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Predictions:
    return collect(lambda rows: mean_logits(members, encoder.encode(rows, threads=threads)), blocks)


def leave_one_out_logits(
    members: Sequence[Predictor], encoder: Encoder, learned: Subset, threads: int
) -> Predictions:
    """Of rows that the encoder has counted. Their scores are then spread as new rows' are."""

    def logits(rows: Rows) -> np.ndarray:
        as_counted = rows.reweighted(learned.kept_negatives)
        return mean_logits(
            members, encoder.encode(as_counted, Training(leave_one_out=True), threads)
        )

    return collect(logits, learned.unsampled())


def evaluate(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int = 1
) -> Metrics:
    labels, logits, weights = logits_of(members, encoder, blocks, threads)
    return measure_targets(Predictions(labels, sigmoid(logits), weights), encoder.schema.targets)


def with_grouped_auc(metrics: Any, scored: Predictions, groups: np.ndarray) -> Any:
    """`groups` holds each row's group hash. A row without a group counts in none."""
    each = []
    for target in range(scored.labels.shape[1]):
        known, rows = scored.target(target)
        grouped = np.flatnonzero(groups[rows] != MISSING_CODE)
        auc, count = (
            grouped_auc(known.take(grouped), groups[rows][grouped]) if len(grouped) else (None, 0)
        )
        each.append({"grouped_auc": auc, "groups": count})
    if "targets" not in metrics:
        return metrics | each[0]
    pairs = zip(metrics["targets"].items(), each, strict=True)
    return metrics | {"targets": {name: usual and usual | more for (name, usual), more in pairs}}


def each_members_logits(
    members: Sequence[Predictor], encoder: Encoder, blocks: Iterable[Rows], threads: int
) -> Predictions:
    """The scores have a last axis for the members."""

    def each(rows: Rows) -> np.ndarray:
        bags = encoder.encode(rows, threads=threads)
        return np.stack([member.logits(bags).numpy() for member in members], -1)

    return collect(each, blocks)
