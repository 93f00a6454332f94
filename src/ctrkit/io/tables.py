"""Files that carry their types: Parquet and Arrow IPC."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa

from ctrkit._runtime.locations import BUFFER_BYTES, Location, Remote, input_file
from ctrkit.errors import DataError
from ctrkit.io.part import Part, block_rows, without_pandas_index
from ctrkit.io.structs import nested_in


class ParquetFile(Part):
    def __init__(self, path: Location, name: str) -> None:
        from pyarrow import parquet

        self.name, self._path = name, path
        with _reading(name), input_file(path) as file:
            schema = parquet.read_schema(file)
        self.columns, self.nested = without_pandas_index(schema.names), nested_in(schema)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        from pyarrow import parquet

        buffer = BUFFER_BYTES if isinstance(self._path, Remote) else 1 << 18
        with _reading(self.name), input_file(self._path) as source:
            file = parquet.ParquetFile(source, buffer_size=buffer, pre_buffer=False)
            groups = range(file.num_row_groups)[self._start : self._stop]
            for batch in file.iter_batches(block_rows(columns), groups, list(columns)):
                yield batch.select(columns)

    def cut_near(self, fraction: float) -> int | None:
        return round(fraction * len(self._group_sizes())) or None

    def place(self, row: int) -> str:
        return super().place(row + sum(self._group_sizes()[: self._start]))

    def _group_sizes(self) -> list[int]:
        from pyarrow import parquet

        with _reading(self.name), input_file(self._path) as file:
            metadata = parquet.read_metadata(file)
        return [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]


class ArrowFile(Part):
    """Arrow IPC: the file format, which is also Feather 2, or the stream format."""

    def __init__(self, path: Location, name: str, *, is_stream: bool) -> None:
        self.name, self._path = name, path
        self._open = pa.ipc.open_stream if is_stream else pa.ipc.open_file
        with _reading(name), input_file(path) as file:
            schema = self._open(file).schema
        self.columns, self.nested = without_pandas_index(schema.names), nested_in(schema)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        size = block_rows(columns)
        with _reading(self.name), input_file(self._path) as file:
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
    except (pa.ArrowException, OSError, UnicodeError, TypeError) as error:
        raise DataError(f"cannot read {name}: {error}") from None
