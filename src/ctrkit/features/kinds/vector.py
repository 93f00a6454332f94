"""Vectors: a cell is a fixed number of float32 components, as a native list or as text.

A cell without one number is missing. A missing or infinite component counts as an average one.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from ctrkit._runtime.checks import TINY, check_array, require
from ctrkit.errors import DataError
from ctrkit.features.cells import CellError
from ctrkit.features.fields.base import (
    MOST_DEVIATIONS,
    Field,
    Fitting,
    Loading,
    Out,
    Training,
    bounded_onnx,
)
from ctrkit.features.kinds.base import Encode, Kind, SavedRows, saved_lists
from ctrkit.features.kinds.sample import MOSTLY, SEPARATORS, Sample
from ctrkit.features.lists import BRACKETED, as_lists, as_vectors
from ctrkit.features.numbers import LARGEST, as_float32, as_numbers
from ctrkit.features.rows import Key, Rows, Values, list_array, list_parts, numbers_key
from ctrkit.features.schema import Column
from ctrkit.features.tensors import Tensors, values_of
from ctrkit.features.values import alone, are_numbers
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe
    from ctrkit.inference.feeding import Reader

_CELLS_JUDGED = 1000


@dataclass(frozen=True)
class Vector(Field):
    """One embedding for each standardised component, and a last one for a missing vector."""

    TAG = "Vector"
    key: Key
    means: np.ndarray
    deviations: np.ndarray
    has_missing: bool
    size: int

    def entries(self, rows: Rows) -> int:
        lists = rows[numbers_key(self.key)]
        return len(lists.flatten()) + len(rows)

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, values = list_parts(rows[numbers_key(self.key)])
        out.offsets[0], out.offsets[1:] = out.first_entry, out.first_entry + np.cumsum(lengths + 1)
        components, lasts = len(self.means), out.offsets[1:] - out.first_entry - 1
        scores = (values.view(np.float32).reshape(-1, components) - self.means) / self.deviations
        scores = np.nan_to_num(scores.clip(-MOST_DEVIATIONS, MOST_DEVIATIONS), copy=False)
        is_component = np.ones(len(out.rows), bool)
        is_component[lasts] = False
        out.rows[is_component] = np.tile(out.first_row + np.arange(components), len(scores))
        # The sum is as long as one embedding, however many components there are.
        out.weights[is_component] = scores.ravel() / components**0.5
        out.rows[lasts] = out.first_row + components
        out.weights[lasts] = (lengths == 0) & self.has_missing

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        graph = onnx.graph
        for place, field in fields.items():
            given = values_of(onnx.encoder.schema.column(field.key[0]))
            centred = graph.Sub(graph.cast(given, np.float64), field.means)
            scores = graph.cast(graph.Div(centred, field.deviations), np.float32)
            scores = graph.Div(bounded_onnx(graph, scores), len(field.means) ** 0.5)
            is_absent = graph.IsNaN(given)
            is_missing = graph.ReduceMin(graph.cast(is_absent, np.float32), [1])
            last = graph.Mul(is_missing, float(field.has_missing))
            weights = graph.join([graph.Where(is_absent, 0.0, scores), last])
            onnx.entries.vectors.append(onnx.fixed(weights, place, np.arange(field.size)))

    def state(self) -> dict[str, Any]:
        return {"means": self.means, "deviations": self.deviations, "has_missing": self.has_missing}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading) -> Self:
        length, what = loading.schema.column(loading.key[0]).length, loading.what
        require(length > 0 and type(saved["has_missing"]) is bool, what)
        means = check_array(saved["means"], what, np.float64, (length,))
        deviations = check_array(saved["deviations"], what, np.float64, (length,), TINY)
        return cls(loading.key, means, deviations, saved["has_missing"], length + 1)


class VectorKind(Kind):
    name = "vector"
    has_length = True
    may_be_crossed = False
    fields = (Vector,)
    input_type = np.float32
    json_types = ("array",)

    def recognise(self, sample: Sample) -> Column | None:
        is_listed = sample.holds_lists or sample.share(BRACKETED) >= MOSTLY
        return self.recognise_separated(sample, SEPARATORS[0]) if is_listed else None

    def recognise_separated(self, sample: Sample, separator: str) -> Column | None:
        """Lists of one length are vectors if they hold fractions; whole numbers may be ids."""
        cells = sample.values if sample.is_text else sample.cells.drop_null()
        with suppress(CellError):
            lengths, items = as_lists(cells[:_CELLS_JUDGED], separator)
            length, values = _usual_length(lengths), as_numbers(items)
            is_even = (lengths == length).sum() >= MOSTLY * (lengths > 1).sum()
            if length > 1 and is_even and (values % 1 > 0).any():
                reason = f"{length} numbers each"
                return Column(sample.name, self.name, reason, separator, length=length)
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return settings.vectors

    def declare(self, column: Column, sample: Sample) -> Column:
        separator = sample.separator()
        with suppress(CellError):
            if length := _usual_length(as_lists(sample.cells, separator)[0]):
                return replace(column, separator=separator, length=length)
        raise DataError(f"column {column.name!r} holds no vector")

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        lengths, values = as_vectors(raw, column.separator, column.length)
        return {_key(column): list_array(lengths, as_float32(values).view(np.int32))}

    def read_value(self, value: Any, column: Column) -> Any:
        if type(value) is list and len(value) == column.length and are_numbers(value):
            return value
        values = as_vectors(alone(value), column.separator, column.length)[1]
        return values.clip(-LARGEST, LARGEST) if len(values) else [math.nan] * column.length

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> None:
        graph.named(values_of(columns[0]), graph.finite(inputs[0]))

    def tensors(self, columns: list[Column]) -> Tensors:
        return {values_of(columns[0]): (np.float32, [None, columns[0].length])}

    def feed(self, reader: Reader, columns: list[Column]) -> None:
        vectors = np.array(reader.column(columns[0], self), np.float32)
        reader.fed[values_of(columns[0])] = reader.spread(columns[0], vectors)

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        key, sample = (column.name, ""), data.profile.samples.get(_key(column))
        sample = np.zeros((1, column.length)) if sample is None else sample
        known = np.ma.masked_invalid(sample.astype(np.float64))
        means, deviations = known.mean(0).filled(0), known.std(0).filled(0)
        has_missing = bool(data.profile.missing[key].any())
        return [
            Vector(key, means, np.where(deviations, deviations, 1), has_missing, len(means) + 1)
        ]

    def check_rows(self, column: Column, saved: SavedRows, loading: Loading) -> list[np.ndarray]:
        lengths = saved_lists(saved.pop(_key(column)), loading.what)
        require(np.isin(lengths, (0, column.length)).all(), loading.what)
        return [lengths]

    def example(self, column: Column) -> Any:
        return [0.0] * column.length

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> Any:
        values = field.means + field.deviations * rng.normal(size=column.length)
        return values.clip(-1e38, 1e38).astype(np.float32).tolist()

    def as_input(self, column: Column, cell: Any) -> Any:
        return cell or [math.nan] * column.length

    def compared(self, column: Column, rows: Rows) -> tuple[np.ndarray, float]:
        lengths, values = list_parts(rows[_key(column)])
        return values.view(np.float32), float((lengths == 0).mean())


def _key(column: Column) -> Key:
    return numbers_key((column.name, ""))


def _usual_length(lengths: np.ndarray) -> int:
    return int(np.bincount(lengths[lengths > 1], minlength=1).argmax() or lengths.any())
