"""Whatever the user passed as data, as one stream of blocks."""

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.locations import Location
from ctrkit._runtime.threads import read_ahead
from ctrkit.errors import DataError, listing
from ctrkit.io.formats import open_part
from ctrkit.io.part import EmptyFileError, Expected, Part, limit_columns
from ctrkit.io.partitions import partition_values
from ctrkit.io.paths import data_paths, is_stream
from ctrkit.io.query import Query, is_query_file
from ctrkit.io.shares import share_of
from ctrkit.io.sparse import SparseFile
from ctrkit.io.streams import parts_in_memory
from ctrkit.io.structs import Nested, holder_of
from ctrkit.io.text import TextFile
from ctrkit.io.types import plain

_SMALL_BYTES = 1 << 20


@dataclass(frozen=True)
class Block:
    """Rows under the names that the caller asked for. Small parts share a block."""

    batch: pa.RecordBatch
    parts: Sequence[Part]
    part_indices: np.ndarray  # each row's index in `parts`, in ascending order
    positions: np.ndarray  # each row's index within its part

    def place(self, row: int) -> str:
        return self.parts[self.part_indices[row]].place(int(self.positions[row]))

    def total_by_part(self, amounts: np.ndarray) -> dict[str, int]:
        """Sum `amounts`, which has an integer for each row, by the name of the row's part."""
        starts = np.flatnonzero(np.diff(self.part_indices, prepend=-1))
        names = (self.parts[index].name for index in self.part_indices[starts])
        totals = Counter[str]()
        for name, total in zip(names, np.add.reduceat(amounts, starts).tolist(), strict=True):
            totals[name] += total
        return totals

    def without_blank_rows(self) -> "Block":
        """Drop the rows of bare separators that spreadsheets leave."""
        if not all(column.null_count for column in self.batch.columns):
            return self
        return self.filter(np.any([column.is_valid() for column in self.batch.columns], axis=0))

    def filter(self, kept: np.ndarray) -> "Block":
        if kept.all():
            return self
        return Block(
            self.batch.filter(kept), self.parts, self.part_indices[kept], self.positions[kept]
        )


class Source:
    def __init__(self, data: Any, expected: Expected, encoding: str = "utf-8") -> None:
        if is_query_file(only := data[0] if isinstance(data, list) and len(data) == 1 else data):
            data = Query(str(only))
        self._paths: list[Location] = []  # of the parts, if those are files
        self.parts: list[Part] = []
        if isinstance(data, Query):
            self.parts = data.parts(
                None if data.data is None else Source(data.data, Expected(), encoding)
            )
        elif paths := data_paths(data):
            self._open_files(paths, expected, encoding)
        else:
            self.parts = parts_in_memory(data)
        for part in self.parts:
            _check_names(part)
        self.name = self.parts[0].name
        named = [part for part in self.parts if part.omits_empty or part is self.parts[0]]
        self._stored = list(dict.fromkeys(name for part in named for name in part.all_columns))
        self._nested: Nested = {}
        for name, fields in (pair for part in named for pair in part.nested.items()):
            known = [field for field in (*self._nested.get(name, ()), *fields) if field != name]
            self._nested[name] = list(dict.fromkeys(known)) or [name]
        self.columns = self.with_fields(self._stored)
        self.roles = {name: role for part in named for name, role in part.roles.items()}
        self.partitions = self.parts[0].partitions
        limit_columns(self.name, len(self.columns))

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any:
        """Every column, in the types of the first rows. Each call starts again."""
        batches = (block.batch for block in self.blocks(self._stored))
        if (first := next(batches, None)) is None:
            raise DataError(f"{self.name} has no rows")
        alike = chain([first], (batch.cast(first.schema) for batch in batches))
        return pa.RecordBatchReader.from_batches(first.schema, alike).__arrow_c_stream__()

    def _open_files(self, paths: list[Location], expected: Expected, encoding: str) -> None:
        """Jobs leave empty files beside their output, which are skipped."""
        for path in paths:
            values = {} if is_stream(path) else partition_values(path.absolute().parent.parts)
            stored = replace(expected, names=[n for n in expected.names if n not in values])
            try:
                part = open_part(
                    path, stored if stored.names else expected, encoding, *self.parts[-1:]
                )
            except EmptyFileError:
                if self.parts or path != paths[-1]:
                    continue
                raise
            # Without a header, a model knows a file's columns by their number.
            if not (expected.positional and isinstance(part, TextFile)):
                part.constants = {key: values[key] for key in values if key not in part.columns}
                part.partitions = [*part.partitions, *part.constants]
            if part.columns or not (self.parts or path != paths[-1]):
                self.parts.append(part)
                self._paths.append(path)

    def share(self, rank: int, ranks: int) -> "Source":
        """Return a source with the same columns, but only one rank's rows."""
        if ranks == 1:
            return self
        if not self._paths or any(map(is_stream, self._paths)):
            raise DataError("several processes cannot share a stream; give them files")
        share, sizes = copy(self), [path.stat().st_size for path in self._paths]
        share.parts = share_of(self.parts, sizes, rank, ranks)
        return share

    def has(self, name: str) -> bool:
        """Whether every part can give this column."""
        layouts = (
            (self._stored, self._nested) if part.omits_empty else (part.all_columns, part.nested)
            for part in self.parts
        )
        return all(_found([name], *layout)[name] for layout in layouts)

    def resolve_columns(self, names: Sequence[str]) -> list[str]:
        return _required(names, self.name, list(dict.fromkeys([*self.columns, *self._stored])), ())

    def with_fields(self, names: Sequence[str]) -> list[str]:
        """Return the names with each record's fields in its place."""
        return list(dict.fromkeys(f for name in names for f in self._nested.get(name, [name])))

    def keep_whole(self, names: Sequence[str]) -> None:
        """Offer these columns as they are stored, even if they are records."""
        self._nested |= {name: [name] for name in self.resolve_columns(names)}
        self.columns = self.with_fields(self._stored)

    def blocks(self, columns: Sequence[str]) -> Iterator[Block]:
        resolved = [self._resolved_in(part, columns) for part in self.parts]

        def read() -> Iterator[Block]:
            for index, (part, names) in enumerate(zip(self.parts, resolved, strict=True)):
                row = 0
                for batch in filter(len, _batches(part, names)):
                    places = np.full(len(batch), index), np.arange(row, row + len(batch))
                    yield Block(batch.rename_columns(list(columns)), self.parts, *places)
                    row += len(batch)

        return read_ahead(_coalesced(read()))

    def _resolved_in(self, part: Part, names: Sequence[str]) -> list[str]:
        if not part.omits_empty:
            return _required(names, part.name, part.all_columns, part.nested)
        if not isinstance(part, SparseFile):
            _required(names, self.name, self._stored, self._nested)
            found = _found(names, part.all_columns, part.nested)
            return [found[name] or name for name in names]
        # An absent namespace is an empty one, unless the file is of another layout altogether.
        features = set(names) - self.roles.keys()
        if features and features.isdisjoint(self.columns):
            raise DataError(_missing_message(self.name, list(names), self.columns))
        return list(names)


def _batches(part: Part, names: list[str]) -> Iterator[pa.RecordBatch]:
    given = set(part.all_columns)
    holders = [name if name in given else holder_of(name, part.nested) or name for name in names]
    stored = list(dict.fromkeys(n for n in holders if n not in part.constants)) or part.columns[:1]

    def column(batch: pa.RecordBatch, name: str, holder: str) -> pa.Array:
        if holder in part.constants:
            return pa.repeat(part.constants[holder], len(batch))
        try:
            cells = plain(batch.column(places[holder]))
            return cells if holder == name else part.field(cells, name[len(holder) + 1 :])
        except (pa.ArrowException, ValueError, OverflowError) as error:
            raise DataError(f"cannot read the column {name!r} of {part.name}: {error}") from None

    places = {name: place for place, name in enumerate(stored)}
    for batch in part.batches(stored):
        columns = [column(batch, *pair) for pair in zip(names, holders, strict=True)]
        yield pa.record_batch(columns, names) if names else batch.select([])


def _coalesced(blocks: Iterator[Block]) -> Iterator[Block]:
    """Merge small blocks, since each costs milliseconds downstream, however few its rows."""
    for _, alike in groupby(blocks, lambda block: block.batch.schema):
        pending, size = [], 0
        for block in alike:
            pending.append(block)
            if (size := size + block.batch.nbytes) >= _SMALL_BYTES:
                yield _joined(pending)
                pending, size = [], 0
        if pending:
            yield _joined(pending)


def _joined(blocks: list[Block]) -> Block:
    if len(blocks) == 1:
        return blocks[0]
    part_indices = np.concatenate([block.part_indices for block in blocks])
    positions = np.concatenate([block.positions for block in blocks])
    batch = pa.concat_batches([block.batch for block in blocks])
    return Block(batch, blocks[0].parts, part_indices, positions)


def spellings_in(names: Sequence[str], columns: list[str]) -> dict[str, str | None]:
    """Map each name to the column that matches it exactly, or else in another letter case."""
    spelling = {column.casefold(): column for column in columns}
    spelling |= {column: column for column in columns}
    return {name: spelling.get(name) or spelling.get(name.casefold()) for name in names}


def _found(
    names: Sequence[str], columns: list[str], nested: Collection[str]
) -> dict[str, str | None]:
    """Like `spellings_in`, but a record has any field, since its rows may all leave one out."""
    found = spellings_in(names, [*nested, *columns])
    return {name: found[name] or (holder_of(name, nested) and name) for name in names}


def _required(
    names: Sequence[str], where: str, columns: list[str], nested: Collection[str]
) -> list[str]:
    found = _found(names, columns, nested)
    if missing := [name for name, column in found.items() if column is None]:
        raise DataError(_missing_message(where, missing, columns))
    return [found[name] or name for name in names]


def _missing_message(where: str, missing: list[str], columns: list[str]) -> str:
    return f"{where} has no column {listing(missing)}; it has {listing(columns)}"


def _check_names(part: Part) -> None:
    limit_columns(part.name, len(part.columns))
    if repeated := [name for name, count in Counter(part.columns).items() if count > 1]:
        raise DataError(
            f"{part.name} has more than one column named {listing(repeated)}; "
            "if it has no header, name columns by their position, from 0"
        )
