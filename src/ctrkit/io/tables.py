"""Inputs that carry their own types: Parquet files and tables in memory."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.io.part import block_rows


class ParquetFile:
    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self.name = str(path)
        try:
            self.columns = _without_pandas_index(parquet.read_schema(path).names)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read {path}: {error}") from None

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        try:
            with parquet.ParquetFile(self.name, buffer_size=1 << 18, pre_buffer=False) as file:
                for batch in file.iter_batches(block_rows(columns), columns=columns):
                    yield batch.select(columns)
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read {self.name}: {error}") from None

    def place(self, row: int) -> str:
        return f"{self.name}, row {row} (from 0)"


class Frame:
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
        self.columns = _without_pandas_index([str(name) for name, _ in pairs])
        self._values: Mapping[str, Any] = {str(name): values for name, values in pairs}

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        try:
            table = pa.table({name: _as_arrow(self._values[name]) for name in columns})
        except (pa.ArrowException, TypeError) as error:
            raise DataError(f"cannot read the table: {error}") from None
        size = block_rows(columns)
        for start in range(0, len(table), size):
            yield from table.slice(start, size).combine_chunks().to_batches()

    def place(self, row: int) -> str:
        return f"row {row} (from 0)"


def _without_pandas_index(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith("__index_level_")]


def _as_arrow(values: Any) -> pa.Array | pa.ChunkedArray:
    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, str):
        raise TypeError("a dict must hold whole columns; put a single row in a list")
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowException, OverflowError):  # mixed types, or integers past 64 bits
        return pa.array([_as_text(value) for value in values])


def _as_text(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_as_text(item) for item in value]
    return None if value is None else str(value)
