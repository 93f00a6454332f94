"""Tables in memory."""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.io.part import Part, block_rows, without_pandas_index
from ctrkit.io.structs import MOST_FIELDS, is_missing, is_weight, nested_in
from ctrkit.io.types import binary_text

_ARRAYS = (pa.Array, pa.ChunkedArray)


class Frame(Part):
    """A pandas, Polars or Arrow table, a list of dicts, or a dict of columns."""

    name = "the table"

    def __init__(self, data: Any) -> None:
        if isinstance(data, list | tuple):
            names = dict.fromkeys(name for row in data for name in row)
            data = {name: [row.get(name) for row in data] for name in names}
        elif hasattr(data, "collect_schema"):  # Polars, eager or lazy
            data = data.lazy().collect().to_dict()
        if hasattr(data, "items"):
            pairs = list(data.items())
        elif hasattr(data, "__arrow_c_stream__"):
            table = pa.table(data)
            pairs = list(zip(table.column_names, table.columns, strict=True))
        else:
            raise DataError(
                f"cannot read a {type(data).__name__}; pass a path, "
                "a pandas, Polars or Arrow table, or a list of dicts"
            )
        self.columns = without_pandas_index([str(name) for name, _ in pairs])
        self.values: dict[str, Any] = {str(name): values for name, values in pairs}
        for name in self.columns:
            with suppress(DataError):  # it may never be read
                if not isinstance(values := self.values[name], _ARRAYS) and _may_nest(values):
                    self.values[name] = self._column(name)
        converted = (pair for pair in self.values.items() if isinstance(pair[1], _ARRAYS))
        self.nested = nested_in(pa.field(name, values.type) for name, values in converted)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        try:
            table = pa.table([self._column(name) for name in columns], list(columns))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise DataError(f"cannot read the table: {error}") from None
        size = block_rows(columns)
        for start in range(0, len(table), size):
            yield from table.slice(start, size).combine_chunks().to_batches()

    def place(self, row: int) -> str:
        return f"row {row} (from 0)"

    def _column(self, name: str) -> pa.Array | pa.ChunkedArray:
        try:
            return as_arrow(self.values[name])
        except (pa.ArrowException, TypeError, ValueError, RecursionError) as error:
            raise DataError(f"cannot read the table's column {name!r}: {error}") from None


def as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, _ARRAYS):
        return values
    if isinstance(values, str):
        raise TypeError("a dict must hold whole columns; put a single row in a list")
    if hasattr(values, "to_arrow"):  # Polars, two of whose types Arrow lacks
        if "Int128" not in str(values.dtype) and "Object" not in str(values.dtype):
            return values.to_arrow()
        values = values.to_list()
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(as_arrow(values.ravel()), values.shape[1])
    if hasattr(values, "sparse"):  # pandas
        values = values.sparse.to_dense()
    try:
        if _holds_objects(values) and isinstance(_first(values), Mapping):
            return _from_dicts([None if is_missing(value) else value for value in values])
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):  # mixed types, or integers past 64 bits
        texts = [_as_text(value) for value in values]
    if any(isinstance(text, str) for text in texts):  # lists among them become text too
        texts = [json.dumps(t, ensure_ascii=False) if isinstance(t, list) else t for t in texts]
    return pa.array(texts)


def _holds_objects(values: Any) -> bool:
    return str(getattr(values, "dtype", "object")) == "object"


def _may_nest(values: Any) -> bool:
    if _holds_objects(values):
        return isinstance(values, Collection) and isinstance(_first(values), Mapping | None)
    return str(values.dtype).lower().startswith(("struct", "map", "null"))


def _first(values: Any) -> Any:
    return next((value for value in values if not is_missing(value)), None)


def _from_dicts(dicts: list[Any]) -> pa.Array:
    """Objects of numbers become maps, where Arrow would make a struct field of every key."""
    if not all(isinstance(cell, Mapping | None) for cell in dicts):
        raise ValueError("it holds both dicts and other values")
    filled = list(filter(None, dicts))
    if not all(is_weight(value) for cell in filled for value in cell.values()):
        keys = dict.fromkeys(key for cell in filled for key in cell)
        if len(keys) <= MOST_FIELDS:
            fields = [as_arrow([cell.get(key) if cell else None for cell in dicts]) for key in keys]
            is_null = pa.array([cell is None for cell in dicts])
            return pa.StructArray.from_arrays(fields, list(map(str, keys)), mask=is_null)
    pairs = (
        cell and [(str(key), None if item is None else str(item)) for key, item in cell.items()]
        for cell in dicts
    )
    return pa.array(pairs, pa.map_(pa.string(), pa.string()))


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray) or hasattr(value, "to_list"):
        return [_as_text(item) for item in value]
    if isinstance(value, Enum):
        return _as_text(value.value)
    if isinstance(value, bytes):
        return binary_text(value)
    if isinstance(value, np.timedelta64) and not np.isnat(value):
        return f"PT{value / np.timedelta64(1, 's'):f}S"
    if hasattr(value, "to_timestamp"):  # a pandas period
        value = value.to_timestamp()
    return None if is_missing(value) else str(value).lower() if type(value) is bool else str(value)
