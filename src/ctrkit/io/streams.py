"""Data that arrives in pieces: Arrow datasets and streams, and iterators of frames."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.errors import DataError
from ctrkit.io.frames import Frame
from ctrkit.io.part import Part, block_rows, without_pandas_index
from ctrkit.io.structs import nested_in


class ArrowDataset(Part):
    """A `pyarrow.dataset.Dataset`, which can be scanned again and so needs no copy."""

    def __init__(self, dataset: Any, name: str = "the dataset") -> None:
        self.name, self._dataset = name, dataset
        self.columns = without_pandas_index(dataset.schema.names)
        self.nested = nested_in(dataset.schema)
        partitioning = getattr(dataset, "partitioning", None)
        self.partitions = partitioning.schema.names if partitioning else ()

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        ahead = {"batch_readahead": 2, "fragment_readahead": 1}
        try:
            yield from self._dataset.to_batches(
                list(columns), batch_size=block_rows(columns), **ahead
            )
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"cannot read {self.name}: {error}") from None


class Spooled(Part):
    """Batches of one schema from a stream. Training reads them twice, so they wait on disk."""

    def __init__(
        self, batches: Iterable[pa.RecordBatch], schema: pa.Schema, name: str, first: int
    ) -> None:
        self.name, self.columns, self._first, self.rows = name, schema.names, first, 0
        self.nested = nested_in(schema)
        self._file = tempfile.NamedTemporaryFile(prefix="ctrkit-")  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        with pa.ipc.new_stream(self._file.name, schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
                self.rows += len(batch)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self._file.name) as file:
            yield from (batch.select(columns) for batch in pa.ipc.open_stream(file))

    def place(self, row: int) -> str:
        return super().place(self._first + row)


def parts_in_memory(data: Any) -> list[Part]:
    """Return the parts of any data but files."""
    if hasattr(data, "scanner") and hasattr(data, "to_batches"):
        return [ArrowDataset(data)]
    if hasattr(type(data), "to_reader") and not _is_table(data):  # a dataset's scanner
        data = data.to_reader()
    if isinstance(data, list | tuple):
        return spooled(data) if data and _is_table(data[0]) else [Frame(data)]
    if _is_table(data) or hasattr(data, "items"):
        return [Frame(data)]
    if hasattr(data, "__arrow_c_stream__"):
        return spooled(with_schema(pa.RecordBatchReader.from_stream(data)))
    return spooled(data) if isinstance(data, Iterator) else [Frame(data)]


def spooled(frames: Iterable[Any], name: str = "the stream") -> list[Part]:
    parts: list[Part] = []
    rows = 0
    try:
        for schema, batches in groupby(_batches(frames), lambda batch: batch.schema):
            parts.append(part := Spooled(batches, schema, name, rows))
            rows += part.rows
    except pa.ArrowException as error:
        raise DataError(f"cannot read {name}: {error}") from None
    if not parts:
        raise DataError(f"{name} is empty; an iterator can be read only once")
    return parts


def with_schema(reader: pa.RecordBatchReader) -> Iterator[Any]:
    """A stream without rows still names its columns."""
    yield reader.schema.empty_table()
    yield from reader


def _is_table(data: Any) -> bool:
    is_frame = hasattr(type(data), "collect_schema") or hasattr(type(data), "iloc")
    return is_frame or isinstance(data, pa.Table | pa.RecordBatch)


def _batches(frames: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    for frame in frames:
        if isinstance(frame, dict) and any(map(np.isscalar, frame.values())):
            raise TypeError("a stream yields tables or lists of rows; put single rows in a list")
        part, is_empty = Frame(frame), True
        for batch in part.batches(part.columns):
            is_empty = False
            yield batch
        if is_empty and isinstance(frame, pa.Table):
            yield pa.record_batch([pa.nulls(0, f.type) for f in frame.schema], schema=frame.schema)
