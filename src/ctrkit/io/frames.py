"""Tables in memory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.io.part import Part, block_rows, without_pandas_index


class Frame(Part):
    """A pandas, Polars or Arrow table, a list of dicts, or a dict of columns."""

    name = "the table"

    def __init__(self, data: Any) -> None:
        if isinstance(data, list | tuple):
            names = dict.fromkeys(name for row in data for name in row)
            data = {name: [row.get(name) for row in data] for name in names}
        elif hasattr(data, "collect_schema"):  # Polars, eager or lazy
            data = data.lazy().collect().to_arrow()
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
        self.values: Mapping[str, Any] = {str(name): values for name, values in pairs}

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        try:
            table = pa.table([as_arrow(self.values[name]) for name in columns], list(columns))
        except (pa.ArrowException, TypeError, ValueError) as error:
            raise DataError(f"cannot read the table: {error}") from None
        size = block_rows(columns)
        for start in range(0, len(table), size):
            yield from table.slice(start, size).combine_chunks().to_batches()

    def place(self, row: int) -> str:
        return f"row {row} (from 0)"


def as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str):
        raise TypeError("a dict must hold whole columns; put a single row in a list")
    if isinstance(values, np.ndarray) and values.ndim == 2:
        return pa.FixedSizeListArray.from_arrays(as_arrow(values.ravel()), values.shape[1])
    try:
        holds_objects = str(getattr(values, "dtype", "object")) == "object"
        if holds_objects and any(isinstance(value, dict) for value in islice(values, 1000)):
            return pa.array(map(_as_pairs, values), pa.map_(pa.string(), pa.string()))
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        texts = [_as_text(value) for value in values]
    if any(isinstance(text, str) for text in texts):  # lists among them become text too
        texts = [json.dumps(t, ensure_ascii=False) if isinstance(t, list) else t for t in texts]
    return pa.array(texts)


def _as_pairs(value: Any) -> Any:
    """Return a dict as key-value pairs, or Arrow would make a struct field of every key."""
    if value is None or isinstance(value, float):
        return None
    return [(str(key), None if item is None else str(item)) for key, item in dict(value).items()]


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple | np.ndarray):
        return [_as_text(item) for item in value]
    return None if value is None or (isinstance(value, float) and np.isnan(value)) else str(value)
