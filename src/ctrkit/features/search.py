"""Finds the feature crosses whose click rates tell something that the single columns do not.

This is boosting on a sample. A candidate predicts each row's residual from the rows of other lots
that share its values, and is worth the loss that this removes. A chosen one is added to the running
prediction, and becomes the stem of longer candidates.
"""

import math
from itertools import combinations
from typing import Any

import numpy as np

from ctrkit._runtime.jit import inline, kernel, unsigned
from ctrkit._runtime.threads import thread_map
from ctrkit.features.crosses import KeyIndex, Part, combine
from ctrkit.features.rows import LABEL, LOT, Rows
from ctrkit.settings import Names

MOST_PARTS = 40
_LONGEST = 4
_RESCORED = 16  # a gain rarely grows, so only the best are scored again after each choice
_SMOOTHING = 2.0
# As a z-score squared and halved: about four deviations, since hundreds of candidates are tried.
_LEAST_GAIN = 8.0


class _Booster:
    def __init__(self, rows: Rows, parts: dict[str, Part]) -> None:
        self._labels, self._weights = rows[LABEL], rows.weights / rows.weights.mean()
        self._bounds = np.flatnonzero(np.diff(rows[LOT], prepend=-np.inf, append=np.inf))
        self._buckets = {name: part.buckets(rows) for name, part in parts.items()}
        rate = np.clip(np.average(self._labels, weights=self._weights), 1e-6, 1 - 1e-6)
        self._logits = np.full(len(rows), math.log(rate / (1 - rate)), np.float32)
        self._differentiate()

    def gain(self, names: Names) -> float:
        return self._fit(names)[0]

    def add(self, names: Names) -> float:
        gain, scale, steps = self._fit(names)
        self._logits += (scale * steps).clip(-3, 3)
        self._differentiate()
        return gain

    def _fit(self, names: Names) -> tuple[float, float, np.ndarray]:
        index = KeyIndex()
        codes = index.encode(combine([self._buckets[name] for name in names]), grow=True)
        return _leave_lot_out(codes, len(index), self._bounds, self._residuals, self._hessians)

    def _differentiate(self) -> None:
        chances = 1 / (1 + np.exp(-self._logits.clip(-15, 15)))
        self._residuals = self._weights * (self._labels - chances)
        self._hessians = self._weights * chances * (1 - chances)


def find_combinations(rows: Rows, parts: dict[str, Part], most: int, threads: int) -> Names:
    if len(parts) < 2 or not len(rows):
        return ()
    booster = _Booster(rows.take(np.argsort(rows[LOT], kind="stable")), parts)

    def scored(candidates: list[Names]) -> dict[Names, float]:
        return dict(zip(candidates, thread_map(booster.gain, candidates, threads), strict=True))

    alone = scored([(name,) for name in parts])
    ranked = sorted(alone, key=alone.__getitem__, reverse=True)
    for single in ranked + ranked:
        booster.add(single)
    # A name with a star or a comma in it could not be written as a setting.
    usable = [name for (name,) in ranked if not {"*", ","} & set(name) and name == name.strip()]
    names = [name for name in parts if name in usable[:MOST_PARTS]]
    gains = scored(list(combinations(names, 2)))
    tried, chosen = set(gains), list[Names]()
    while gains and len(chosen) < most:
        gains |= (fresh := scored(sorted(gains, key=gains.__getitem__)[-_RESCORED:]))
        best = max(fresh, key=fresh.__getitem__)
        if gains.pop(best) < _LEAST_GAIN:
            break
        booster.add(best)
        chosen.append(best)
        grown = [tuple(n for n in names if n in best or n == extra) for extra in names]
        grown = [new for new in grown if new not in tried and len(new) <= _LONGEST]
        tried.update(grown)
        gains |= scored(grown)
    return tuple("*".join(names) for names in chosen)


@kernel
def _leave_lot_out(codes: Any, size: int, bounds: Any, residuals: Any, hessians: Any) -> Any:
    """Returns the gain and the best scale of each row's Newton step, and those steps.

    A step comes from the rows with the same code outside the row's lot. Lots lie between `bounds`.
    """
    sums = np.zeros((size, 2), np.float64)
    _add_rows(sums, codes, residuals, hessians, 0, len(codes), 1.0)
    steps, gradient, hessian = np.empty(len(codes), np.float32), 0.0, 1e-12
    for lot in range(len(bounds) - 1):
        first, last = bounds[lot], bounds[lot + 1]
        _add_rows(sums, codes, residuals, hessians, first, last, -1.0)
        for at in range(unsigned(first), unsigned(last)):
            code = unsigned(codes[at])
            steps[at] = sums[code, 0] / (sums[code, 1] + _SMOOTHING)
            gradient += residuals[at] * steps[at]
            hessian += hessians[at] * steps[at] ** 2
        _add_rows(sums, codes, residuals, hessians, first, last, 1.0)
    scale = min(max(gradient / hessian, 0.0), 2.0)
    return scale * gradient - scale**2 * hessian / 2, scale, steps


@inline
def _add_rows(
    sums: Any, codes: Any, residuals: Any, hessians: Any, first: int, last: int, sign: float
) -> None:
    for at in range(unsigned(first), unsigned(last)):
        sums[unsigned(codes[at]), 0] += sign * residuals[at]
        sums[unsigned(codes[at]), 1] += sign * hessians[at]
