"""Lists and histories: a cell is any number of items, each read as a category is.

It may be a native list, or text with separators or in brackets. Missing items are dropped.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.checks import check_integer
from ctrkit.features.canonical import canonical_text
from ctrkit.features.crosses import LIST_SHIFT, MULTIPLIER, Part
from ctrkit.features.fields.base import Field, Fitting, Loading, Out, Training
from ctrkit.features.fields.categories import Category, find_rows
from ctrkit.features.kinds.base import Encode, Kind, SavedRows, saved_lists
from ctrkit.features.kinds.category import CategoryKind
from ctrkit.features.kinds.sample import MOSTLY, Sample
from ctrkit.features.lists import BRACKETED, MAX_LIST_ITEMS, as_lists
from ctrkit.features.rows import Key, Rows, Values, list_array, list_parts
from ctrkit.features.schema import Column
from ctrkit.features.tensors import CODES, Tensors, items_of
from ctrkit.features.values import alone
from ctrkit.features.vocabulary import MISSING_CODE
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.fields import OnnxEncoder
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe
    from ctrkit.inference.feeding import Reader

ITEM = Column("", CategoryKind.name, "")
_USUAL_HISTORY, _MOST_HISTORY = 50, 1024


class ItemList(Category):
    """The mean of the items' embeddings; nothing for an empty list."""

    TAG = "CategoryList"

    def entries(self, rows: Rows) -> int:
        return len(rows[self.key].flatten())

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, _ = self.find_rows(rows, out, training)
        out.weights[:] = np.repeat(1 / np.maximum(lengths, 1), lengths)

    def find_rows(self, rows: Rows, out: Out, training: Training) -> tuple[np.ndarray, np.ndarray]:
        """Fills all but the weights, and returns the lists' lengths and items."""
        lengths, items = list_parts(rows[self.key])
        out.offsets[0], out.offsets[1:] = out.first_entry, out.first_entry + np.cumsum(lengths)
        find_rows(items, self.row_of_code, self.counts, training, out)
        return lengths, items

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        graph = onnx.graph
        for place, field in fields.items():
            codes, present = onnx.codes.items(field.key)
            weights = graph.Div(graph.cast(present, np.float32), count_onnx(graph, present))
            onnx.entries.lists.append((onnx.rows(codes, [place]), weights, place))


@dataclass(frozen=True)
class History(Category):
    """A bag for each of a list's last items, the latest first. Together they weigh 1 at most."""

    TAG = "History"
    is_history = True
    length: int

    @property
    def bags(self) -> int:
        return self.length

    def entries(self, rows: Rows) -> int:
        return int(np.diff(rows[self.key].offsets.to_numpy()).clip(max=self.length).sum())

    def encode(self, rows: Rows, out: Out, training: Training) -> None:
        lengths, items = list_parts(rows[self.key])
        ages = np.arange(self.length, dtype=np.int32)[:, None]
        is_filled, offsets = ages < lengths, out.offsets.reshape(self.length, -1)
        offsets[:, 1:] = out.first_entry + is_filled.cumsum(dtype=np.int32).reshape(is_filled.shape)
        offsets[:, 0] = offsets[:, -1] - is_filled.sum(1) if len(rows) else out.first_entry
        codes = items[(lengths.cumsum() - 1 - ages)[is_filled]]
        find_rows(codes, self.row_of_code, self.counts, training, out)
        out.weights[:] = 1 / self.length

    @classmethod
    def encode_onnx(cls, onnx: OnnxEncoder, fields: dict[int, Self]) -> None:
        graph = onnx.graph
        for place, field in fields.items():
            (codes, present), length = onnx.codes.items(field.key), field.length
            ages = graph.CumSum(graph.cast(present, np.int64), 1, reverse=1)
            # Place 0 takes whatever is left out. Embedding 0 is real, so they count from 1 here.
            places = graph.Where(graph.And(present, graph.LessOrEqual(ages, length)), ages, 0)
            blank = graph.cast(graph.zeros(codes, [length + 1]), np.int32)
            rows = graph.Add(onnx.rows(codes, [place]), np.int32(1))
            rows = graph.ScatterElements(blank, places, rows, axis=1)
            rows = graph.take(rows, range(1, length + 1))
            weights = graph.Div(graph.cast(graph.Sign(rows), np.float32), float(length))
            bags = slice(*onnx.encoder.first_bags[place : place + 2])
            onnx.entries.histories.append((graph.Sub(rows, graph.Sign(rows)), weights, bags))

    def state(self) -> dict[str, Any]:
        return super().state() | {"length": self.length}

    @classmethod
    def from_state(cls, saved: dict[str, Any], loading: Loading, **rest: Any) -> Self:
        check_integer(saved["length"], loading.what, 1, _MOST_HISTORY)
        return super().from_state(saved, loading, length=saved["length"])


class ListKind(Kind):
    name = "list"
    has_vocabulary = is_list = may_be_history = True
    fields: ClassVar[tuple[type[Field], ...]] = (ItemList, History)
    json_types = ("array", "string")

    def recognise(self, sample: Sample) -> Column | None:
        if sample.holds_lists:
            return Column(sample.name, self.name, "holds lists")
        is_bracketed = sample.share(BRACKETED) >= MOSTLY
        return Column(sample.name, self.name, "items in brackets") if is_bracketed else None

    def recognise_separated(self, sample: Sample, separator: str) -> Column | None:
        items = pc.split_pattern(sample.values, separator).flatten()
        # Commas and spaces also occur in names and prose, so their items must recur more.
        if len(pc.unique(items)) * (1 if separator == "|" else 8) >= len(items):
            return None
        return Column(sample.name, self.name, f"items separated by {separator!r}", separator)

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return [*settings.lists, *(pair.split(":")[0].strip() for pair in settings.histories)]

    def declare(self, column: Column, sample: Sample) -> Column:
        return replace(column, separator=sample.separator())

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        lengths, items = as_lists(raw, column.separator)
        codes = encode(items)
        return present_items(lengths, codes != MISSING_CODE, {(column.name, ""): codes})

    def read_value(self, value: Any, column: Column) -> Any:
        if type(value) is str and "[" not in value and column.separator != " ":
            found = value.split(column.separator, MAX_LIST_ITEMS)
        else:
            found = [] if value is None else value
        is_list = type(found) is list and len(found) <= MAX_LIST_ITEMS
        if not (is_list and set(map(type, found)) <= {str, int}):
            found = as_lists(alone(value), column.separator)[1].to_pylist()
        return [canonical_text(item, ITEM) for item in found]

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> Value:
        mark = re.escape(columns[0].separator) if columns[0].separator != " " else r"\s"
        return graph.tokens(inputs[0], rf"[^{mark}\s]([^{mark}]*[^{mark}\s])?")

    def tensors(self, columns: list[Column]) -> Tensors:
        return {items_of(columns[0]): (np.int64, [None, None])}

    def feed(self, reader: Reader, columns: list[Column]) -> None:
        reader.add_lists(columns[0], reader.column(columns[0], self))

    def count_items(self, value: Any, column: Column) -> int:
        if type(value) is not str:
            return len(value) if isinstance(value, list | dict) else 1
        if "[" in value:
            return 1 + max(map(value.count, (column.separator, ",", " ")))
        return 1 + value.count(column.separator)

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        key, codes = (column.name, ""), len(data.coders[column.vocabulary])
        if not column.candidate:
            return [ItemList.fit(key, data.counts[key], codes, data.min_count)]
        length = recipe.history_length or min(max(data.profile.longest[key], 1), _USUAL_HISTORY)
        return [History.fit(key, data.counts[key], codes, data.min_count, length=length)]

    def items_onnx(self, graph: Graph, column: Column) -> tuple[Value, Value]:
        codes = graph.Gather(CODES, items_of(column))
        return codes, graph.Not(graph.Equal(codes, np.int32(MISSING_CODE)))

    def buckets_onnx(self, codes: Codes, parts: list[Part]) -> list[tuple[list[Part], Value]]:
        graph, (items, present) = codes.graph, codes.items(parts[0].key)
        product = graph.Mul(graph.cast(items, np.int64), MULTIPLIER)
        floored = graph.Sub(product, graph.Mod(product, 1 << LIST_SHIFT))
        mixed = graph.Mul(graph.Div(floored, 1 << LIST_SHIFT), MULTIPLIER)
        # A running sum wraps around, where ReduceSum would round.
        keys = graph.take(graph.CumSum(graph.Where(present, mixed, 0), 1), [-1])
        return [(parts, graph.for_each_row(keys, codes.layout.full_tensor, axes=2))]

    def check_rows(self, column: Column, saved: SavedRows, loading: Loading) -> list[np.ndarray]:
        key = column.name, ""
        return [saved_lists(saved.pop(key), loading.what, 0, loading.codes[key] - 1)]

    def example(self, column: Column) -> Any:
        return ["a", "b"]

    def timed_value(self, column: Column, items: int) -> Any:
        return ["a"] * items

    def accepts(self, column: Column, before: Column, kind: Kind) -> bool:
        return kind.is_categorical or super().accepts(column, before, kind)

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> str:
        return column.separator.join(some_items(column, known, rng))

    def compared(self, column: Column, rows: Rows) -> tuple[np.ndarray, float]:
        lengths, items = list_parts(rows[column.name, ""])
        return items, float((lengths == 0).mean())


def present_items(
    lengths: np.ndarray, is_present: np.ndarray, items: dict[Key, np.ndarray]
) -> dict[Key, Values]:
    """Returns each array of items as lists of these lengths, less the items that are missing."""
    if not is_present.all():
        rows = np.repeat(np.arange(len(lengths)), lengths)[is_present]
        lengths = np.bincount(rows, minlength=len(lengths))
        items = {key: values[is_present] for key, values in items.items()}
    return {key: list_array(lengths, values) for key, values in items.items()}


def count_onnx(graph: Graph, flags: Value) -> Value:
    """Returns the number of flags that are set in each row, or 1 if none is."""
    return graph.Max(graph.ReduceSum(graph.cast(flags, np.float32), [1]), 1.0)


def some_items(column: Column, known: list[str], rng: np.random.Generator) -> list[str]:
    """Draws a few values, of those that can be written in a list that is text."""
    drawn = (known[at] for at in rng.integers(len(known), size=rng.integers(1, 5)))
    return [item for item in drawn if column.separator not in item and "[" not in item]
