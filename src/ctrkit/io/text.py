"""Delimited text, plain or compressed. Every cell is read as text; the schema casts it later."""

import codecs
import csv
import re
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import accumulate, chain, islice, takewhile
from pathlib import Path

import pyarrow as pa
from pyarrow import csv as arrow_csv

from ctrkit._runtime.locations import input_stream
from ctrkit._runtime.threads import map_ahead
from ctrkit.errors import DataError
from ctrkit.io.lines import MAX_TITLE_LINES, Lines
from ctrkit.io.part import MAX_BYTES, Expected, Part, limit_columns
from ctrkit.io.quoting import RowScanner, has_quoted_cells
from ctrkit.io.sql import connect

# The delimiter, and whether the first row looks like a header.
_Dialect = tuple[str, bool]
_MOST_THREADS = 4
_QUOTES_JUDGED_BYTES = 8 << 20


class TextFile(Part):
    def __init__(self, file: Lines, expected: Expected, last: "TextFile | None") -> None:
        self.name, self._file, lines = file.name, file, file.head
        # Before the sniffer, which is slow on very wide files. No list is this long in a header.
        limit_columns(self.name, 1 + max(map(lines[0].count, ",;\t")) * (not expected.positional))
        header_line = None if expected.positional else line_naming(expected.names, lines)
        self._title_lines = header_line or 0
        head = lines[self._title_lines :]
        self._dialect: _Dialect = (last and last._shared_with(head, expected)) or _sniff(
            "".join(head)
        )
        self._delimiter, seems_headed = self._dialect
        self._quoted = self._delimiter != "\t" or self._has_quoted_cells(head)
        _, self._header_end, first = next(self._records())
        first = [cell.strip() for cell in first]
        positions = [str(position) for position in range(len(first))]
        if expected.positional:
            # pandas heads unnamed columns 0, 1, 2; with two columns that is also a data row.
            headed = first in [positions, *map(list, expected.layouts)] and len(first) > 2
        else:
            headed = bool(expected.names) or seems_headed
        if headed:
            self.columns = [
                name or position for name, position in zip(first, positions, strict=True)
            ]
        else:
            self._header_end = 0
            self.columns = self._layout(positions, expected.layouts)

    def batches(self, columns: Sequence[str]) -> Iterator[pa.RecordBatch]:
        parsing = arrow_csv.ParseOptions(
            delimiter=self._delimiter,
            quote_char='"' if self._quoted else False,
            invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
        )
        converting = arrow_csv.ConvertOptions(
            include_columns=columns,
            column_types=dict.fromkeys(columns, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
        )
        # A piece is one block, so Arrow need not look for the ends of rows itself.
        reading = arrow_csv.ReadOptions(
            column_names=self.columns, use_threads=False, block_size=4 * MAX_BYTES
        )

        def parse(piece: bytes) -> list[pa.RecordBatch]:
            table = arrow_csv.read_csv(pa.BufferReader(piece), reading, parsing, converting)
            return list(table.to_batches())

        try:
            for batches in map_ahead(parse, self._pieces(), min(pa.cpu_count(), _MOST_THREADS)):
                yield from batches
        except (pa.ArrowInvalid, UnicodeError, OSError) as error:
            raise DataError(self._explain(error)) from None

    def _pieces(self) -> Iterator[bytes]:
        """Yield the rows below the header, as UTF-8, in pieces of whole rows."""
        scanner = RowScanner(self._delimiter, len(self.columns), self._quoted)
        with input_stream(self._file.path) as stream:
            if self._start or self._stop:
                stream = stream.get_stream(self._start, (self._stop or stream.size()) - self._start)
            if (encoding := self._file.encoding.removesuffix("-sig")) != "utf-8":
                stream = pa.transcoding_input_stream(stream, encoding, "utf-8")
            skipped, rest = 0 if self._start else self._header_end, b""
            first = stream.read(MAX_BYTES).removeprefix(codecs.BOM_UTF8)
            first = re.sub(rb"\A(?:[^\r\n]*(?:\r\n?|\n|\Z)){%d}" % skipped, b"", first)
            for chunk in chain([first], iter(partial(stream.read, MAX_BYTES), b""), [b""]):
                if chunk.endswith(b"\\"):  # which may escape what follows
                    chunk += stream.read(1)
                chunk, end = scanner.read(chunk)
                if line := scanner.broken_line:
                    self._refuse_quote(self._lines_before_start() + skipped + line)
                piece = b"".join([rest, memoryview(chunk)[:end]]) if end else b""
                rest = chunk[end:] if end else rest + chunk
                if len(rest) > MAX_BYTES:
                    raise pa.ArrowInvalid("a row is longer than the 2 MiB limit")
                if piece and not piece.isspace():
                    yield piece
            if rest and not rest.isspace():
                yield rest

    def cut_near(self, fraction: float) -> int | None:
        """Return the byte offset of a line start, or None if a quoted cell may be open there."""
        with input_stream(self._file.path) as file:
            if not file.seekable() or self._file.encoding != "utf-8":
                return None
            wanted = int(fraction * file.size())
            start = max(wanted - MAX_BYTES, 0)
            before, after = file.read_at(wanted - start, start), file.read_at(MAX_BYTES, wanted)
        rest, _, following = after.partition(b"\n")
        lines = (before + rest).split(b"\n")[bool(start) :]
        is_open = self._quoted and any(line.count(b'"') % 2 for line in lines)
        # Arrow wants a row in each piece.
        has_rows = following.strip() and any(map(bytes.strip, lines[self._header_end :]))
        return wanted + len(rest) + 1 if has_rows and not is_open else None

    def place(self, row: int) -> str:
        # Arrow counts records, but people look for lines.
        skipped = self._lines_before_start()
        lines = (start for start, _ in self._data_records() if start > skipped)
        line = next(islice(lines, row, None))
        return f"{self.name}, line {line}"

    def _shared_with(self, head: list[str], expected: Expected) -> _Dialect | None:
        """Return this file's dialect if `head` starts alike, which spares the slow sniffer."""
        first, delimiter = self._file.head[self._title_lines], self._dialect[0]
        is_as_wide = 0 < first.count(delimiter) == head[0].count(delimiter)
        is_alike = is_as_wide and (expected.positional or head[0] == first)
        return self._dialect if is_alike else None

    def _has_quoted_cells(self, head: list[str]) -> bool:
        """Between tabs a quote is text, unless the first ones are plainly a writer's quoting."""
        if any('"' in line for line in head):
            return has_quoted_cells(head, self._delimiter)
        with input_stream(self._file.path) as stream:
            start = stream.read(_QUOTES_JUDGED_BYTES)
        if (quote := start.find(b'"')) < 0:
            return False
        lines = start[start.rfind(b"\n", 0, quote) + 1 :].splitlines(keepends=True)[:200]
        return has_quoted_cells([head[0], *(x.decode(errors="ignore") for x in lines)], "\t")

    def _records(self) -> Iterator[tuple[int, int, list[str]]]:
        """Yield the first line, last line and cells of each record below the title."""
        csv.field_size_limit(max(csv.field_size_limit(), MAX_BYTES))
        reader = csv.reader(
            islice(self._file, self._title_lines, None),
            delimiter=self._delimiter,
            quoting=csv.QUOTE_MINIMAL if self._quoted else csv.QUOTE_NONE,
        )
        end = self._title_lines
        try:
            for cells in reader:
                start, end = end + 1, self._title_lines + reader.line_num
                if len(cells) > 1 or "".join(cells).strip():
                    yield start, end, cells
        except csv.Error:
            raise DataError(f"{self.name}, line {end + 1}: a quote is never closed") from None

    def _data_records(self) -> Iterator[tuple[int, list[str]]]:
        return ((start, cells) for start, end, cells in self._records() if end > self._header_end)

    def _layout(self, positions: list[str], layouts: Sequence[Sequence[str]]) -> list[str]:
        for layout in layouts or [positions]:
            if len(layout) == len(positions):
                return list(layout)
        lengths = " or ".join(str(len(layout)) for layout in layouts)
        raise DataError(f"{self.name} has {len(positions)} columns, but the model needs {lengths}")

    def _refuse_quote(self, line: int) -> None:
        raise DataError(
            f"{self.name}, line {line}: a quote is never closed, or not at the end of its cell; "
            'within a quoted cell, write a quote as ""'
        )

    def _lines_before_start(self) -> int:
        with self._file.path.open("rb") as file:
            starts = accumulate(map(len, file), initial=0)
            return sum(1 for _ in takewhile(self._start.__gt__, starts))

    def _explain(self, error: Exception) -> str:
        for line, cells in self._data_records():
            if len(cells) != len(self.columns):
                return (
                    f"{self.name}, line {line}: expected {len(self.columns)} cells separated by "
                    f"{self._delimiter!r}, found {len(cells)}"
                )
        return f"cannot read {self.name}: {error}"


def line_naming(names: Sequence[str], lines: list[str]) -> int | None:
    """Return the index of the first line with most of `names`. Lines above it are a title."""
    wanted = {name.casefold() for name in names}
    for number, line in enumerate(lines[:MAX_TITLE_LINES]):
        cells = {cell.strip().strip('"').casefold() for cell in re.split("[,;|\t]", line)}
        if len(cells & wanted) > len(wanted) / 2:
            return number
    return None


@lru_cache(maxsize=8)
def _sniff(head: str) -> _Dialect:
    import duckdb

    with tempfile.TemporaryDirectory() as folder, connect() as database:
        sample = Path(folder, "head.csv")
        sample.write_text(re.sub("\r\n?", "\n", head).lstrip("\n"), encoding="utf-8", newline="")
        query = """SELECT len(Columns), Delimiter, HasHeader
            FROM sniff_csv(?, skip = 0, ignore_errors = ?)"""
        width, delimiter, headed = 1, ",", True
        # Strictly, a ragged line leaves one column; leniently, a list's separator may win.
        for lenient in (False, True):
            with suppress(duckdb.Error):
                if width == 1:
                    found = database.execute(query, [str(sample), lenient]).fetchall()
                    width, delimiter, headed = found[0]
    return delimiter, headed
