"""Target encoding: how often a value, or a cross of values, was seen and clicked."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctrkit._runtime.checks import TINY, check_array, check_integer, check_number, require
from ctrkit._runtime.jit import kernel, unsigned
from ctrkit._runtime.threads import thread_map
from ctrkit.features.crosses import MOST_KEYS, FeatureCross
from ctrkit.features.fields.base import Field, Fitting, Loading, Out, Training, even_offsets
from ctrkit.features.fields.folds import FOLDS, PERIODS, Folds, Periods, added
from ctrkit.features.rows import LABEL, LOT, Key, Rows
from ctrkit.features.vocabulary import FIRST_CODE, UNKNOWN_CODE

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder

# Finer periods in a short log would teach a model to count on fresher totals than it will have.
_UPDATE_PERIODS = 8
# The click rate is smoothed twice, by adding this many average clicks.
_SMOOTHINGS = (0.5, 5.0)
_COUNT_SCALE = 0.3
# Folds of several parts differ in each epoch, but every part takes 8 bytes for each key.
_MOST_PARTS, _MOST_PART_CELLS = 16, 64_000_000


@dataclass
class TargetEncoding(Field):
    """Three embeddings, weighted by two smoothed click rates and the count, all as logarithms."""

    TAG = "Statistic"
    size = 3
    key: Key
    cross: FeatureCross
    target: int
    totals: np.ndarray  # of each code: weight, and weight of clicks
    rate: float
    weight: float  # of all the rows
    rows: int
    typical_count: float
    past: Periods | Folds | None = None  # only training needs it

    @property
    def crossed_keys(self) -> list[Key]:
        return [part.key for part in self.cross.parts]

    def entries(self, rows: Rows) -> int:
        return len(rows) * self.size

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        even_offsets(out, self.size)
        codes = self.cross.codes(rows)
        if training.active and self.past:
            seen, weights = self.past.seen(codes, rows, training.fold_seed)
            self._weigh(seen, weights / self.weight, out)
        else:
            seen = self.totals.take(codes, axis=0)
            if training.leave_one_out:
                rows = rows.for_target(self.target)
                seen = (seen - np.column_stack([rows.weights, rows.weights * rows[LABEL]])).clip(0)
            self._weigh(seen, np.ones(1), out)

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        codes = onnx.codes.combined([field.cross for field in fields.values()])
        weights = onnx.by_code(codes, [field._weights_by_code() for field in fields.values()])
        places = np.array(list(fields))[:, None]
        onnx.add_dense(onnx.graph.Flatten(weights), places, np.arange(cls.size))

    @classmethod
    def grow(cls, fields: list[Self], data: Fitting) -> list[Any]:
        # The rarest keys make room, or a full encoding would never know a new value.
        crosses, totals = zip(*(f._carried(MOST_KEYS * 3 // 4) for f in fields), strict=True)
        plans = [(f.key, new, f.target) for f, new in zip(fields, crosses, strict=True)]
        is_timed, rows = bool(data.schema.time), fields[0].rows
        return fit_target_encodings(plans, data.windows, is_timed, data.threads, totals, rows)

    def limited_to(self, data: Fitting, held_out: list[Rows]) -> Self:
        gone, count = np.zeros(self.totals.shape), self.rows
        for rows in held_out:
            gone = added(gone, 0, self.cross.codes(rows), rows.for_target(self.target))
            count -= len(rows)
        weight, clicks = np.array([1, self.rate]) * self.weight - gone.sum(0)
        totals = (self.totals - gone.astype(np.float32)).clip(0)
        return replace(self, totals=totals, **_summary(totals, weight, clicks, count))

    def for_scoring(self) -> Self:
        return replace(self, past=None)

    def state(self) -> dict[str, Any]:
        return {
            "combination": self.cross.state(),
            "target": self.target,
            "totals": self.totals,
            "rate": self.rate,
            "weight": self.weight,
            "rows": self.rows,
            "typical_count": self.typical_count,
        }

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading) -> Self:
        key, what = loading.key, loading.what
        cross = FeatureCross.from_state(saved["combination"], loading.is_binned, what)
        first, *others = cross.parts
        require(key[1] == "combined" if others else key == first.key, what)
        totals = check_array(saved["totals"], what, np.float32, (len(cross.index), 2), 0)
        check_integer(target := saved["target"], what, 0, len(loading.schema.targets) - 1)
        check_number(rate := saved["rate"], what, TINY, math.nextafter(1, 0))
        check_number(weight := saved["weight"], what, TINY)
        check_integer(rows := saved["rows"], what, 1)
        check_number(typical_count := saved["typical_count"], what, TINY)
        return cls(key, cross, target, totals, rate, weight, rows, typical_count)

    def _weights_by_code(self) -> np.ndarray:
        """Returns the weights as [codes, 3], for rows that are not training rows."""
        unused, weights = (
            np.empty(self.size * len(self.totals), t) for t in (np.int32, np.float32)
        )
        self._weigh(self.totals, np.ones(1), Out(unused, unused, weights, 0, 0))
        return weights.reshape(-1, self.size)

    def _carried(self, most_keys: int) -> tuple[FeatureCross, np.ndarray]:
        """Returns the commonest keys and their totals. The unknown code holds the rest's."""
        kept = np.sort(np.argsort(self.totals[FIRST_CODE:, 0], kind="stable")[-most_keys:])
        totals = np.zeros((FIRST_CODE + len(kept), 2))
        totals[FIRST_CODE:] = self.totals[FIRST_CODE + kept]
        totals[UNKNOWN_CODE] = np.array([1, self.rate]) * self.weight - totals.sum(0)
        return self.cross.keeping(kept), totals

    def _weigh(self, seen: np.ndarray, shares: np.ndarray, out: Out) -> None:
        _ratios(seen, shares, self.rate, self.rows / self.weight, self.typical_count, out)
        np.log(out.weights, out=out.weights)
        out.weights[2 :: self.size] *= _COUNT_SCALE


def fit_target_encodings(
    plans: Sequence[tuple[Key, FeatureCross, int]],
    windows: Callable[[], Iterable[Rows]],
    timed: bool,
    threads: int,
    earlier: Sequence[np.ndarray] = (),
    count: int = 0,
    *,
    new_rows: int = 0,
    held_out_from: float = 1.0,
) -> list[TargetEncoding]:
    """Total the rows for each cross: a new one, or with `earlier` totals of `count` rows.

    `new_rows` is how many the windows hold, if that is known. Lots from `held_out_from` on are
    those of rows that no other may see.
    """
    earlier = earlier or [np.zeros((2, 2))] * len(plans)
    totals = [before.copy() for before in earlier]
    pasts: list[Periods | Folds]
    if timed:
        periods = _UPDATE_PERIODS if count else PERIODS
        times = next(iter(windows()))[LOT]
        starts = np.quantile(times, np.arange(1, periods) / periods, method="higher")
        pasts = [Periods(starts) for _ in plans]
    else:
        room = _MOST_PART_CELLS // (new_rows * len(plans)) if new_rows else 0
        parts = min(max(room // FOLDS, 1) * FOLDS, _MOST_PARTS)
        pasts = [Folds(parts, held_out_from) for _ in plans]
    for rows in windows():

        def add(index: int, rows: Rows = rows) -> None:
            _, cross, target = plans[index]
            rows = rows.for_target(target)
            codes, size = cross.codes(rows, grow=True), len(cross.index)
            totals[index] = added(totals[index], size, codes, rows)
            pasts[index].add(codes, size, rows)

        thread_map(add, range(len(plans)), threads)
        count += len(rows)

    fields = []
    for (key, cross, target), past, before in zip(plans, pasts, earlier, strict=True):
        total = totals.pop(0)[: len(cross.index)]
        weight, clicks = total.sum(0)
        total[UNKNOWN_CODE] = 0  # the keys that found no room
        past.finish(before)
        summary = _summary(total, weight, clicks, count)
        total = total.astype(np.float32)
        fields.append(TargetEncoding(key, cross, target, total, **summary, past=past))
    return fields


def _summary(totals: np.ndarray, weight: float, clicks: float, rows: int) -> dict[str, Any]:
    weights = totals[:, 0].astype(np.float64)
    typical = math.exp((weights * np.log1p(weights * rows / weight)).sum() / weight)
    rate = float(clicks / weight)
    return {"rate": rate, "weight": float(weight), "rows": rows, "typical_count": typical}


@kernel
def _ratios(seen: Any, shares: Any, rate: float, unit: float, typical: float, out: Any) -> None:
    """`shares` says how much of the data each total drew on, so that counts are comparable."""
    rarer = min(rate, 1 - rate)
    for example in range(len(seen)):
        count, clicks = seen[example, 0] * unit, seen[example, 1] * unit
        first = unsigned(3 * example)
        for place in range(2):
            prior = _SMOOTHINGS[place] / rarer
            odds = (clicks / rate + prior) / (max(count - clicks, 0) / (1 - rate) + prior)
            out.weights[first + unsigned(place)] = odds
        share = max(shares[min(example, len(shares) - 1)], 1e-9)
        out.weights[first + unsigned(2)] = (1 + count / share) / typical
        for place in range(3):
            out.rows[first + unsigned(place)] = out.first_row + place
