"""A text file, plain or compressed, as lines."""

import codecs
import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit._runtime.forking import cached_property
from ctrkit._runtime.locations import Location, input_stream
from ctrkit._runtime.threads import map_ahead
from ctrkit.errors import DataError, SettingsError
from ctrkit.io.part import MAX_BYTES, EmptyFileError

Parsed = TypeVar("Parsed")
_MAX_THREADS = 4
MAX_TITLE_LINES = 20
_HEAD_CHARACTERS = 1 << 15
_BLOCK_CHARACTERS = 1 << 22


class Lines:
    row_pattern = r"^\s*[^\s#]"  # neither blank nor a comment

    def __init__(self, path: Location, name: str, encoding: str) -> None:
        self.path, self.name = path, name
        try:
            self.encoding = codecs.lookup(encoding).name
        except LookupError:
            raise SettingsError(f"encoding: {encoding!r} is not a known encoding") from None

    def __iter__(self) -> Iterator[str]:
        """Yield the lines one by one, which is slow, but lets an error name its line."""
        number = 0
        with self._open(newline="") as text:
            while line := text.readline(MAX_BYTES):
                number += 1
                if len(line) == MAX_BYTES:
                    raise DataError(f"{self.name}, line {number}: longer than the 2 MiB limit")
                if re.search("[\0\udc80-\udcff]", line):
                    raise DataError(
                        f"{self.name}, line {number}: not {self.encoding} text; "
                        "if it is text, name its encoding with --encoding"
                    )
                yield line

    @cached_property
    def head(self) -> list[str]:
        lines: list[str] = []
        size = 0
        for line in self:
            lines.append(line)
            size += len(line)
            if size > _HEAD_CHARACTERS and len(lines) > MAX_TITLE_LINES:
                break
        if not any(line.strip() for line in lines):
            raise EmptyFileError(f"{self.name} is empty")
        return lines

    def parsed(
        self, parse: Callable[[np.ndarray, pa.Array], Parsed], most: int = _BLOCK_CHARACTERS
    ) -> Iterator[Parsed]:
        """Yield `parse(line numbers, lines)` for each block, computed on several threads."""
        threads = min(pa.cpu_count(), _MAX_THREADS)
        return map_ahead(lambda block: parse(*block), self._blocks(most), threads)

    def _blocks(self, most: int) -> Iterator[tuple[np.ndarray, pa.Array]]:
        """Yield up to `most` numbered lines at a time, skipping blank lines and # comments."""
        first = 1
        with self._open(newline=None) as text:
            while block := text.read(_BLOCK_CHARACTERS) + text.readline(MAX_BYTES):
                lines = self._split(block.removesuffix("\n"))
                kept = np.flatnonzero(pc.match_substring_regex(lines, self.row_pattern))
                filled = lines if len(kept) == len(lines) else lines.take(kept)
                for start in range(0, len(kept), most):
                    yield first + kept[start : start + most], filled[start : start + most]
                first += len(lines)

    def place(self, row: int) -> str:
        """Return the file and line number of a data row, counted as `parsed` yields them."""
        for numbers, _ in self._blocks(_BLOCK_CHARACTERS):
            if row < len(numbers):
                break
            row -= len(numbers)
        return f"{self.name}, line {numbers[row]}"

    def _split(self, block: str) -> pa.Array:
        try:
            lines = pc.split_pattern(pa.array([block]), "\n").flatten()
            if "\0" not in block and pc.max(pc.binary_length(lines)).as_py() < MAX_BYTES:
                return lines
        except UnicodeError:
            pass
        for _ in self:  # raises at the line
            pass
        raise DataError(f"{self.name} has a line longer than the 2 MiB limit")

    @contextmanager
    def _open(self, newline: str | None) -> Iterator[io.TextIOWrapper]:
        encoding = "utf-8-sig" if self.encoding == "utf-8" else self.encoding
        try:
            with (
                input_stream(self.path, buffered=True) as stream,
                io.TextIOWrapper(stream, encoding, "surrogateescape", newline) as text,
            ):
                yield text
        except (OSError, UnicodeError) as error:
            raise DataError(f"cannot read {self.name}: {error}") from None
