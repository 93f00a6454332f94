"""What is odd about the data, and would make a validation score mislead."""

from collections.abc import Iterator

import numpy as np

from ctrkit.evaluation.metrics import measure
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.profile import Profile
from ctrkit.features.rows import LABEL, Key, Rows
from ctrkit.features.schema import Schema
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE

_PERFECT_AUC = 0.99
_SAMPLE_ROWS = 10_000
# With fewer rows, or fewer of a class, any of this can be chance.
_LEAST_ROWS, _LEAST_OF_A_CLASS = 200, 10


def perfect_predictors(schema: Schema, rows: Rows, label: str) -> Iterator[str]:
    """`rows` are in random order."""
    rows = rows.slice(0, _SAMPLE_ROWS)
    labels, half = rows[LABEL], len(rows) // 2
    if min(labels[half:].sum(), (1 - labels[half:]).sum()) < _LEAST_OF_A_CLASS:
        return
    for column in schema.features:
        values = rows.columns.get((column.name, ""))
        if not isinstance(values, np.ndarray):
            continue
        # Each value's click rate in one half of the rows scores the other half.
        codes = np.unique(values, return_inverse=True)[1]
        counts = np.bincount(codes[:half], minlength=len(rows))
        clicks = np.bincount(codes[:half], labels[:half], len(rows))
        scores = [((clicks + labels.mean()) / (counts + 1))[codes]]
        if kind_of(column).is_number:
            scores += [codes, -codes]
        auc = max(measure(labels[half:], score[half:])["auc"] or 0 for score in scores)
        if auc >= _PERFECT_AUC:
            yield (
                f"{column.name!r} alone all but predicts {label!r} (AUC {auc:.3f}); "
                "if it is not known before the click, leave it out with --ignore"
            )


def differences(schema: Schema, train: Profile, valid: Profile) -> Iterator[str]:
    if min(train.rows, valid.rows) < _LEAST_ROWS:
        return
    usual, rate = train.click_rate, valid.click_rate
    chance = (usual * (1 - usual) * (1 / train.rows + 1 / valid.rows)) ** 0.5
    if abs(rate - usual) > max(5 * chance, min(usual, 1 - usual) / 3):
        yield f"the click rate is {rate:.2%} in validation, but {usual:.2%} in training"
    for column in schema.features:
        if difference := _difference((column.name, ""), train, valid):
            yield f"{column.name!r} differs between training and validation: {difference}"


def _difference(key: Key, train: Profile, valid: Profile) -> str | None:
    if key not in train.missing:
        return None
    usual, missing = (profile.missing[key].sum() / profile.rows for profile in (train, valid))
    if abs(missing - usual) > 0.25:
        return f"{missing:.0%} is missing, against {usual:.0%} in training"
    if key in train.counts and valid.counts[key].any():
        seen, counts = train.counts[key], valid.counts[key]
        known = np.flatnonzero(seen[: len(counts)])
        unseen = 1 - counts[known[known != UNKNOWN_CODE]].sum() / counts.sum()
        # Good and Turing: new rows bring unseen values as often as old rows hold unique ones.
        if unseen > (seen[FIRST_CODE:] == 1).sum() / max(seen.sum(), 1) + 0.5:
            return f"{unseen:.0%} of its values were never seen in training"
    if key in train.samples and len(train.samples[key]) and len(valid.samples[key]):
        low, high = np.quantile(train.samples[key].astype(float), [0.02, 0.98])
        if not low <= (median := np.median(valid.samples[key].astype(float))) <= high:
            return (
                f"its median is {median:.4g}, and training values lie from {low:.4g} to {high:.4g}"
            )
    return None
