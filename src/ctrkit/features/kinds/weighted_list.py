"""Weighted lists: a cell is any number of items, each with a number.

It may be a map, a list of pairs, or text such as `a:0.5|b`, where a weight follows an item's last
colon and is otherwise 1. Items that are missing, or whose weight is missing or 0, are dropped.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pyarrow as pa

from ctrkit._runtime.checks import TINY, check_array, require
from ctrkit.features.canonical import canonical_text
from ctrkit.features.cells import CellError
from ctrkit.features.fields.base import Field, Fitting, Loading, Out, Training, log1p_onnx
from ctrkit.features.fields.categories import resized
from ctrkit.features.kinds.base import Encode, Kind, SavedRows, saved_lists
from ctrkit.features.kinds.item_list import (
    ITEM,
    ItemList,
    ListKind,
    count_onnx,
    present_items,
    some_items,
)
from ctrkit.features.kinds.sample import MOSTLY, Sample
from ctrkit.features.lists import MAX_LIST_ITEMS, as_weighted_lists, holds_pairs
from ctrkit.features.numbers import LARGEST, as_float32
from ctrkit.features.rows import Key, Rows, Values, list_parts, numbers_key
from ctrkit.features.schema import Column
from ctrkit.features.tensors import Tensors, values_of
from ctrkit.features.values import DECIMAL, alone, are_numbers
from ctrkit.features.vocabulary import MISSING_CODE
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.fields import OnnxEncoder
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe
    from ctrkit.inference.feeding import Reader


@dataclass(frozen=True)
class WeightedList(ItemList):
    """The sum of the items' embeddings. A weight counts against the usual size of that item's."""

    TAG = "WeightedList"
    scales: np.ndarray  # of each code

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, items = self.find_rows(rows, out, training)
        weights = list_parts(rows[numbers_key(self.key)])[1].view(np.float32)
        with np.errstate(over="ignore"):
            sizes = np.minimum(np.abs(weights) / self.scales.take(items), np.float32(1e30))
        # 1 at the usual size, and logarithmic far above it.
        np.copysign(np.log2(1 + sizes), weights, out=out.weights)
        # Unknown items share one embedding, so a sum of many would drown the known ones.
        unknown = np.flatnonzero(out.rows == out.first_row)
        examples = lengths.cumsum().searchsorted(unknown, side="right")
        out.weights[unknown] /= np.bincount(examples)[examples]

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        graph = onnx.graph
        for place, field in fields.items():
            codes, present = onnx.codes.items(field.key)
            given = graph.Where(present, values_of(onnx.encoder.schema.column(field.key[0])), 0.0)
            sizes = log1p_onnx(
                graph, graph.Div(graph.Abs(given), graph.Gather(field.scales, codes))
            )
            weights = graph.Mul(graph.Sign(given), graph.Div(sizes, float(np.log(2))))
            rows, unknown = onnx.rows(codes, [place]), np.int32(onnx.encoder.first_rows[place])
            is_unknown = graph.And(present, graph.Equal(rows, unknown))
            shared = graph.Div(weights, count_onnx(graph, is_unknown))
            onnx.entries.lists.append((rows, graph.Where(is_unknown, shared, weights), place))

    def grown(self, data: Fitting) -> Self:
        field = super().grown(data)
        if not (counts := data.profile.counts[self.key]).any():
            return field
        scales = _usual_sizes(data.profile.sizes[self.key], counts, len(self.scales), 1)
        is_new = field.admitted(data.min_count) & (self.row_of_code == 0)
        return replace(field, scales=np.where(is_new, scales, self.scales))

    def by_code(self, change: Callable[[np.ndarray], np.ndarray]) -> Self:
        return replace(super().by_code(change), scales=change(self.scales))

    def state(self) -> dict[str, Any]:
        return super().state() | {"scales": self.scales}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading, **rest: Any) -> Self:
        shape = (loading.codes[loading.key],)
        scales = check_array(saved["scales"], loading.what, np.float32, shape, TINY)
        return super().from_state(saved, loading, scales=scales)


class WeightedListKind(ListKind):
    name = "weighted list"
    may_be_history = False
    fields = (WeightedList,)
    json_types = ("object", "string")

    def recognise(self, sample: Sample) -> Column | None:
        if holds_pairs(sample.cells.type):
            with suppress(CellError):
                as_weighted_lists(sample.cells, "")
                return Column(sample.name, self.name, "holds items with weights")
        return None

    def recognise_separated(self, sample: Sample, separator: str) -> Column | None:
        pair = rf"[^:{separator}]+:[+-]?[\d.]+(e[+-]?\d+)?"
        holds_weights = sample.share(rf"^{pair}({re.escape(separator)} *{pair})*$") >= MOSTLY
        # Whole numbers after a colon are as likely to be ids, as in `brand:12`.
        if holds_weights and sample.share(r":[+-]?\d*\.\d"):
            return Column(sample.name, self.name, "items with weights after a colon", separator)
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return settings.weighted_lists

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        lengths, items, weights = as_weighted_lists(raw, column.separator)
        key, codes, weights = (column.name, ""), encode(items), as_float32(weights)
        # A sparse matrix leaves its zeros out, or does not.
        is_present = (codes != MISSING_CODE) & (np.abs(weights) > 0)
        found = {numbers_key(key): weights.view(np.int32), key: codes}
        return present_items(lengths, is_present, found)

    def read_value(self, value: Any, column: Column) -> tuple[list[str], list[float]]:
        if value is None:
            return [], []
        if pairs := _plain_pairs(value, column):
            names, weights = [name for name, _, _ in pairs], [float(pair[2]) for pair in pairs]
        elif type(value) is dict and len(value) <= MAX_LIST_ITEMS and are_numbers(value.values()):
            names, weights = list(map(str, value)), list(value.values())
        else:
            _, found, amounts = as_weighted_lists(alone(value), column.separator)
            names, weights = found.to_pylist(), amounts.clip(-LARGEST, LARGEST).tolist()
        return [canonical_text(name, ITEM) for name in names], weights

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> Value:
        items = super().read_onnx(graph, columns, inputs)
        last = graph.take(graph.tokens(items, r":[^:]*$"), 0, axis=2)
        stated = graph.Where(graph.matches(last, ""), graph.text("1"), graph.without(last, ":"))
        weights = graph.numbers(stated)
        weights = graph.Where(graph.IsNaN(weights), np.float64(0), weights)
        weights = graph.Clip(weights, np.float64(-LARGEST), np.float64(LARGEST))
        graph.named(values_of(columns[0]), graph.cast(weights, np.float32))
        return graph.without(items, r":[^:]*$")

    def tensors(self, columns: list[Column]) -> Tensors:
        return super().tensors(columns) | {values_of(columns[0]): (np.float32, [None, None])}

    def feed(self, reader: Reader, columns: list[Column]) -> None:
        reader.add_lists(columns[0], *zip(*reader.column(columns[0], self), strict=True))

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        key, codes, profile = (column.name, ""), len(data.coders[column.vocabulary]), data.profile
        scales = _usual_sizes(profile.sizes[key], profile.counts[key], codes, data.min_count)
        return [WeightedList.fit(key, data.counts[key], codes, data.min_count, scales=scales)]

    def items_onnx(self, graph: Graph, column: Column) -> tuple[Value, Value]:
        codes, present = super().items_onnx(graph, column)
        return codes, graph.And(present, graph.Greater(graph.Abs(values_of(column)), 0.0))

    def check_rows(self, column: Column, saved: SavedRows, loading: Loading) -> list[np.ndarray]:
        [lengths] = super().check_rows(column, saved, loading)
        weights = saved.pop(numbers_key((column.name, "")))
        require(np.array_equal(lengths, saved_lists(weights, loading.what)), loading.what)
        return [lengths]

    def example(self, column: Column) -> Any:
        return {"a": 0.5}

    def timed_value(self, column: Column, items: int) -> Any:
        return dict.fromkeys(map(str, range(items)), 1.0)

    def accepts(self, column: Column, before: Column, kind: Kind) -> bool:
        return kind is self

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> str:
        scale, items = float(np.median(field.scales)), some_items(column, known, rng)
        return column.separator.join(f"{item}:{scale * rng.random():.3g}" for item in items)


def _usual_sizes(totals: np.ndarray, counts: np.ndarray, codes: int, min_count: int) -> np.ndarray:
    """Returns each code's mean absolute weight; for a rare one, that of all."""
    totals, counts = resized(totals, codes), resized(counts, codes)
    overall = totals.sum() / counts.sum() if counts.any() else 1
    sizes = np.where(counts >= min_count, totals / np.maximum(counts, 1), overall)
    return np.asarray(sizes.clip(1e-30, 1e38), np.float32)


def _plain_pairs(value: Any, column: Column) -> list[tuple[str, str, str]]:
    """Cuts text such as a:1|b:0.5 at each item's last colon. Returns nothing for other values."""
    if type(value) is not str or len(value) > MAX_LIST_ITEMS or "[" in value:
        return []
    pairs = [item.rpartition(":") for item in value.split(column.separator)]
    is_plain = all(colon and len(n) < 30 and DECIMAL.fullmatch(n) for _, colon, n in pairs)
    return pairs if is_plain else []
