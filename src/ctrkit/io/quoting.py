"""Following a CSV file's quotes. Arrow forgives broken ones, and so loses rows."""

import csv
import re
from typing import Any

import numpy as np

from ctrkit._runtime.jit import kernel, unsigned

_QUOTE, _FEED, _RETURN, _SPACE = b'"\n\r '
_CELL_START, _PLAIN, _QUOTED, _AFTER_QUOTE, _PADDING = range(5)
# A scan's state: its mode, the last byte, the line, the delimiters on it, the line on which a
# quote opened, whether each line since is as wide as a row, and the line of the first fault.
_MODE, _LAST, _LINE, _DELIMITERS, _OPENED, _IS_ROWS, _FAULT = range(7)
_SWALLOWED_LINES = 2  # one may be prose that has a row's commas by chance


class RowScanner:
    """Is shown a file's bytes in order, and finds where rows end."""

    def __init__(self, delimiter: str, columns: int, is_quoted: bool) -> None:
        self._rule = ord(delimiter), columns, _QUOTE if is_quoted else -1
        self._state = np.zeros(7, np.int64)
        self._has_escapes = False

    def read(self, chunk: bytes) -> tuple[bytes, int]:
        """Scan `chunk` and return it too, with quotes doubled where backslashes escaped them."""
        if not self._has_escapes:
            before = self._state.copy()
            end = self.scan(chunk)
            if not (self.broken_line and b'\\"' in chunk):
                return chunk, end
            # Spark writes \" for a quote. A file that is sound as it stands is not Spark's.
            self._state, self._has_escapes = before, True
        chunk = re.sub(rb'\\+"?', _unescaped, chunk)
        return chunk, self.scan(chunk)

    def scan(self, chunk: bytes) -> int:
        """Return the place after the last row that ends in `chunk`, or 0. Empty ends the file."""
        if not chunk and self._state[_MODE] == _QUOTED:
            self._state[_FAULT] = self._state[_OPENED] + 1
        data, state = np.frombuffer(chunk, np.uint8), self._state
        first, last = chunk.find(b"\n") + 1, chunk.rfind(b"\n") + 1
        end = _scan(data[:first], state, *self._rule)
        has_quotes = self._rule[2] == _QUOTE and b'"' in chunk
        lines = data[first:last]
        if (
            first
            and state[_MODE] == _CELL_START
            and not (has_quotes and _is_odd(lines, self._rule[0]))
        ):
            state[_LINE] += np.count_nonzero(lines == _FEED)
            end = first = last
        rest = 0 if self.broken_line else _scan(data[first:], state, *self._rule)
        return int(first + rest if rest else end)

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


def _unescaped(match: re.Match[bytes]) -> bytes:
    pairs, odd = divmod(len(match[0]) - 1, 2)
    return b"\\" * pairs + b'"' * (1 + odd) if match[0].endswith(b'"') else match[0]


@kernel
def _is_odd(lines: Any, delimiter: int) -> bool:
    """Whether any quote spans lines or stands within a cell. Without branches, this is quick."""
    is_odd, is_open, has_closed, follows_mark = False, False, False, True
    for at in range(unsigned(len(lines))):
        byte = lines[at]
        is_quote, ends_line = byte == _QUOTE, (byte == _FEED) | (byte == _RETURN)
        is_mark = is_quote | ends_line | (byte == delimiter)
        is_open ^= is_quote
        is_odd |= is_open & (ends_line | is_quote & ~follows_mark) | has_closed & ~is_mark
        has_closed, follows_mark = is_quote & ~is_open, is_mark
    return is_odd


@kernel
def _scan(data: Any, state: Any, delimiter: int, columns: int, quote: int) -> int:
    mode, last, line, delimiters, opened, is_rows, _ = state
    end = 0
    for at in range(len(data)):
        byte = np.int64(data[unsigned(at)])
        ends_cell = byte in (delimiter, _FEED, _RETURN)
        if mode == _QUOTED:
            mode = _AFTER_QUOTE if byte == _QUOTE else _QUOTED
        elif mode == _AFTER_QUOTE and byte == _QUOTE:
            mode = _QUOTED
        elif mode in (_AFTER_QUOTE, _PADDING):
            is_misplaced = not ends_cell and (line > opened or byte != _SPACE)
            if is_misplaced or (is_rows > 0 and line - opened >= _SWALLOWED_LINES):
                state[_FAULT] = opened + 1
                return 0
            mode = _CELL_START if ends_cell else _PADDING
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
