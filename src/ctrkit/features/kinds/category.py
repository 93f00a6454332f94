"""Categories and ids: a cell is one value, known by its `canonical` text."""

from __future__ import annotations

import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from ctrkit.features.canonical import LONGEST_MISSING, canonical_text
from ctrkit.features.fields.base import Field, Fitting
from ctrkit.features.fields.categories import Category
from ctrkit.features.kinds.base import Encode, Kind, category_text
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.names import is_numbered, is_version
from ctrkit.features.numbers import NUMBER
from ctrkit.features.profile import Profile
from ctrkit.features.rows import Key, Values
from ctrkit.features.schema import Column
from ctrkit.features.spellings import FLAGS
from ctrkit.features.tensors import CODES
from ctrkit.features.vocabulary import FIRST_CODE
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe
    from ctrkit.inference.feeding import Reader

_TENSOR = " categories"  # [rows, columns]: places among the cells


class CategoryKind(Kind):
    name = "category"
    has_vocabulary = is_categorical = may_identify = True
    fields = (Category,)
    tensor: ClassVar[str | None] = _TENSOR
    tensor_type = np.int64
    json_types = ("string", "integer", "boolean")

    def recognise(self, sample: Sample) -> Column | None:
        column = partial(Column, sample.name, self.name)
        if sample.is_text and not len(sample.values):
            return column("empty in the first rows")
        if _is_flag(sample) and sample.share(NUMBER) < 1:
            return column("true or false", ignore_case=True)
        if sample.is_numeric:
            if is_version(sample.name) and sample.share(r"^\d+\.[1-9]0$"):
                return column("versions, of which 3.1 is not 3.10")
            is_code = sample.share(r"^0\d|^\d+[eE]\d{3}")
            return column("digits that are codes, such as with leading zeros") if is_code else None
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return settings.categorical

    def flaw(self, column: Column, profile: Profile) -> str | None:
        distinct = np.count_nonzero(profile.counts[column.name, ""][FIRST_CODE:])
        if distinct == 1:
            return "constant"
        return "differs on every row" if distinct == profile.rows else None

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        return {(column.name, ""): encode(category_text(column, raw))}

    read_value = staticmethod(canonical_text)

    def read_values(self, values: list[Any], column: Column) -> list[str]:
        if column.ignore_case:
            return [canonical_text(value, column) for value in values]
        # A long word of letters and digits, which most ids are, needs no change.
        return [
            value
            if type(value) is str and LONGEST_MISSING < len(value) < 99 and value.isalnum()
            else canonical_text(value, column)
            for value in values
        ]

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> Value:
        def in_one_case(column: Column, text: Value) -> Value:
            for word in ("true", "false") if column.ignore_case else ():
                spellings = "|".join(re.escape(s) for s in FLAGS if FLAGS[s] == word)
                is_word = graph.matches(text, rf"(?i)\s*({spellings})\s*")
                text = graph.Where(is_word, graph.text(word), text)
            return text

        return graph.stack(list(map(in_one_case, columns, inputs)))

    def feed(self, reader: Reader, columns: list[Column]) -> None:
        start = len(reader.cells)
        if reader.count == 1:
            reader.cells += reader.row(columns, self)
            reader.cell_counts += [1] * len(columns)
            reader.fed[_TENSOR] = np.arange(start, len(reader.cells))[None]
            return
        for column in columns:
            reader.add_cells(reader.column(column, self))
        sizes = np.array(reader.cell_counts[-len(columns) :], np.int64)
        starts = start + sizes.cumsum() - sizes
        places = reader.fed[_TENSOR] = starts + np.arange(reader.count)[:, None] * (sizes > 1)
        for at, column in enumerate(columns) if reader.picks else ():
            if column.name in reader.picks:
                places[:, at] = starts[at] + reader.picks[column.name]

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        key, codes = (column.name, ""), len(data.coders[column.vocabulary])
        return [Category.fit(key, data.counts[key], codes, data.min_count)]

    def codes_onnx(self, codes: Codes, columns: list[Column]) -> list[tuple[list[Key], Value]]:
        return [([(column.name, "") for column in columns], codes.graph.Gather(CODES, _TENSOR))]

    def accepts(self, column: Column, before: Column, kind: Kind) -> bool:
        return kind.tensor is not None  # any single value has a text

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> str:
        return known[int(rng.integers(len(known)))]


class IdKind(CategoryKind):
    """Integers that name things. They are read and encoded as any category is."""

    name = "id"
    is_id = True

    def recognise(self, sample: Sample) -> Column | None:
        if not sample.is_integral:
            return None
        column = partial(Column, sample.name, self.name)
        if is_numbered(sample.name):
            return column("integers, named like an id")
        values, counts = sample.integers
        span, recur = values[-1] - values[0], counts.sum() >= 3 * len(values)
        if recur and values[0] >= 1000 and (span < 32 or span > 1000 * len(values)):
            return column("a few large integers that repeat")
        if _is_jagged(values, counts):
            return column("integers whose neighbours differ wildly in frequency")
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        return ()

    def example(self, column: Column) -> int:
        return 42


def _is_flag(sample: Sample) -> bool:
    """Single letters count only as a pair, since f and n could stand for anything."""
    if not 0 < len(sample.values) <= 2 * len(FLAGS):
        return False
    words = {value.lower() for value in sample.values.to_pylist()}
    letters = words & set("tfyn")
    return words <= FLAGS.keys() and letters in (set(), set("tf"), set("yn"), set("tfyn"))


def _is_jagged(values: np.ndarray, counts: np.ndarray) -> bool:
    """A quantity's histogram is smooth but for heaps at round values. An id's is all spikes."""
    here, beside = counts[1:-1], np.maximum(counts[:-2], counts[2:])
    spikes = (here > 2.5 * beside) & (here - beside > 3 * np.sqrt(here + beside))
    spikes &= values[1:-1] % 5 != 0
    return bool(spikes.sum() >= 3 and here[spikes].sum() > 0.08 * counts.sum())
