"""Following a CSV file's quotes. Arrow forgives broken ones, and so loses rows."""

import csv
from typing import Any

import numpy as np

from ctrkit._runtime.jit import kernel, unsigned

_QUOTE, _FEED, _RETURN, _SPACE, _BACKSLASH = b'"\n\r \\'
_CELL_START, _PLAIN, _QUOTED, _AFTER_QUOTE = range(4)
# A scan's state: its mode, the last byte, the line, the delimiters on it, the line on which a
# quote opened, whether each line since is as wide as a row, and the line of the first fault.
_MODE, _LAST, _LINE, _DELIMITERS, _OPENED, _IS_ROWS, _FAULT = range(7)
_SWALLOWED_LINES = 3  # fewer may be prose that has a row's commas by chance


class RowScanner:
    """Is shown a file's bytes in order, and finds where rows end."""

    def __init__(self, delimiter: str, columns: int, is_quoted: bool) -> None:
        self._rule = ord(delimiter), columns, _QUOTE if is_quoted else -1
        self._state = np.zeros(7, np.int64)

    def scan(self, chunk: bytes) -> int:
        """Return the place after the last row that ends in `chunk`, or 0. Empty ends the file."""
        if not chunk and self._state[_MODE] == _QUOTED:
            self._state[_FAULT] = self._state[_OPENED] + 1
        return int(_scan(np.frombuffer(chunk, np.uint8), self._state, *self._rule))

    @property
    def broken_line(self) -> int:
        """The line on which a broken quote opens, counted from 1; 0 if there is none so far."""
        return int(self._state[_FAULT])


def has_quoted_cells(lines: list[str], delimiter: str) -> bool:
    """Whether a writer quoted these lines' cells, so that the quotes are not the text's."""
    try:
        rows = list(csv.reader(lines, delimiter=delimiter, strict=True))
    except csv.Error as error:
        if "end of data" not in str(error) or len(lines) < 2:
            return False
        # The lines may stop within a cell.
        last = max(at for at, line in enumerate(lines) if '"' in line)
        return has_quoted_cells(lines[:last], delimiter)
    raw = [line.rstrip("\r\n").split(delimiter) for line in lines if line.strip()]
    is_even = len(set(map(len, raw))) <= 1
    if not is_even:  # quotes hide delimiters or line ends, if the rows are even with them
        return len({len(row) for row in rows if row}) == 1
    is_quoted = [[cell[:1] == cell[-1:] == '"' for cell in row] for row in raw]
    is_escaped = any('""' in cell[1:-1] and cell[0] == '"' for row in raw for cell in row)
    return is_escaped or any(is_quoted[0]) or any(map(all, zip(*is_quoted[1:], strict=True)))


@kernel
def _scan(data: Any, state: Any, delimiter: int, columns: int, quote: int) -> int:
    mode, last, line, delimiters, opened, is_rows, _ = state
    start = 0
    if mode <= _PLAIN and last != _RETURN:
        quotes = feeds = 0
        for at in range(unsigned(len(data))):  # this vectorises, and mostly spares the loop below
            quotes, feeds = quotes + (data[at] == quote), feeds + (data[at] == _FEED)
        if feeds and not quotes:
            start = len(data)
            while data[start - 1] != _FEED:
                start -= 1
            mode, last, line, delimiters = _CELL_START, _FEED, line + feeds, 0
    end = start
    for at in range(start, len(data)):
        byte = np.int64(data[unsigned(at)])
        ends_cell = byte in (delimiter, _FEED, _RETURN)
        if mode == _QUOTED:
            mode = _AFTER_QUOTE if byte == _QUOTE else _QUOTED
            if byte == _QUOTE and last == _BACKSLASH and line == opened:
                is_rows = -1  # Spark writes \" for a quote, which loses no row
        elif mode == _AFTER_QUOTE and byte == _QUOTE:
            mode = _QUOTED
        elif mode == _AFTER_QUOTE:
            is_misplaced = not ends_cell and (line > opened or (byte != _SPACE and is_rows >= 0))
            if is_misplaced or (is_rows > 0 and line - opened >= _SWALLOWED_LINES):
                state[_FAULT] = opened + 1
                return 0
            mode = _CELL_START if ends_cell else _PLAIN
        elif mode == _CELL_START and byte == quote:
            mode, opened, is_rows = _QUOTED, line, 1
        else:
            mode = _CELL_START if ends_cell else _PLAIN
        delimiters += byte == delimiter
        if byte == _RETURN or (byte == _FEED and last != _RETURN):
            is_rows = np.int64(is_rows > 0 and delimiters == columns - 1 > 0)
            line, delimiters, end = line + 1, 0, end if mode == _QUOTED else at + 1
        last = byte
    state[:_FAULT] = mode, last, line, delimiters, opened, is_rows
    return end
