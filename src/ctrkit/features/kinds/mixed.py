"""Columns that are read twice: as a category, and as a number, which for a word is missing."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import listing
from ctrkit.features.canonical import canonical_text, trimmed_onnx
from ctrkit.features.cells import as_text
from ctrkit.features.crosses import FeatureCross, Part
from ctrkit.features.fields.base import Field, Fitting, Loading
from ctrkit.features.kinds.base import Encode, Kind, SavedRows
from ctrkit.features.kinds.category import CategoryKind, IdKind
from ctrkit.features.kinds.number import NumberKind
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.names import is_group, is_numbered
from ctrkit.features.numbers import LARGEST, NUMBER, as_float32, numbers_and_words, respelled_onnx
from ctrkit.features.profile import Profile
from ctrkit.features.rows import QUANTITY, Key, Rows, Values
from ctrkit.features.schema import Column
from ctrkit.features.tensors import CODES, Tensors
from ctrkit.features.values import DECIMAL, alone, as_strings
from ctrkit.features.vocabulary import Coder

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe
    from ctrkit.inference.feeding import Reader

_CATEGORY, _NUMBER = CategoryKind(), NumberKind()
_ANY_NUMBER = "0"  # in a vocabulary of words, it stands for all the numbers
_CODE = r"^[0-9a-fA-F]{6,}$|^\d+(\.\d+){2,}$"  # a hash or a version, some of which are all digits
_AMBIGUOUS = r"^[+-]?\d{1,3},\d{3}$"  # a thousand or a fraction, but no word
_MANY_VALUES, _RECURRING = 10, 10
_LEAST_SHARE = 0.02
_PROBED = 300
_LARGEST_QUANTITY = 100_000  # integers that look like ids, and are larger, are ids


class _Quantity(NumberKind):
    """The numeric reading."""

    def keys(self, column: Column) -> list[Key]:
        return [(column.name, QUANTITY)]


_QUANTITY = _Quantity()


class MixedKind(Kind):
    """Numbers among words. The vocabulary holds the words."""

    name = "mixed"
    has_vocabulary = True
    fields = (*CategoryKind.fields, *NumberKind.fields)
    tensor: ClassVar[str | None] = " mixed"
    json_types = ("number", "string")

    def shared(self, column: Column) -> Column | None:
        return _NUMBER.shared(column)

    def keys(self, column: Column) -> list[Key]:
        return [(column.name, ""), *_QUANTITY.keys(column)]

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        numbers, is_word = numbers_and_words(raw, column.decimal_comma)
        if self.is_categorical:
            codes = encode(as_text(raw))
        else:
            words = as_text(raw) if is_word.any() else pa.scalar("")
            codes = encode(
                pc.if_else(is_word, words, pc.if_else(np.isnan(numbers), "", _ANY_NUMBER))
            )
        return dict(zip(self.keys(column), (codes, as_float32(numbers)), strict=True))

    def read_value(self, value: Any, column: Column) -> tuple[str, float]:
        text = canonical_text(value, column)
        if DECIMAL.fullmatch(text) and abs(number := float(text)) <= LARGEST:
            return self._pair(text, number, False)
        if type(value) is float and abs(value) <= LARGEST:
            return self._pair(text, value, False)
        if not text or (type(value) is str and text.isalpha() and text[0] not in "iI"):  # not inf
            return text, math.nan
        return self._pairs([text], alone(value), column)[0]

    def read_values(self, values: list[Any], column: Column) -> Any:
        if (together := as_strings(values)) is None:
            return super().read_values(values, column)
        return self._pairs([canonical_text(value, column) for value in values], together, column)

    def _pairs(self, texts: list[str], raw: pa.Array, column: Column) -> list[tuple[str, float]]:
        numbers, is_word = numbers_and_words(raw, column.decimal_comma)
        return list(map(self._pair, texts, as_float32(numbers).tolist(), is_word))

    def _pair(self, text: str, number: float, is_word: bool) -> tuple[str, float]:
        if is_word or self.is_categorical:
            return text, number
        return "" if math.isnan(number) else _ANY_NUMBER, number

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> Value:
        text = trimmed_onnx(graph, graph.stack(inputs))
        plain = respelled_onnx(graph, text, np.array([c.decimal_comma for c in columns]))
        is_number = graph.matches(plain, NUMBER)
        numbers = graph.numbers(plain)
        bounded = graph.Clip(numbers, np.float64(-LARGEST), np.float64(LARGEST))
        is_finite = graph.Less(graph.Abs(numbers), np.float64("inf"))
        numbers = graph.Where(is_finite, graph.cast(bounded, np.float32), np.float32("nan"))
        graph.named(str(self.tensor), numbers)
        if self.is_categorical:
            return text
        token = graph.Where(graph.IsNaN(numbers), graph.text(""), graph.text(_ANY_NUMBER))
        return graph.Where(is_number, token, text)

    @property
    def _places(self) -> str:
        """Names the tensor of each value's place among the cells."""
        return f"{self.tensor} places"

    def tensors(self, columns: list[Column]) -> Tensors:
        return {self._places: (np.int64, [None, len(columns)]), **super().tensors(columns)}

    def feed(self, reader: Reader, columns: list[Column]) -> None:
        places, numbers = [], []
        for column in columns:
            texts, found = zip(*reader.column(column, self), strict=True)
            places.append(reader.spread(column, len(reader.cells) + np.arange(len(texts))))
            numbers.append(reader.spread(column, np.array(found, np.float32)))
            reader.add_cells(list(texts))
        reader.fed[self._places] = np.stack(places, 1)
        reader.fed[str(self.tensor)] = np.stack(numbers, 1)

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        return [*_CATEGORY.fit(column, data, recipe), *_QUANTITY.fit(column, data, recipe)]

    def count_codes(self, column: Column, key: Key, coders: Mapping[str, Coder]) -> int:
        return _reading(key).count_codes(column, key, coders)

    def codes_onnx(self, codes: Codes, columns: list[Column]) -> list[tuple[list[Key], Value]]:
        return [([(c.name, "") for c in columns], codes.graph.Gather(CODES, self._places))]

    def part(self, key: Key, profile: Profile) -> Part:
        return _reading(key).part(key, profile)

    def buckets_onnx(self, codes: Codes, parts: list[Part]) -> list[tuple[list[Part], Value]]:
        return _QUANTITY.buckets_onnx(codes, parts)

    def exported_keys(self, graph: Graph, cross: FeatureCross) -> np.ndarray:
        return _reading(cross.parts[0].key).exported_keys(graph, cross)

    def check_rows(self, column: Column, saved: SavedRows, loading: Loading) -> list[np.ndarray]:
        kinds = _CATEGORY, _QUANTITY
        return [array for kind in kinds for array in kind.check_rows(column, saved, loading)]

    def example(self, column: Column) -> Any:
        return 1.0

    def accepts(self, column: Column, before: Column, kind: Kind) -> bool:
        return _CATEGORY.accepts(column, before, kind)

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> str:
        if rng.random() < 0.5:
            return f"{rng.lognormal(2, 3):.{rng.integers(3)}f}"
        return _CATEGORY.made_up(column, field, known, rng)

    def compared(self, column: Column, rows: Rows) -> tuple[np.ndarray, float]:
        codes, missing = super().compared(column, rows)
        return codes if self.is_categorical else rows[column.name, QUANTITY], missing


class IdAndNumberKind(MixedKind):
    """Values that may be a quantity or a name. The vocabulary holds numbers and words alike."""

    name = "id and number"
    is_categorical = is_id = may_identify = True
    tensor = " ids and numbers"

    def flaw(self, column: Column, profile: Profile) -> str | None:
        return _CATEGORY.flaw(column, profile)


def read_twice(column: Column, sample: Sample) -> Column:
    """Returns a column of numbers, ids or text, with both readings if it needs them."""
    if column.is_duration:
        return column
    if is_numbered(sample.name) and (column.kind != NumberKind.name or sample.is_integral):
        return column
    if column.kind == IdKind.name:
        may_count = np.abs(sample.integers[0]).max() < _LARGEST_QUANTITY
        return replace(column, kind=IdAndNumberKind.name) if may_count else column
    as_category = Column(sample.name, CategoryKind.name, "text")
    if sample.is_numeric and sample.share(NUMBER) == 1:
        return column
    # Hashes are common, and a few of them show what they are.
    codes = Sample(sample.name, sample.values[:_PROBED]).split()[1]
    if codes.share(_CODE) > 0.5 and not sample.is_numeric:
        return as_category
    numbers, words = sample.split()
    if (
        not words.count
        or words.share(_AMBIGUOUS) == 1
        or not (number := _NUMBER.recognise(numbers))
    ):
        return column
    is_minor = numbers.count < words.count and len(numbers.values) < len(words.values)
    is_stray = len(numbers.values) < _MANY_VALUES or numbers.count < _LEAST_SHARE * sample.count
    are_codes = _CATEGORY.recognise(numbers) or is_group(sample.name)
    if len(numbers.values) < 2 or (is_minor and is_stray) or are_codes:
        return as_category
    recur = numbers.count >= _RECURRING * len(numbers.values)
    if numbers.is_integral:
        may_name = recur or is_minor or bool(IdKind().recognise(numbers))
    else:
        may_name = recur and numbers.is_numeric and len(words.values) >= _MANY_VALUES
    # A model file holds the reason, and it never holds the text of a rare value.
    common = words.commonest(_RECURRING)
    reason = "numbers and words" + f", such as {listing(common[:3])}" * bool(common)
    kind = IdAndNumberKind if may_name else MixedKind
    return replace(number, kind=kind.name, reason=reason, ignore_case=False)


def _reading(key: Key) -> Kind:
    return _QUANTITY if key[1] else _CATEGORY
