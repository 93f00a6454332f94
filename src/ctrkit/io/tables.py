"""Inputs that carry their own types: Parquet and Arrow files, and tables in memory."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.io.part import Part, block_rows

_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class ParquetFile(Part):
    """Each folder above it that is named `key=value` adds a column, as in Hive."""

    def __init__(self, path: Path, name: str) -> None:
        from pyarrow import parquet

        self.name, self._path = name, path
        with _reading(name):
            stored = _without_pandas_index(parquet.read_schema(path).names)
        folders = (folder.partition("=") for folder in path.absolute().parent.parts)
        self._keys = {
            unquote(key): pa.scalar(None if value == _HIVE_NULL else unquote(value), pa.string())
            for key, equals, value in folders
            if key and equals and unquote(key) not in stored
        }
        self.columns, self.partitions = [*stored, *self._keys], list(self._keys)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        stored = [name for name in columns if name not in self._keys] or self.columns[:1]
        options = {"buffer_size": 1 << 18, "pre_buffer": False}
        with _reading(self.name), parquet.ParquetFile(self._path, **options) as file:
            groups = range(file.num_row_groups)[self._start : self._stop]
            for batch in file.iter_batches(block_rows(columns), groups, stored):
                for key in self._keys.keys() & set(columns):
                    batch = batch.append_column(key, pa.repeat(self._keys[key], len(batch)))
                yield batch.select(columns)

    def cut_near(self, fraction: float) -> int | None:
        return round(fraction * len(self._group_sizes())) or None

    def place(self, row: int) -> str:
        return super().place(row + sum(self._group_sizes()[: self._start]))

    def _group_sizes(self) -> list[int]:
        from pyarrow import parquet

        metadata = parquet.read_metadata(self._path)
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


class ArrowFile(Part):
    """Arrow IPC: the file format, which is also Feather 2, or the stream format."""

    def __init__(self, path: Path, name: str, *, is_stream: bool) -> None:
        self.name, self._path = name, path
        self._open = pa.ipc.open_stream if is_stream else pa.ipc.open_file
        with _reading(name), pa.OSFile(str(path)) as file:
            self.columns = _without_pandas_index(self._open(file).schema.names)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        size = block_rows(columns)
        with _reading(self.name), pa.OSFile(str(self._path)) as file:
            stored = reader = self._open(file)
            if isinstance(reader, pa.ipc.RecordBatchFileReader):
                stored = map(reader.get_batch, range(reader.num_record_batches))
            for batch in stored:
                batch = batch.select(columns)
                batch.validate(full=True)  # kernels trust its offsets
                yield from (batch.slice(start, size) for start in range(0, len(batch), size))


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        raise DataError(f"cannot read {name}: {error}") from None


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
        self.columns = _without_pandas_index([str(name) for name, _ in pairs])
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


def _without_pandas_index(names: list[str]) -> list[str]:
    return [name for name in names if not name.startswith("__index_level_")]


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
