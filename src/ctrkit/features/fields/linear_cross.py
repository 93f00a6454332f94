"""A feature cross as a category, with a first-order weight for each common value."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from ctrkit._runtime.checks import require
from ctrkit.features.crosses import FeatureCross
from ctrkit.features.fields.base import Fitting, Loading
from ctrkit.features.fields.categories import Category
from ctrkit.features.profile import profile_of
from ctrkit.features.rows import LABEL, Key, Rows, Windows
from ctrkit.features.vocabulary import FIRST_CODE

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder


@dataclass(frozen=True)
class LinearCross(Category):
    TAG = "Cross"
    has_vector = False
    cross: FeatureCross

    @classmethod
    def fit_to(cls, name: str, cross: FeatureCross, data: Fitting) -> Self:
        key, counts = (name, "cross"), _counts(cross, data.windows)
        return cls.fit(key, counts, len(cross.index), data.min_count, cross=cross)

    @property
    def crossed_keys(self) -> list[Key]:
        return [part.key for part in self.cross.parts]

    def codes(self, rows: Rows) -> np.ndarray:
        return self.cross.codes(rows)

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        crosses = [field.cross for field in fields.values()]
        onnx.add_single(onnx.codes.combined(crosses), list(fields))

    def grown(self, data: Fitting) -> Self:
        copy = self.keeping(np.ones(len(self.counts), bool))  # counting adds keys to its index
        counts = copy.counts_in(data)
        return copy.widened(len(copy.cross.index)).with_counts_added(counts)

    def counts_in(self, data: Fitting) -> np.ndarray:
        return _counts(self.cross, data.windows)

    def keeping(self, is_kept: np.ndarray) -> Self:
        cross = self.cross.keeping(np.flatnonzero(is_kept[FIRST_CODE:]))
        return replace(super().keeping(is_kept), cross=cross)

    def state(self) -> dict[str, Any]:
        return super().state() | {"combination": self.cross.state()}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading, **rest: Any) -> Self:
        cross = FeatureCross.from_state(saved["combination"], loading.is_binned, loading.what)
        require(len(cross.parts) > 1 and loading.key[1] == "cross", loading.what)
        loading = loading._replace(codes={loading.key: len(cross.index)})
        return super().from_state(saved, loading, cross=cross)


def _counts(cross: FeatureCross, windows: Windows) -> np.ndarray:
    """Returns the number of rows with each code. New keys join the cross's index."""
    key = "combination", ""
    coded = (Rows({key: cross.codes(rows, grow=True), LABEL: rows[LABEL]}) for rows in windows())
    return profile_of(coded).counts[key]
