"""Which rows of a log repeat earlier ones, judged from fingerprints against what chance gives.

Equal features alone prove nothing: a table of few columns repeats itself every day, and a daily
report lists the same rows by design.
"""

import math
from typing import NamedTuple

import numpy as np

from ctrkit.data.fingerprints import FINGERPRINT, GROUP, MINUTE_SHIFT, OUTCOME_BITS, mixed

LEAST_SURPRISE = 9.0  # in nats: a coincidence of about 1 in 8,000
_LEAST_TAIL = 6.0  # in nats
_LEAST_KEPT_CLICKS = 0.9
_LEAST_AGREEMENT = 0.7  # of two sets of labels, from 0 for chance to 1 if one holds the other
_LONGEST_GAP = 12  # in strides; a random sample leaves a longer one once in 160,000 times
_LEAST_GROUPS = 30  # to be recognised by their labels alone
_MOST_REPORTS = 8  # among more reports of one row, some have its counts by chance


class LogKind(NamedTuple):
    is_timed: bool = False
    is_aggregated: bool = False

    @property
    def has_events(self) -> bool:
        """Whether features and time identify a row, so that its label may change."""
        return self.is_timed and not self.is_aggregated


def repeats(old: np.ndarray, new: np.ndarray, kind: LogKind, expected: np.ndarray) -> np.ndarray:
    """Return a mask of the records in `new` that repeat one of `old`, each used once at most.

    In the rows marked `expected`, a match needs no further evidence.
    """
    found = _by_group(old, new, kind)
    if found.any():  # the ids are stable, so a row under another id is another row
        old = old[old[:, GROUP] == 0]
    before, after = old[:, FINGERPRINT], new[:, FINGERPRINT]
    if kind.is_aggregated and len(before):
        found[~found] = _first_matches(_copied_reports(before, after), after[~found])
    found[~found] = _by_features(before, after[~found], kind, expected[~found])
    return found


def between(found: np.ndarray, order: np.ndarray, stride: int) -> np.ndarray:
    """Return a mask of the stretches of `order` in which about one row in `stride` is `found`."""
    places = np.flatnonzero(found[order])
    gaps = np.diff(places, prepend=-1, append=len(found) - 1)
    stretches = np.empty(len(found), bool)
    stretches[order] = np.repeat(gaps <= _LONGEST_GAP * stride, gaps)
    return np.asarray(stretches | found)


def surprise(fingerprints: np.ndarray) -> float:
    """Return how unlikely fresh rows are to have just these clicks, in nats."""
    counts = np.unique(fingerprints[_is_click(fingerprints)], return_counts=True)[1]
    return float(_surprises(counts).sum())


def _by_group(old: np.ndarray, new: np.ndarray, kind: LogKind) -> np.ndarray:
    """Return a mask of the repeated rows in the groups that came back under their id.

    Ids may start again from 0 each day. Chance is therefore measured by giving each group the id
    of its neighbour in the log.
    """
    found = np.zeros(len(new), bool)
    old = old[old[:, GROUP] > 0]
    rows = np.flatnonzero(np.isin(new[:, GROUP], old[:, GROUP]))
    if not len(rows):
        return found
    old, new = old[np.isin(old[:, GROUP], new[:, GROUP])], new[rows]
    ids, firsts, groups = np.unique(new[:, GROUP], return_index=True, return_inverse=True)
    sizes = np.bincount(groups), np.bincount(ids.searchsorted(old[:, GROUP]))
    before = _with_group(old[:, FINGERPRINT], old[:, GROUP])

    def matched(renamed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows' fingerprints, and a mask of those whose whole group matches."""
        after = _with_group(new[:, FINGERPRINT], ids[renamed][groups])
        matches = np.bincount(groups, _first_matches(before >> OUTCOME_BITS, after >> OUTCOME_BITS))
        return after, (matches >= np.minimum(sizes[0], sizes[1][renamed]))[groups]

    order, neighbours = np.argsort(firsts), np.empty(len(ids), int)
    neighbours[order] = np.roll(order, 1)
    (after, is_whole), (control, by_chance) = matched(np.arange(len(ids))), matched(neighbours)
    count, chance = (len(np.unique(groups[mask])) for mask in (is_whole, by_chance))
    clicks = before[_is_click(before) & np.isin(old[:, GROUP], new[is_whole, GROUP])]
    kept, kept_by_chance = (_first_matches(a[is_whole], clicks).sum() for a in (after, control))
    after = after[is_whole]
    labels_agree = _labels_agree(kept, kept_by_chance, min(len(clicks), _is_click(after).sum()))
    if _exceeds(count, chance + (0.1 if count == len(ids) else 1)):
        is_repeated = kind.has_events or labels_agree or _keeps_clicks(kept, len(clicks))
    else:  # where all groups have the same features, such as slots, only the labels can tell
        is_repeated = labels_agree and count >= max(0.9 * len(ids), _LEAST_GROUPS)
    if not is_repeated:
        return found
    found[rows[is_whole]] = _paired(before, after)
    return found


def _with_group(fingerprints: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.asarray(fingerprints ^ mixed(groups) << OUTCOME_BITS)


def _copied_reports(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return the long runs of aggregated rows in `old` that `new` has with the same counts."""
    keys = old >> OUTCOME_BITS
    copies = _counts_in(new >> OUTCOME_BITS, keys)
    is_telling = _is_click(old) & (np.diff(old.astype(np.uint8), prepend=0) != 0)
    evidence = (is_telling & (copies <= _MOST_REPORTS)) / np.maximum(copies, 1)
    is_copied = _first_matches(new, old)
    return old[_run_totals(is_copied, evidence) > LEAST_SURPRISE + math.log(len(old))]


def _by_features(
    old: np.ndarray, new: np.ndarray, kind: LogKind, expected: np.ndarray
) -> np.ndarray:
    found = np.zeros(len(new), bool)
    rows, shared = np.arange(len(new)), old
    if kind.is_timed:
        minutes = old >> MINUTE_SHIFT, new >> MINUTE_SHIFT
        rows, shared = np.flatnonzero(np.isin(*minutes[::-1])), old[np.isin(*minutes)]
    if not (len(rows) and len(shared)):
        return found
    counts = _Counts(shared, new[rows], kind)
    # Where no two rows are equal, chance still has one pair to give, anywhere in the two logs.
    unseen_pairs = (len(shared) + len(rows)) / (len(old) + len(new))
    if unseen_pairs < 1:
        unseen_pairs = min(1, unseen_pairs * (1 + _duplicates(old) + _duplicates(new)))
    rows = rows[expected[rows] | counts.in_copied_minutes() | counts.beyond_chance(unseen_pairs)]
    if len(rows):
        found[rows] = _paired(shared, new[rows])
    return found


class _Counts:
    """How often each set of features occurs, and is clicked, in either log."""

    def __init__(self, old: np.ndarray, new: np.ndarray, kind: LogKind) -> None:
        both = np.concatenate([old, new]) >> OUTCOME_BITS
        self._keys, places = np.unique(both, return_inverse=True)
        old_places, self._places = np.split(places, [len(old)])
        self._kind = kind

        def count(places: np.ndarray) -> np.ndarray:
            return np.bincount(places, minlength=len(self._keys))

        self._old, self._new = count(old_places), count(self._places)
        clicked = old_places[_is_click(old)]
        self._old_clicks, self._new_clicks = count(clicked), count(self._places[_is_click(new)])
        self._kept_clicks = count(clicked[_first_matches(new[_is_click(new)], old[_is_click(old)])])

    def in_copied_minutes(self) -> np.ndarray:
        """Return a mask of the new rows in each minute that has exactly its old rows.

        A log without an event time is one minute, and must have kept its clicks too.
        """
        minutes = (self._keys >> MINUTE_SHIFT - OUTCOME_BITS) * self._kind.is_timed
        periods = np.cumsum(np.diff(minutes, prepend=minutes[0]) > 0)
        is_changed, telling = self._old != self._new, self._old
        if not self._kind.has_events:
            is_changed, telling = (
                is_changed | (self._kept_clicks < self._old_clicks),
                self._old_clicks,
            )
        changes, evidence = (np.bincount(periods, a) for a in (is_changed, _surprises(telling)))
        return np.asarray(((changes == 0) & (evidence >= LEAST_SURPRISE))[periods][self._places])

    def beyond_chance(self, unseen_pairs: float) -> np.ndarray:
        """Return a mask of the possible repeats, if rare rows match more often than they should.

        By Good and Turing, a fresh row matches one that occurs once about as often as rows occur
        twice within one log.
        """
        old, new, ratio = self._old, self._new, self._new.sum() / self._old.sum()
        old_pairs, new_pairs = ((a == 2)[b == 0].sum() for a, b in ((old, new), (new, old)))
        chance = 2 * (max(old_pairs * min(ratio, 1), new_pairs / max(ratio, 1)) + unseen_pairs)
        is_single = (old == 1) & (new == 1)
        kept, before, after = (
            clicks[is_single].sum()
            for clicks in (self._kept_clicks, self._old_clicks, self._new_clicks)
        )
        is_same_log = (
            self._kind.has_events
            or _keeps_clicks(kept, before)
            or _labels_agree(kept, before * after / is_single.sum(), min(before, after))
        )
        if not (is_same_log and _exceeds(is_single.sum(), chance)):
            return np.zeros(len(self._places), bool)
        is_known = old[self._places] > 0
        # If the repeats lie together, a lone match elsewhere is a fresh row.
        share = min(max(1 - (old == 1).sum() / old.sum(), 1e-3), 0.9)
        longest = (LEAST_SURPRISE + math.log(len(is_known))) / -math.log(share)
        in_run = _run_totals(is_known, 1) > longest
        apart = (is_single[self._places] & ~in_run).sum()
        return np.asarray(in_run if in_run.any() and not _exceeds(apart, chance) else is_known)


def _keeps_clicks(kept: int, clicks: int) -> bool:
    return clicks - kept <= 1 or kept >= _LEAST_KEPT_CLICKS * clicks


def _labels_agree(kept: int, chance: float, most: int) -> bool:
    """Whether clicks were voided or added, and not drawn again. `kept` of them are in both logs."""
    room = max(most - chance, 0)
    return kept - chance >= max(_LEAST_AGREEMENT * room, 3 * math.sqrt(min(chance, room)), 3)


def _exceeds(count: int, chance: float) -> bool:
    """`chance` is a rough mean. Chernoff's bound on the tail is for when it is far below 1."""
    if count <= 2 * chance + 4 * math.sqrt(chance):
        return False
    return count * (math.log(count / chance) - 1) + chance > _LEAST_TAIL


def _run_totals(mask: np.ndarray, amounts: np.ndarray | int) -> np.ndarray:
    """Return the total of `amounts` over each row's unbroken run of `mask`, and 0 outside one."""
    runs = np.cumsum(~mask)
    return np.asarray(np.bincount(runs, mask * amounts)[runs] * mask)


def _paired(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """The features decide how many rows go, so that the click rate of the rest is not biased."""
    order = np.random.default_rng(0).permutation(len(new))
    order = order[np.argsort(~_first_matches(old, new[order]), kind="stable")]
    found = np.empty(len(new), bool)
    found[order] = _first_matches(old >> OUTCOME_BITS, new[order] >> OUTCOME_BITS)
    return found


def _first_matches(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Return a mask of the first copies of each value in `new`, as many as `old` has."""
    order = np.argsort(new, kind="stable")
    values, found = new[order], np.empty(len(new), bool)
    found[order] = np.arange(len(new)) - values.searchsorted(values) < _counts_in(old, values)
    return found


def _counts_in(population: np.ndarray, values: np.ndarray) -> np.ndarray:
    population = np.sort(population)
    return np.asarray(population.searchsorted(values, "right") - population.searchsorted(values))


def _is_click(fingerprints: np.ndarray) -> np.ndarray:
    return np.asarray(fingerprints & 1 > 0)


def _duplicates(fingerprints: np.ndarray) -> int:
    return int(np.count_nonzero(np.diff(np.sort(fingerprints >> OUTCOME_BITS)) == 0))


def _surprises(counts: np.ndarray) -> np.ndarray:
    """Return the least surprise of drawing each count exactly, by Stirling's formula."""
    return np.asarray(np.log(np.maximum(2 * np.pi * counts, 1)) / 2)
