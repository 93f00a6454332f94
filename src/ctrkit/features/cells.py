"""Arrow columns of any type to text, and naming the cell that cannot be read."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.io.part import MAX_BYTES
from ctrkit.io.source import Block

# Lower case. These include every spelling that pandas turns into a null when it reads a file.
MISSING = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n")
_EXACT_INTEGERS = 2.0**53
Parsed = TypeVar("Parsed")


class CellError(Exception):
    """A cell that cannot be read. The parser adds the file, line and column."""

    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def read_column(block: Block, name: str, read: Callable[[pa.Array], Parsed]) -> Parsed:
    try:
        return read(block.batch[name])
    except CellError as error:
        raise DataError(f"{block.place(error.row)}, column {name!r}: {error}") from None


def refuse_any(wrong: np.ndarray, cells: pa.Array, problem: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise CellError(row, f"{_shown(cells, row)} {problem}")


def as_text(cells: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    if pa.types.is_floating(cells.type):
        # Arrow would write a large whole float as 1e+10, which is not how its id is spelled.
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (values == np.floor(values)) & (np.abs(values) <= _EXACT_INTEGERS)
        integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, cells.cast(pa.string()))
    text = convert_cells(cells, lambda part: part.cast(pa.string()), "is not text or a number")
    if text.nbytes > MAX_BYTES:
        sizes = pc.binary_length(text).fill_null(0).to_numpy()
        refuse_any(sizes > MAX_BYTES, text, "is longer than the 2 MiB limit")
    return text


def as_clean_text(cells: pa.Array) -> pa.Array:
    """Returns text without the space around it, and with nulls for the spellings of missing."""
    text = pc.ascii_trim_whitespace(as_text(cells))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), None, text)


def convert_cells(
    cells: pa.Array, convert: Callable[[pa.Array], pa.Array], problem: str
) -> pa.Array:
    """`convert(cells)`; if that fails, bisect for the first cell at fault."""

    def attempt(part: pa.Array) -> pa.Array | None:
        try:
            return convert(part)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            return None

    if (converted := attempt(cells)) is not None:
        return converted
    low, high = 0, len(cells)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if attempt(cells[low:middle]) is None else (middle, high)
    raise CellError(low, f"{_shown(cells, low)} {problem}")


def _shown(cells: pa.Array, row: int) -> str:
    value = cells[row].as_py()
    return "an empty cell" if value is None else f"{value!r:.60}"
