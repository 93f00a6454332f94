"""Signs that a log is broken, rather than drifting. Each needs a gross change and enough rows."""

import math
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from ctrkit.data.row_filter import ROW
from ctrkit.evaluation.metrics import Predictions, Ranking, Scored
from ctrkit.features.encoder import Encoder
from ctrkit.features.kinds.registry import holds_number, kind_of
from ctrkit.features.rows import TIME, Key, Rows
from ctrkit.features.schema import Column
from ctrkit.features.vocabulary import FIRST_CODE

_DEVIATIONS = 4.5
_LEAST_EXPECTED = 25  # rows of a class that is absent
_PARTS = 8  # into which a log is cut, to judge stretches of it
_PENDING_SHARE, _PENDING_SECONDS = 0.25, 3 * 3600  # the end of a log, whose clicks may yet arrive
_MOST_ODDS_RATIO = 15
_USUALLY_KNOWN = 0.95  # the share of a column's values that have an embedding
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
    """Return what is wrong with each label, in the whole log or in a stretch of it.

    `scored` has all the log's rows in a random order, and `rows` are the first of them.
    """
    causes, most = [], _independent_rows(encoder, rows)
    is_familiar = _is_familiar(encoder, rows)
    for target, name in enumerate(encoder.schema.targets):
        whole = scored.target(target)[0]
        cause = len(whole.labels) and _label_fault(encoder, whole, kept_negatives, most)
        places = np.flatnonzero(~np.isnan(scored.labels[: len(rows), target]))
        judged = np.flatnonzero(is_familiar[places])
        places, sample = places[judged], whole.take(judged)
        if cause := cause or _stretch_fault(encoder, rows, places, sample, kept_negatives):
            causes.append(f"the label {name!r} {cause}")
    return causes


def broken_columns(encoder: Encoder, rows: Rows) -> list[str]:
    """Return what is wrong with each column, against a sample of the rows learned last."""
    causes, most = [], _independent_rows(encoder, rows)
    for column in encoder.schema.features:
        kind = kind_of(column)
        before, was_missing = kind.compared(column, encoder.usual)
        after, missing = kind.compared(column, rows)
        cause = _emptied(was_missing, missing, len(rows))
        if not kind.is_time:
            cause = cause or _stuck(encoder, column, before, after)
        key = kind.keys(column)[-1]
        is_quantity = holds_number(encoder.schema, key) and not kind.is_id
        if is_quantity and most >= _MANY_ROWS and not _is_clock(rows, after):
            cause = cause or _rescaled(before, after, _first_median(encoder, key))
        if cause:
            causes.append(f"column {column.name!r} {cause}")
    return causes


def _is_familiar(encoder: Encoder, rows: Rows) -> np.ndarray:
    """Mark the rows without a surprising new value. A new campaign may be clicked in any way."""
    is_familiar = np.ones(len(rows), bool)
    for field in encoder.categories.values():
        if field.has_vocabulary and isinstance(codes := rows[field.key], np.ndarray):
            is_known = field.row_of_code > 0
            if is_known[encoder.usual[field.key]].mean() > _USUALLY_KNOWN:
                is_familiar &= is_known[codes]
    return is_familiar


def _stretch_fault(
    encoder: Encoder, rows: Rows, places: np.ndarray, scored: Scored, kept: float
) -> str | None:
    """`scored` has the `places` of `rows` that are labelled."""
    if len(places) < _MANY_ROWS:
        return None
    for key, axis in ((TIME, "time"), (ROW, "position")):
        if key not in rows.columns:
            continue
        order = np.argsort(rows[key][places], kind="stable")
        if _is_sorted_by_label(scored.take(order)):
            continue
        is_pending = _pending(rows)[places]
        for start, stop in _stretches():
            stretch = order[len(order) * start // _PARTS : len(order) * stop // _PARTS]
            part = scored.take(stretch)
            may_lack_clicks = is_pending[stretch].mean() > 0.5
            if may_lack_clicks and part.weights @ (part.labels - part.scores) < 0:
                continue
            # Many stretches are tried, so each needs twice the evidence.
            if _label_fault(encoder, part, kept, math.inf, 0.5):
                most = _independent_rows(encoder, rows.take(places[stretch]))
                if cause := _label_fault(encoder, part, kept, most, 0.5):
                    place = f"from {start / _PARTS:.0%} to {stop / _PARTS:.0%} of the log"
                    return f"{place}, by {axis}, {cause}"
    return None


def _stretches() -> Iterator[tuple[int, int]]:
    """Yield the first part and the end of each stretch, the longest first."""
    for width in (_PARTS // 2, _PARTS // 4, 1):
        for start in range(0, _PARTS - width + 1, max(width // 2, 1)):
            yield start, start + width


def _pending(rows: Rows) -> np.ndarray:
    """Return a mask of the rows whose clicks may not have arrived."""
    if TIME in rows.columns and np.ptp(rows[TIME]):  # one day's date orders nothing
        settled, latest = np.quantile(rows[TIME], [1 - _PENDING_SHARE, 0.999], method="lower")
        return np.asarray(rows[TIME] >= min(settled, latest - _PENDING_SECONDS))
    # Either end of the file may be the newest.
    return np.asarray(np.abs(rows[ROW] / rows[ROW].max() - 0.5) >= 0.5 - _PENDING_SHARE)


def _is_sorted_by_label(scored: Scored) -> bool:
    is_click = scored.labels > 0
    rarest = min(is_click.sum(), (~is_click).sum(), scored.scores.sum())
    return bool(np.count_nonzero(np.diff(is_click)) < max(rarest / 4, 2))


def _label_fault(
    encoder: Encoder, scored: Scored, kept: float, most: float, discount: float = 1
) -> str | None:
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
    count = discount * min(count, most)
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
    """Return a confidence bound on a count's mean. Its square root has a deviation of 1/2."""
    return max(math.sqrt(max(count, 0)) + side * _DEVIATIONS / 2, 0) ** 2


def _independent_rows(encoder: Encoder, rows: Rows) -> float:
    """Return the most rows that count as evidence: a few sessions say little, however long."""
    most = math.inf
    for column in encoder.schema.features:
        if kind_of(column).is_categorical and len(rows) < _ONE_VALUE_ROWS:
            before, after = (_diversity(s[column.name, ""]) for s in (encoder.usual, rows))
            if 10 * after < min(before, len(rows)):
                most = min(most, _ROWS_PER_VALUE * after)
    return most


def _diversity(codes: np.ndarray) -> float:
    """Return the effective number of values, which is the inverse of Simpson's index."""
    counts = np.unique(codes[codes >= FIRST_CODE], return_counts=True)[1].astype(np.float64)
    pairs = counts @ (counts - 1)
    return float(counts.sum() * (counts.sum() - 1) / pairs) if pairs else math.inf


def _emptied(was_missing: float, missing: float, rows: int) -> str | None:
    needed = _FEW_ROWS if was_missing < 0.01 else _MANY_ROWS
    least_filled = 0.1 * (1 - was_missing) if was_missing < 0.5 else 0
    if rows * (1 - was_missing) >= needed and 1 - missing <= least_filled:
        return f"is empty in {missing:.0%} of the rows, against {was_missing:.0%} before"
    return None


def _stuck(encoder: Encoder, column: Column, before: np.ndarray, after: np.ndarray) -> str | None:
    """A date or a day's weather is constant too, so the value or the column must say more."""
    is_number = after.dtype == np.float32
    before, after = (v[~np.isnan(v)] if is_number else v[v >= FIRST_CODE] for v in (before, after))
    if min(len(before), len(after)) < _FEW_ROWS:
        return None
    value = np.sort(after)[len(after) // 2]
    share, usual_share = (after == value).mean(), (before == value).mean()
    values = np.unique(before)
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
        least = 20 if kind_of(column).is_id else 400  # more than a year has days
        is_default |= len(after) >= _ONE_VALUE_ROWS and len(values) > least and usual_share < 0.2
    if is_default:
        return f"has one value in {share:.0%} of the rows, which {usual_share:.0%} had before"
    return None


def _is_clock(rows: Rows, values: np.ndarray) -> bool:
    """Whether a number follows the event time, as an age or a running total does."""
    if TIME not in rows.columns:
        return False
    ordered = values[np.argsort(rows[TIME])]
    ordered = ordered[~np.isnan(ordered)]
    if len(ordered) < _FEW_ROWS:
        return False
    early, _, late = np.array_split(ordered, 3)
    return bool(np.quantile(early, 0.9) < np.quantile(late, 0.1))


def _first_median(encoder: Encoder, key: Key) -> float:
    """Return a number's median in the first training, roughly."""
    return next(field.median for field in encoder.fields if field.key == key)


def _rescaled(before: np.ndarray, after: np.ndarray, first_median: float) -> str | None:
    """A change of unit scales the quantiles and their spread alike, which drift does not."""
    sizes = [np.abs(values[np.abs(values) > 0]) for values in (before, after)]
    if min(map(len, sizes)) < _FEW_ROWS or min(len(np.unique(s)) for s in sizes) < 3:
        return None
    old, new = (np.quantile(s.astype(np.float64), [0.1, 0.5, 0.9]) for s in sizes)
    shifts = np.log(new / old)
    nearest = max(shifts.min(), -shifts.max())
    if abs(shifts[1]) <= math.log(_LEAST_UNIT_RATIO) or nearest <= max(np.ptp(shifts), math.log(5)):
        return None
    if np.ptp(old) and np.ptp(new) and math.log(np.ptp(new) / np.ptp(old)) / shifts[1] < 0.5:
        return None  # the values have moved by an offset, as ages do
    if new[1] / 4 < abs(first_median) < new[1] * 4:
        return None  # the unit is back to that of the first training, after a forced update
    return (
        f"seems to have changed its unit: its median size is {new[1]:.4g}, "
        f"against {old[1]:.4g} before"
    )
