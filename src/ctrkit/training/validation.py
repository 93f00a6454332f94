"""Scoring cached rows with members that are still in training."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ctrkit.data.cache_builder import Subset
from ctrkit.ensemble.blend import blended
from ctrkit.ensemble.member import Batch, Candidate
from ctrkit.evaluation.metrics import Predictions, grouped_auc
from ctrkit.features.encoder import Encoder
from ctrkit.features.fields.base import Training
from ctrkit.features.targets import Targets
from ctrkit.features.vocabulary import MISSING_CODE
from ctrkit.training.runtime import Hardware


def member_logits(
    members: Sequence[Candidate],
    encoder: Encoder,
    rows: Subset,
    hardware: Hardware,
    *,
    is_counted: bool = False,
) -> Predictions:
    """Logits [rows, targets, members], for all impressions. Each process scores a slice.

    Rows that the encoder has counted are left out of their own target encodings, so that their
    scores are spread as those of new rows are.
    """
    pieces, (_, threads, cluster) = [], hardware
    for window in rows.windows():
        share = window.slice(*cluster.span(len(window)))
        batch = Batch(share, encoder, threads, Training(leave_one_out=is_counted))
        logits = cluster.all_gather(np.stack([member.logits(batch) for member in members], -1))
        unsampled = window.reweighted(1 / rows.kept_negatives)
        pieces.append(Predictions.of(unsampled, np.concatenate(logits)))
    return Predictions.concatenate(pieces)


def blended_logits(
    members: Sequence[Candidate], shares: Sequence[float], *rest: Any, is_counted: bool = False
) -> Predictions:
    """The weighted mean of `member_logits`, whose other arguments it takes."""
    each = member_logits(members, *rest, is_counted=is_counted)
    return each._replace(scores=blended(each.scores, shares))


def with_grouped_auc(
    metrics: Any, predictions: Predictions, groups: np.ndarray, targets: Targets
) -> Any:
    """Add GAUC to each target's metrics. A row whose group hash is missing counts in no group."""
    for target, result in enumerate(targets.results(metrics)):
        scored, rows = predictions.target(target)
        if len(grouped := np.flatnonzero(groups[rows] != MISSING_CODE)):
            found = grouped_auc(scored.take(grouped), groups[rows][grouped])
            result["grouped_auc"], result["groups"] = found
    return metrics
