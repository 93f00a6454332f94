"""A Delta table, whose log says which of its Parquet files hold its present rows."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote

import pyarrow as pa

from ctrkit._runtime.locations import Location, Remote
from ctrkit.errors import CtrkitError, DataError, needing_extra
from ctrkit.io.part import Part, block_rows, without_pandas_index
from ctrkit.io.structs import nested_in


class DeltaTable(Part):
    """Its version is fixed when it is opened. It is cut between files."""

    def __init__(self, path: Location) -> None:
        with needing_extra("delta"):
            import deltalake

        self.name, self._path = str(path), path
        with self._reading():
            options = _storage_options(path) if isinstance(path, Remote) else None
            table = deltalake.DeltaTable(str(path.absolute()), storage_options=options)
            self._refuse_unreadable(table)
            dataset = table.to_pyarrow_dataset(filesystem=_files_under(path))
            added = pa.table(table.get_add_actions()).select(["path", "modification_time"])
        # The log lists the newest file first. Rows come by partition, and then as they were added.
        times = {unquote(file["path"]): file["modification_time"] for file in added.to_pylist()}
        self._files = sorted(
            dataset.get_fragments(),
            key=lambda file: (PurePosixPath(file.path).parent, times.get(file.path, 0), file.path),
        )
        self._schema, self.partitions = dataset.schema, table.metadata().partition_columns
        self.columns = without_pandas_index(self._schema.names)
        self.nested = nested_in(self._schema)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        with self._reading():
            for file in self._files[self._start : self._stop]:
                # Arrow reads ahead without a limit, so it is given a row group at a time.
                for group in file.split_by_row_group():
                    yield from group.to_batches(
                        self._schema, list(columns), batch_size=block_rows(columns)
                    )

    def cut_near(self, fraction: float) -> int | None:
        return round(fraction * len(self._files)) or None

    def place(self, row: int) -> str:
        return super().place(row + sum(file.count_rows() for file in self._files[: self._start]))

    def _refuse_unreadable(self, table: Any) -> None:
        """Some versions of deltalake would give deleted rows, or empty columns."""
        mapping = table.metadata().configuration.get("delta.columnMapping.mode", "none")
        has_vectors = "deletionVectors" in (table.protocol().reader_features or ())
        if has_vectors or mapping != "none":
            raise DataError(
                f"{self.name} uses {'deletion vectors' if has_vectors else 'column mapping'}, "
                "which deltalake cannot read as Arrow data; export the table to Parquet"
            )

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (CtrkitError, MemoryError):
            raise
        except Exception as error:  # deltalake raises bare exceptions too
            cause = " ".join(str(error).split())
            cause = self._path.redacted(cause) if isinstance(self._path, Remote) else cause
            raise DataError(f"cannot read the Delta table {self.name}: {cause}") from None


def _files_under(path: Location) -> Any:
    """deltalake's own file system calls into Python from Arrow's threads, and is slower."""
    from pyarrow import fs

    if isinstance(path, Path):
        return fs.SubTreeFileSystem(str(path.resolve()), fs.LocalFileSystem())
    with path.reaching("read") as store:
        return fs.SubTreeFileSystem(str(path.key), store)


def _storage_options(path: Remote) -> dict[str, str]:
    """deltalake reads the log with its own client, which needs what the address tells Arrow's."""
    given = path.options()
    if path.scheme != "s3":
        if "endpoint_override" in given:
            raise DataError(f"{path}: a Delta table on gs:// takes no endpoint_override")
        return {"google_skip_signature": "true"} if path.login == "anonymous" else {}
    with path.reaching("read") as store:
        options = {"aws_region": store.region}
    if endpoint := given.get("endpoint_override"):
        if "://" not in endpoint:
            endpoint = f"{given.get('scheme', 'https')}://{endpoint}"
        is_plain = endpoint.startswith("http://")
        options |= {"aws_endpoint_url": endpoint, "aws_allow_http": str(is_plain).lower()}
    if path.login:
        key, _, secret = map(unquote, path.login.partition(":"))
        options |= {"aws_access_key_id": key, "aws_secret_access_key": secret}
    return options
