"""Feature crosses: the combined values of several columns as one category."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctrkit._runtime.checks import require
from ctrkit.features.combination import Combination
from ctrkit.features.fields.base import Fitting, Loading
from ctrkit.features.fields.categories import Category
from ctrkit.features.profile import profile_of
from ctrkit.features.rows import LABEL, Key, Rows, Windows
from ctrkit.features.vocabulary import FIRST_CODE

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder


@dataclass(frozen=True)
class FeatureCross(Category):
    TAG = "Cross"
    has_vector = False
    combination: Combination

    @classmethod
    def fit_to(cls, name: str, combination: Combination, data: Fitting) -> Self:
        key, counts = (name, "cross"), _counts(combination, data.windows)
        return cls.fit(key, counts, len(combination.index), data.min_count, combination=combination)

    @property
    def crossed_keys(self) -> list[Key]:
        return [part.key for part in self.combination.parts]

    def codes(self, rows: Rows) -> np.ndarray:
        return self.combination.codes(rows)

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        combinations = [field.combination for field in fields.values()]
        onnx.add_single(onnx.codes.combined(combinations), list(fields))

    def grown(self, data: Fitting) -> Self:
        copy = self.keeping(np.ones(len(self.counts), bool))  # counting adds keys to its index
        counts = copy.counts_in(data)
        return copy.widened(len(copy.combination.index)).with_counts_added(counts)

    def counts_in(self, data: Fitting) -> np.ndarray:
        return _counts(self.combination, data.windows)

    def keeping(self, is_kept: np.ndarray) -> Self:
        combination = self.combination.keeping(np.flatnonzero(is_kept[FIRST_CODE:]))
        return replace(super().keeping(is_kept), combination=combination)

    def state(self) -> dict[str, Any]:
        return super().state() | {"combination": self.combination.state()}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading, **rest: Any) -> Self:
        combination = Combination.from_state(saved["combination"], loading.is_binned, loading.what)
        require(len(combination.parts) > 1 and loading.key[1] == "cross", loading.what)
        loading = loading._replace(codes={loading.key: len(combination.index)})
        return super().from_state(saved, loading, combination=combination)


def _counts(combination: Combination, windows: Windows) -> np.ndarray:
    """Returns the number of rows with each code. New keys join the combination's index."""
    key = "combination", ""
    coded = (
        Rows({key: combination.codes(rows, grow=True), LABEL: rows[LABEL]}) for rows in windows()
    )
    return profile_of(coded).counts[key]
