"""Signs that a log is broken, rather than drifting. Each needs a gross change and enough rows."""

import math

import numpy as np
import pyarrow as pa

from ctrkit.evaluation.drift import cells_of
from ctrkit.evaluation.metrics import Predictions, Ranking, Scored
from ctrkit.features.encoder import Encoder
from ctrkit.features.rows import Rows, numbers_key
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import FIRST_CODE

_DEVIATIONS = 4.5
_LEAST_EXPECTED = 25  # of a class that is absent
_MOST_ODDS_RATIO = 15
_FLIPPED_AUC = 0.47
_ROWS_PER_VALUE = 25  # the most independent rows that one user's, say, are worth
# Rows that show a column to be empty or constant: one that never was, and one that often is.
_FEW_ROWS, _MANY_ROWS = 50, 300
_ONE_VALUE_ROWS = 1000
_LEAST_UNIT_RATIO = 8
_DEFAULT_NUMBERS = (0, -1, -99, -999, -9999, 999, 9999)
_DEFAULT_WORDS = ("unknown", "undefined", "default", "unset", "missing", "not set", "(not set)")


def broken_labels(
    encoder: Encoder, rows: Rows, scored: Predictions, kept_negatives: float
) -> list[str]:
    """`scored` stands for all impressions of the log, of which `rows` are a sample."""
    causes, most = [], _independent_rows(encoder, rows)
    for name, target in zip(encoder.schema.targets, scored.by_target(), strict=True):
        if len(target.labels) and (cause := _label_fault(encoder, target, kept_negatives, most)):
            causes.append(f"the label {name!r} {cause}")
    return causes


def broken_columns(encoder: Encoder, rows: Rows) -> list[str]:
    """Against the model's sample of the rows that it learned last."""
    causes, most = [], _independent_rows(encoder, rows)
    for column in encoder.schema.features:
        key = column.name, "hour" if column.kind == "timestamp" else ""
        key = numbers_key(key) if column.kind == "vector" else key
        (before, was_missing), (after, missing) = (cells_of(s, key) for s in (encoder.usual, rows))
        cause = _emptied(was_missing, missing, len(rows))
        if column.kind == "vector":
            before, after = before.view(np.float32), after.view(np.float32)
        if column.kind != "timestamp":
            cause = cause or _stuck(encoder, column, before, after)
        if column.kind == "number" and most >= _MANY_ROWS:
            cause = cause or _rescaled(before, after)
        if cause:
            causes.append(f"column {column.name!r} {cause}")
    return causes


def _label_fault(encoder: Encoder, scored: Scored, kept: float, most: float) -> str | None:
    ranking = Ranking.of(*scored)
    weights = ranking.clicks + ranking.others
    rate, expected = (
        float(w / weights.sum()) for w in (ranking.clicks.sum(), weights @ ranking.scores)
    )
    expected = min(max(expected, 1e-9), 1 - 1e-9)
    # The impressions that the log is worth as evidence. A weight says how much a row matters, and
    # not that it happened more often.
    count = float(weights.sum())
    if encoder.schema.named("weight"):
        logged = scored.weights * (scored.labels + (1 - scored.labels) * kept).astype(np.float64)
        count /= logged @ logged / logged.sum()
    count = min(count, most)
    clicks, others = count * rate, count * (1 - rate) * kept
    rates = f"{rate:.2%} of the rows, where the model expects {expected:.2%}"
    if not clicks and count * expected >= _LEAST_EXPECTED:
        return f"has no clicks, where the model expects {expected:.2%} of the rows to be"
    if not ranking.others.any() and count * (1 - expected) * kept >= _LEAST_EXPECTED:
        return f"has only clicks, where the model expects {expected:.2%} of the rows to be"
    if clicks > 0 and others > 0:
        auc, deviation = ranking.auc(), math.sqrt((1 / clicks + 1 / others) / 12)
        if auc < min(_FLIPPED_AUC, 0.5 - _DEVIATIONS * deviation):
            return f"seems flipped, since the model's AUC is {auc:.2f}; it marks {rates}"
    odds = expected / (1 - expected) / kept
    if _bound(clicks, -1) > _MOST_ODDS_RATIO * odds * _bound(others, 1):
        return f"seems flipped, or the log has lost its non-clicks: it marks {rates}"
    if _MOST_ODDS_RATIO * _bound(clicks, 1) < odds * _bound(others, -1):
        return f"seems flipped, or the log has lost its clicks: it marks {rates}"
    return None


def _bound(count: float, side: int) -> float:
    """How far a count's mean may lie to one side. Its square root has a deviation of 1/2."""
    return max(math.sqrt(max(count, 0)) + side * _DEVIATIONS / 2, 0) ** 2


def _independent_rows(encoder: Encoder, rows: Rows) -> float:
    """A log of a few sessions says little, however many rows they have."""
    most = math.inf
    for column in encoder.schema.features:
        if column.kind in ("id", "category") and len(rows) < _ONE_VALUE_ROWS:
            before, after = (_diversity(s[column.name, ""]) for s in (encoder.usual, rows))
            if 10 * after < min(before, len(rows)):
                most = min(most, _ROWS_PER_VALUE * after)
    return most


def _diversity(codes: np.ndarray) -> float:
    """As many equally common values would coincide as often as these do."""
    counts = np.unique(codes[codes >= FIRST_CODE], return_counts=True)[1].astype(np.float64)
    pairs = counts @ (counts - 1)
    return float(counts.sum() * (counts.sum() - 1) / pairs) if pairs else math.inf


def _emptied(was_missing: float, missing: float, rows: int) -> str | None:
    needed = _FEW_ROWS if was_missing < 0.01 else _MANY_ROWS
    if rows * (1 - was_missing) >= needed and 1 - missing <= 0.1 * (1 - was_missing) * (
        was_missing < 0.5
    ):
        return f"is empty in {missing:.0%} of the rows, against {was_missing:.0%} before"
    return None


def _stuck(encoder: Encoder, column: Column, before: np.ndarray, after: np.ndarray) -> str | None:
    """A date or a day's weather is constant too, so the value or the column must say more."""
    is_number = after.dtype == np.float32
    before, after = (v[~np.isnan(v)] if is_number else v[v >= FIRST_CODE] for v in (before, after))
    if min(len(before), len(after)) < _FEW_ROWS:
        return None
    value = np.sort(after)[len(after) // 2]
    share, usual_share, values = (
        (after == value).mean(),
        (before == value).mean(),
        np.unique(before),
    )
    if share < 0.98 or usual_share > 0.5:
        return None
    is_varied = len(values) > 31 and usual_share < 0.2  # more than any part of a date
    if is_number:
        is_default = is_varied and value in _DEFAULT_NUMBERS and len(after) >= _MANY_ROWS
        is_default |= len(values) > len(before) / 2 and len(after) >= _ONE_VALUE_ROWS
    else:
        words = [case(word) for word in _DEFAULT_WORDS for case in (str, str.upper, str.title)]
        words += ["-1", "-", *["0"] * (is_varied and len(after) >= _MANY_ROWS)]
        is_default = value in encoder.coders[column.vocabulary].encode(pa.array(words), grow=False)
        least = 20 if column.kind == "id" else 400  # more than a year has days
        is_default |= len(after) >= _ONE_VALUE_ROWS and len(values) > least and usual_share < 0.2
    if is_default:
        return f"has one value in {share:.0%} of the rows, which {usual_share:.0%} had before"
    return None


def _rescaled(before: np.ndarray, after: np.ndarray) -> str | None:
    """A change of unit moves all the quantiles by one factor, which drift does not."""
    sizes = [np.abs(values[np.abs(values) > 0]) for values in (before, after)]
    if min(map(len, sizes)) < _FEW_ROWS or min(len(np.unique(s)) for s in sizes) < 3:
        return None
    old, new = (np.log(np.quantile(s.astype(np.float64), [0.1, 0.5, 0.9])) for s in sizes)
    shifts = new - old
    nearest = max(shifts.min(), -shifts.max())
    if abs(shifts[1]) > math.log(_LEAST_UNIT_RATIO) and nearest > max(np.ptp(shifts), math.log(5)):
        return (
            f"seems to have changed its unit: its median size is {math.exp(new[1]):.4g}, "
            f"against {math.exp(old[1]):.4g} before"
        )
    return None
