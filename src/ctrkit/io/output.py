"""Writing a stream of batches as Parquet or delimited text, chosen by the file's name."""

import json
from collections.abc import Iterator
from contextlib import ExitStack

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from ctrkit._runtime.files import replacing
from ctrkit._runtime.locations import Location
from ctrkit.errors import DataError
from ctrkit.io.types import binary_text, by_value, is_binary

PARQUET_SUFFIXES = (".parquet", ".pq")


def write_batches(batches: Iterator[pa.RecordBatch], path: Location) -> int:
    """Write at least one batch, all or nothing, and return the number of rows."""
    as_parquet = path.suffix in PARQUET_SUFFIXES
    if not as_parquet:
        batches = map(_for_text, batches)
    first = next(batches)
    with replacing(path) as scratch, ExitStack() as stack:
        if as_parquet:
            _check_storable(first)
            writer = stack.enter_context(parquet.ParquetWriter(scratch, first.schema))
        else:
            stream = stack.enter_context(pa.output_stream(scratch))
            delimiter = "\t" if ".tsv" in path.suffixes else ","
            options = csv.WriteOptions(delimiter=delimiter)
            writer = stack.enter_context(csv.CSVWriter(stream, first.schema, write_options=options))
        writer.write_batch(first)
        rows = len(first)
        for batch in batches:
            try:
                writer.write_batch(batch.cast(first.schema))
            except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                raise DataError(f"a kept column changes its type between files: {error}") from None
            rows += len(batch)
    return rows


def _check_storable(batch: pa.RecordBatch) -> None:
    for field in batch.schema:
        try:
            parquet.ParquetWriter(pa.BufferOutputStream(), pa.schema([field])).close()
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"Parquet cannot hold the column {field.name!r}: {error}") from None


def _for_text(batch: pa.RecordBatch) -> pa.RecordBatch:
    return pa.record_batch([_cells(column) for column in batch.columns], batch.schema.names)


def _cells(column: pa.Array) -> pa.Array:
    if pa.types.is_nested(column.type):
        try:
            column = pc.binary_join(column.cast(pa.list_(pa.string())), "|")
        except (pa.ArrowNotImplementedError, pa.ArrowTypeError, pa.ArrowInvalid):
            column = pa.array(json.dumps(cell, default=str) for cell in column.to_pylist())
    if pa.types.is_primitive(column.type):
        return column
    column = by_value(column, binary_text) if is_binary(column.type) else column.cast(pa.string())
    # A spreadsheet would run such a cell as a formula; the apostrophe keeps it text.
    formula = pc.and_not(
        pc.match_substring_regex(column, r"^[=+\-@\t\r]"),
        pc.match_substring_regex(column, r"^[+-][\d.,]*([eE][+-]?\d+)?$"),
    )
    return pc.if_else(formula, pc.binary_join_element_wise("'", column, ""), column)
