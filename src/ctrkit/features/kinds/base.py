"""The interface of a kind of column, in the order of a value's path.

A value is read on three paths: `read` from Arrow for training and files, `read_value` from Python
for a `Scorer`, and `read_onnx` from an export's input. `read` defines the rule for all three.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import repeat
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.checks import check_array
from ctrkit.features.cells import as_released, as_text
from ctrkit.features.crosses import FeatureCross, Part
from ctrkit.features.fields.base import Field, Fitting, Loading
from ctrkit.features.kinds.sample import Sample
from ctrkit.features.lists import as_lists, is_list
from ctrkit.features.profile import Profile
from ctrkit.features.rows import Key, Rows, Values, list_array
from ctrkit.features.schema import Column
from ctrkit.features.spellings import respelled_flags
from ctrkit.features.tensors import Tensors
from ctrkit.features.vocabulary import MISSING_CODE, Coder
from ctrkit.settings import Settings

if TYPE_CHECKING:
    from ctrkit.export.coding import Codes
    from ctrkit.export.graph import Graph, Value
    from ctrkit.features.fitting import Recipe
    from ctrkit.inference.feeding import Reader

Encode = Callable[[pa.Array], np.ndarray]  # text to its codes in the column's vocabulary
SavedRows = dict[Key, Any]
Slices = tuple[np.ndarray, list[str]]  # each row's slice, and the slices' names
MISSING_SLICE = "(missing)"


class Kind:
    """A kind holds no state. This base class also serves the roles that are not features."""

    name: ClassVar[str] = ""  # `Column.kind`, which model files hold, so it never changes
    has_vocabulary: ClassVar[bool] = False
    is_categorical: ClassVar[bool] = False  # a cell is one value of the vocabulary
    is_id: ClassVar[bool] = False  # and its values name things, so they are never a date
    is_number: ClassVar[bool] = False  # a cell is one quantity
    is_time: ClassVar[bool] = False  # a cell is a time, so it may be the event time
    is_list: ClassVar[bool] = False  # a cell is any number of items
    has_length: ClassVar[bool] = False  # a cell is `Column.length` numbers
    may_identify: ClassVar[bool] = False  # a cell may be the id of a user or a request
    may_be_history: ClassVar[bool] = False
    may_be_crossed: ClassVar[bool] = True  # and target-encoded
    fields: ClassVar[tuple[type[Field], ...]] = ()  # the classes that `fit` may return
    # Names the [rows, columns] tensor that batches all such columns; None if each has its own.
    # Kinds that name the same one must read their values alike.
    tensor: ClassVar[str | None] = None
    tensor_type: ClassVar[type] = np.float32
    input_type: ClassVar[type] = object  # of the export's input: text or np.float32
    json_types: ClassVar[tuple[str, ...]] = ("string",)

    # Recognising and declaring

    def recognise(self, sample: Sample) -> Column | None:
        """Returns the column if it is of this kind. Kinds are asked in the registry's order."""
        return None

    def recognise_separated(self, sample: Sample, separator: str) -> Column | None:
        """Does the same for text that no kind recognised, and that holds this separator."""
        return None

    def declared_in(self, settings: Settings) -> Sequence[str]:
        """Returns the columns that the user declared to be of this kind."""
        return ()

    def declare(self, column: Column, sample: Sample) -> Column:
        """Completes a column that was declared to be of this kind."""
        return column

    def shared(self, column: Column) -> Column | None:
        """Returns the column as it would share a vocabulary, or None if it cannot."""
        return column if self.has_vocabulary and column.is_feature else None

    def flaw(self, column: Column, profile: Profile) -> str | None:
        """Says why a column that has no missing value is of no use, if it is not."""
        return None

    # Reading

    def keys(self, column: Column) -> list[Key]:
        """Returns the key of each of its fields. The first stands for the column in checks."""
        return [(column.name, "")]

    def read(self, column: Column, raw: pa.Array, encode: Encode) -> dict[Key, Values]:
        """Returns its share of `Rows`, or raises a `CellError`."""
        raise NotImplementedError

    def read_value(self, value: Any, column: Column) -> Any:
        """Returns what `feed` needs of one Python value, or raises a `CellError`."""
        raise NotImplementedError

    def read_values(self, values: list[Any], column: Column) -> Any:
        """Does the same for many, where that can be quicker."""
        return list(map(self.read_value, values, repeat(column)))

    def read_onnx(self, graph: Graph, columns: list[Column], inputs: list[Value]) -> Value | None:
        """Computes its `tensors` from the export's inputs.

        A kind with a vocabulary returns its text instead, as [rows, cells], to be looked up.
        """
        raise NotImplementedError

    def tensors(self, columns: list[Column]) -> Tensors:
        """Returns the tensors at which a `Scorer` enters the graph, with the one of text first."""
        return {str(self.tensor): (self.tensor_type, [None, len(columns)])}

    def feed(self, reader: Reader, columns: list[Column]) -> None:
        """Fills those tensors from Python rows."""
        reader.fed[str(self.tensor)] = reader.matrix(columns, self)

    def count_items(self, value: Any, column: Column) -> int:
        """Returns about how many items a Python value has, at little cost."""
        return 1

    # Encoding

    def fit(self, column: Column, data: Fitting, recipe: Recipe) -> list[Field]:
        raise NotImplementedError

    def count_codes(self, column: Column, key: Key, coders: Mapping[str, Coder]) -> int:
        return len(coders[column.vocabulary]) if self.has_vocabulary else 0

    def codes_onnx(self, codes: Codes, columns: list[Column]) -> list[tuple[list[Key], Value]]:
        """Returns the keys that have one code for each row, with their codes as [rows, keys]."""
        return []

    def items_onnx(self, graph: Graph, column: Column) -> tuple[Value, Value]:
        """Returns a list's codes, and which of them count: both [rows, longest]."""
        raise NotImplementedError

    def part(self, key: Key, profile: Profile) -> Part:
        """Returns the key as a part of a feature cross."""
        return Part(key, None)

    def buckets_onnx(self, codes: Codes, parts: list[Part]) -> list[tuple[list[Part], Value]]:
        """Returns `Part.buckets` as [rows, parts], for keys that `codes_onnx` does not give."""
        raise NotImplementedError

    def exported_keys(self, graph: Graph, cross: FeatureCross) -> np.ndarray:
        """Returns the keys of a cross that starts with this kind, as the graph has them."""
        return cross.index.keys

    def check_rows(self, column: Column, saved: SavedRows, loading: Loading) -> list[np.ndarray]:
        """Pops and checks its share of the saved sample. Returns arrays as long as the sample."""
        return [
            check_array(saved.pop(key), loading.what, np.int32, low=0, high=loading.codes[key] - 1)
            for key in self.keys(column)
        ]

    # Serving and the export's check

    def example(self, column: Column) -> Any:
        """Returns a JSON value for the OpenAPI document."""
        return "a"

    def timed_value(self, column: Column, items: int) -> Any:
        """Returns a JSON value with which the server measures the cost of scoring."""
        return self.example(column)

    def accepts(self, column: Column, before: Column, kind: Kind) -> bool:
        """Whether it takes every value that was right for an earlier model's column of `kind`."""
        is_alike = column.length == before.length and column.time_format == before.time_format
        return kind is self and is_alike and column.is_duration >= before.is_duration

    def made_up(self, column: Column, field: Any, known: list[str], rng: Any) -> Any:
        """Returns a likely cell. `field` is the column's first, and `known` are some values."""
        raise NotImplementedError

    def as_input(self, column: Column, cell: Any) -> Any:
        """Returns a made-up cell, or None, as the export's input takes it."""
        return cell or ""

    # Evaluation

    def compared(self, column: Column, rows: Rows) -> tuple[np.ndarray, float]:
        """Returns the codes or numbers to compare for drift, and the share of rows with none."""
        codes = rows[self.keys(column)[0]]
        return codes, float((codes == MISSING_CODE).mean())

    def read_for_slices(self, column: Column, raw: pa.Array, encode: Encode) -> np.ndarray:
        """Returns codes, for a slice of each common value, or numbers for `slices` to divide."""
        if is_list(raw.type):
            raw = pc.binary_join(list_array(*as_lists(raw, "")), "|")
        return encode(category_text(column, raw))

    def slices(self, numbers: np.ndarray) -> Slices:
        raise NotImplementedError


def category_text(column: Column, raw: pa.Array) -> pa.Array:
    text = as_text(as_released(raw) if column.keeps_units else raw)
    return respelled_flags(pc.ascii_lower(text)) if column.ignore_case else text


def slices_from(starts: np.ndarray, values: np.ndarray, names: Sequence[str]) -> Slices:
    """Divides the values into ranges with these starts, and a last slice for the missing ones."""
    places = starts.searchsorted(values, side="right") - 1
    return np.where(np.isnan(values), len(starts), places), [*names, MISSING_SLICE]


def saved_lists(saved: Any, what: str, low: int = -(2**31), high: int = 2**31) -> np.ndarray:
    """Checks a saved column of lists, and returns their lengths."""
    lengths, items = saved
    lengths = check_array(lengths, what, np.int32, low=0)
    check_array(items, what, np.int32, (int(lengths.sum(dtype=np.int64)),), low, high)
    return lengths
