"""Which rows of a log repeat earlier ones, judged from fingerprints against what chance gives.

Equal features alone prove nothing: a table of few columns repeats itself every day.
"""

import math

import numpy as np

from ctrkit.data.fingerprints import MINUTE_SHIFT, OUTCOME_BITS

LEAST_SURPRISE = 9.0  # in nats: a coincidence of about 1 in 8,000
_LEAST_TAIL = 6.0  # in nats
_LEAST_KEPT_CLICKS = 0.9  # a log that is pulled again gains clicks, but loses few
_LONGEST_GAP = 12  # in strides; a random sample leaves a longer one once in 160,000 times


def repeats(old: np.ndarray, new: np.ndarray, is_timed: bool, expected: np.ndarray) -> np.ndarray:
    """Marks the rows of `new` that repeat one of `old`, which each account for one at most.

    In the rows marked `expected`, a match needs no further evidence.
    """
    found = np.zeros(len(new), bool)
    rows, shared = np.arange(len(new)), old
    if is_timed:
        minutes = old >> MINUTE_SHIFT, new >> MINUTE_SHIFT
        rows, shared = np.flatnonzero(np.isin(*minutes[::-1])), old[np.isin(*minutes)]
    if not (len(rows) and len(shared)):
        return found
    table = _Table(shared, new[rows])
    eligible = expected[rows] | table.in_copied_periods(is_timed)
    # Where no two rows are equal, chance still has one pair to give, anywhere in the two logs.
    unseen_pairs = (len(shared) + len(rows)) / (len(old) + len(new))
    if unseen_pairs < 1:
        unseen_pairs = min(1, unseen_pairs * (1 + _twins(old) + _twins(new)))
    eligible |= table.beyond_chance(unseen_pairs)
    if eligible.any():
        rows = rows[eligible]
        found[rows] = _paired(shared, new[rows])
    return found


def between(found: np.ndarray, order: np.ndarray, stride: int) -> np.ndarray:
    """Marks the stretches of `order` in which about one row in `stride` is `found`."""
    places = np.flatnonzero(found[order])
    gaps = np.diff(places, prepend=-1, append=len(found) - 1)
    stretches = np.empty(len(found), bool)
    stretches[order] = np.repeat(gaps <= _LONGEST_GAP * stride, gaps)
    return np.asarray(stretches | found)


def surprise(fingerprints: np.ndarray) -> float:
    """How unlikely fresh rows are to have just these clicks, in nats, by Stirling's formula."""
    counts = np.unique(fingerprints[fingerprints & 1 > 0], return_counts=True)[1]
    return float(_surprises(counts).sum())


class _Table:
    """How often each set of features occurs in either log."""

    def __init__(self, old: np.ndarray, new: np.ndarray) -> None:
        both = np.concatenate([old, new]) >> OUTCOME_BITS
        self._keys, places = np.unique(both, return_inverse=True)
        self._places, size = places[len(old) :], len(self._keys)
        self._old, self._new = (
            np.bincount(p, minlength=size) for p in np.split(places, [len(old)])
        )
        is_click = old & 1 > 0
        clicked = places[: len(old)][is_click]
        self._clicks = np.bincount(clicked, minlength=size)
        is_kept = _first_matches(new[new & 1 > 0], old[is_click])
        self._kept_clicks = np.bincount(clicked[is_kept], minlength=size)

    def in_copied_periods(self, is_timed: bool) -> np.ndarray:
        """Marks the new rows of each minute that has just its old rows, with all their clicks."""
        minutes = (self._keys >> MINUTE_SHIFT - OUTCOME_BITS) * is_timed
        periods = np.cumsum(np.diff(minutes, prepend=minutes[0]) > 0)
        changes = np.bincount(
            periods, (self._old != self._new) | (self._kept_clicks < self._clicks)
        )
        evidence = np.bincount(periods, _surprises(self._clicks))
        return np.asarray(((changes == 0) & (evidence >= LEAST_SURPRISE))[periods][self._places])

    def beyond_chance(self, unseen_pairs: float) -> np.ndarray:
        """Marks the new rows that may be repeats, if rare rows match more often than they should.

        By Good and Turing, a fresh row matches one that occurs once about as often as rows occur
        twice within one log.
        """
        old, new, ratio = self._old, self._new, self._new.sum() / self._old.sum()
        old_pairs, new_pairs = ((a == 2)[b == 0].sum() for a, b in ((old, new), (new, old)))
        chance = 2 * (max(old_pairs * min(ratio, 1), new_pairs / max(ratio, 1)) + unseen_pairs)
        is_single = (old == 1) & (new == 1)
        # A daily report lists the same rows by design, and only its outcomes tell the days apart.
        kept, clicks = (counts[is_single].sum() for counts in (self._kept_clicks, self._clicks))
        lost_clicks = clicks - kept > 1 and kept < _LEAST_KEPT_CLICKS * clicks
        if lost_clicks or not _exceeds(is_single.sum(), chance):
            return np.zeros(len(self._places), bool)
        is_known = old[self._places] > 0
        # If the repeats lie together, a lone match elsewhere is a fresh row.
        runs = np.cumsum(~is_known)
        lengths = np.bincount(runs, is_known)[runs]
        share = min(max(1 - (old == 1).sum() / old.sum(), 1e-3), 0.9)
        in_run = is_known & (lengths > (LEAST_SURPRISE + math.log(len(runs))) / -math.log(share))
        apart = (is_single[self._places] & ~in_run).sum()
        return np.asarray(in_run if in_run.any() and not _exceeds(apart, chance) else is_known)


def _exceeds(count: int, chance: float) -> bool:
    """`chance` is a rough mean. Chernoff's bound on the tail is for when it is far below 1."""
    if count <= 2 * chance + 4 * math.sqrt(chance):
        return False
    return count * (math.log(count / chance) - 1) + chance > _LEAST_TAIL


def _paired(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The features decide how many rows go, so that the click rate of the rest is not biased."""
    order = np.random.default_rng(0).permutation(len(new))
    order = order[np.argsort(~_first_matches(old, new[order]), kind="stable")]
    found = np.empty(len(new), bool)
    found[order] = _first_matches(old >> OUTCOME_BITS, new[order] >> OUTCOME_BITS)
    return found


def _first_matches(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Marks the first copies of each value in `new`, as many as `old` has."""
    order, old = np.argsort(new, kind="stable"), np.sort(old)
    values, found = new[order], np.empty(len(new), bool)
    copies = old.searchsorted(values, "right") - old.searchsorted(values)
    found[order] = np.arange(len(new)) - values.searchsorted(values) < copies
    return found


def _twins(fingerprints: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(fingerprints >> OUTCOME_BITS)) == 0))


def _surprises(counts: np.ndarray) -> np.ndarray:
    return np.asarray(np.log(np.maximum(2 * np.pi * counts, 1)) / 2)
