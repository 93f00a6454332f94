"""Finding the columns that tell which rows belong to one request, auction or session.

Such a column never recurs in later logs, and its rows' labels depend on each other. As a feature
it would give those labels away, and so would a split or a fold that parts its rows.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.forking import cached_property
from ctrkit.data.lots import Tie, drawn, fingerprints
from ctrkit.features.kinds.registry import kind_of
from ctrkit.features.names import is_entity, is_group, is_id
from ctrkit.features.rows import LABEL, ORDER, TIME, Rows, group_key
from ctrkit.features.schema import DECLARED, Column, Schema
from ctrkit.features.vocabulary import MISSING_CODE

_MOST_CANDIDATES = 8
_LEAST_GROUPS, _MANY_GROUPS = 20, 100
_MOST_SIZE = 2000
# The size of a typical row's group over the mean size. Popular ads and users make it far larger.
_MOST_SKEW = 10
# Without a telling name, anything larger or longer is likelier a user or an ad than a session.
_MOST_CLICKS, _MOST_ADJACENT, _MOST_BRIEF, _LONGEST_SECONDS = 10, 64, 200, 3600
_LEAKING_CLICKS = 50  # with more, a value's fixed share of clicks tells little of a cross's
_SIGNIFICANT = 4.0  # standard deviations
_FINGERPRINT, _NUMBER = ("", "fingerprint"), ("", "number")


def group_candidates(schema: Schema, sample: Mapping[str, pa.Array]) -> list[str]:
    """Returns the columns that have many values and no common one, judged on the first rows."""
    ranks = {}
    for name, text in sample.items():
        column = schema.column(name)
        is_scalar = kind_of(column).may_identify or column.kind in ("ignored", "group")
        if text.type != pa.string() or not is_scalar or name == schema.time or column.shares:
            continue
        counts = pc.value_counts(text.drop_null()).field("counts").to_numpy()
        if is_group(name) and is_id(name):
            ranks[name] = True, True, len(counts)
        elif len(counts) >= _LEAST_GROUPS and text.null_count < len(text) / 2:
            is_whole = not (kind_of(column).is_number and pc.match_substring(text, ".").true_count)
            if (
                _is_even(counts)
                and (is_whole or counts.mean() > 1.1)
                and not _is_count(column, text)
            ):
                ranks[name] = False, is_whole, len(counts)
    best = sorted(ranks, key=ranks.__getitem__, reverse=True)[:_MOST_CANDIDATES]
    return list(dict.fromkeys([*schema.groups, *best]))


class Related(NamedTuple):
    schema: Schema  # with its groups
    # Columns whose target encoding would be empty or leak, alone and in crosses. A user who has a
    # fixed number of sampled non-clicks for each click gives a label away by the others' total.
    unencoded: frozenset[str]
    uncrossed: frozenset[str]


def find_related(
    schema: Schema,
    candidates: Sequence[str],
    windows: Iterable[Rows],
    rows: int,
    later_keys: Callable[[str], np.ndarray | None],
) -> Related:
    """`later_keys` gives a column's group keys in the validation data, if that has it."""
    samples = _samples(schema, candidates, windows, rows) if candidates else {}
    reasons = dict.fromkeys(schema.groups, DECLARED)
    for name, sample in samples.items():
        if name not in reasons and (reason := sample.evidence(schema, rows, later_keys)):
            reasons[name] = reason
    # A number that is fixed within a request is a quantity, if something else names the request.
    numbers = {n for n in reasons if kind_of(schema.column(n)).is_number and not is_group(n)}
    quantities = {n for n in numbers if samples[n].is_quantity}
    unwanted = numbers if numbers < reasons.keys() else quantities if quantities < numbers else ()
    found = [name for name in reasons if name not in unwanted]
    found.sort(key=lambda name: (name not in schema.groups, samples[name].size))
    nested = found[:1]
    for name in found[1:]:
        if samples[nested[-1]].lies_within(name):
            nested.append(name)
    for name in found:
        column = schema.column(name)
        if name not in quantities and not (column.is_feature and column.is_declared):
            kind = "group" if name in nested else "ignored"
            schema = schema.changed(name, kind=kind, reason=reasons[name])
    balanced = [name for name, sample in samples.items() if sample.competes]
    small = [name for name in balanced if samples[name].clicks <= _LEAKING_CLICKS]
    schema = replace(schema, groups=tuple(nested))
    return Related(schema, frozenset(nested + balanced), frozenset(nested + small))


@dataclass(frozen=True)
class _Sample:
    """All the rows of some of a column's values, less the copies among them."""

    column: Column
    rows: Rows
    competes: bool

    @cached_property
    def values(self) -> Tie:
        return Tie(self.rows[group_key(self.column.name)])

    @property
    def size(self) -> float:
        return _typical(self.values.sizes) if len(self.rows) else 0.0

    def evidence(
        self, schema: Schema, rows: int, later_keys: Callable[[str], np.ndarray | None]
    ) -> str | None:
        """Returns why the column is a group, if it is."""
        name, sizes = self.column.name, self.values.sizes
        if not 1 < self.size <= _MOST_SIZE:
            return None
        when = self.rows[TIME if schema.time else ORDER].astype(np.float64)
        lifetimes = self.values.ranges(when)[self.values.is_repeated]
        apart = np.median(np.abs(when - np.random.default_rng(0).permutation(when)))
        has_many = len(sizes) >= _MANY_GROUPS or len(self.rows) < rows / 2
        if is_group(name) and (is_id(name) or has_many):
            is_lasting = schema.time and np.median(lifetimes) > max(apart / 2, 3 * _LONGEST_SECONDS)
            return None if is_lasting else "named like a request or a session"
        if is_entity(name):
            return None
        if self.competes and self.clicks <= _MOST_CLICKS:
            return "its rows compete for a click"
        if not has_many or self.values.is_repeated.mean() < 0.3:
            return None
        if (later := later_keys(name)) is not None and len(later := later[drawn(later, rows)]) > 50:
            recurring = np.isin(later, self.rows[group_key(name)]).mean()
            if recurring < 0.02 * self.values.is_repeated.mean():
                return "its values do not recur in the validation data"
            if recurring > 0.2 and not schema.time:  # the file is only sorted by it
                return None
        brief = min(apart / 10, _LONGEST_SECONDS if schema.time else np.inf)
        most = _MOST_BRIEF if schema.time else _MOST_ADJACENT
        if self.size <= most and np.mean(lifetimes < brief) >= 0.9:
            return f"its values do not recur {'over time' if schema.time else 'through the file'}"
        return None

    @property
    def clicks(self) -> float:
        """The clicks of a typical value, or its non-clicks if those are fewer."""
        rate = float(self.rows[LABEL].mean())
        return min(rate, 1 - rate) * self.size

    @property
    def is_quantity(self) -> bool:
        """Whether a number has fractions, or its larger values have another click rate."""
        numbers, rates = (self.values.means(self.rows[key]) for key in (_NUMBER, LABEL))
        bins = Tie(np.argsort(np.argsort(numbers)) * 4 // len(numbers))
        between = bins.sizes @ np.square(bins.means(rates) - rates.mean())
        return bool((numbers % 1).any() or between > 2 * _SIGNIFICANT**2 * rates.var() + 1e-9)

    def lies_within(self, name: str) -> bool:
        return not self.values.ranges(self.rows[group_key(name)].astype(np.float64)).any()


def _samples(
    schema: Schema, candidates: Sequence[str], windows: Iterable[Rows], count: int
) -> dict[str, _Sample]:
    pieces: dict[str, list[Rows]] = {name: [] for name in candidates}
    kept = [LABEL, TIME if schema.time else ORDER, *map(group_key, candidates)]
    for rows in windows:
        columns = {key: rows[key] for key in kept} | {_FINGERPRINT: fingerprints(rows, schema)}
        for name in candidates:
            keys = rows[group_key(name)]
            numbers = {_NUMBER: rows.columns.get((name, ""), keys)}
            places = np.flatnonzero(drawn(keys, count) & (keys != MISSING_CODE))
            pieces[name].append(Rows(columns | numbers).take(places))
    samples = {}
    for name in candidates:
        rows = Rows.concatenate(pieces[name])
        alike = rows[_FINGERPRINT] + rows[group_key(name)]
        distinct = rows.take(np.unique(alike, return_index=True)[1])
        # Copies hide a competition. Dropping rows that are alike by chance, and so may differ in
        # label, would feign one.
        are_copies = len(np.unique(alike + (rows[LABEL] > 0))) == len(distinct)
        competes = _competes(distinct if are_copies else rows, name)
        samples[name] = _Sample(schema.column(name), distinct, competes)
    return samples


def _competes(rows: Rows, name: str) -> bool:
    """Whether a click on one of a value's rows makes the others less likely to have one."""
    if not len(rows):
        return False
    values, labels = Tie(rows[group_key(name)]), rows[LABEL].astype(np.float64)
    residuals = labels - labels.mean()
    products = np.square(values.sums(residuals)).sum() - residuals @ residuals
    chance = residuals.var() * np.sqrt(2 * values.sizes @ (values.sizes - 1))
    return bool(chance and products < -_SIGNIFICANT * chance)


def _is_even(counts: np.ndarray) -> bool:
    has_hit_among_rarities = counts.mean() < 1.5 and counts.max() > 2 * _MOST_SKEW
    most = min(_MOST_SKEW * counts.mean(), _MOST_SIZE)
    return bool(_typical(counts) <= most and not has_hit_among_rarities)


def _is_count(column: Column, text: pa.Array) -> bool:
    """Whether the short numbers are far commoner than the long ones, which no id's are."""
    tally = pc.value_counts(text.drop_null())
    digits, counts = (
        np.asarray(pc.binary_length(tally.field("values"))),
        np.asarray(tally.field("counts")),
    )
    return kind_of(column).is_number and digits @ counts / counts.sum() < digits.mean() - 0.5


def _typical(sizes: np.ndarray) -> float:
    """Returns the size of a random row's group."""
    return float(sizes @ sizes / sizes.sum())
