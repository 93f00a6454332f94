"""Arrow columns of any type to text, and naming the cell that cannot be read."""

from collections.abc import Callable
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.features.spellings import span_seconds
from ctrkit.io.part import MAX_BYTES
from ctrkit.io.source import Block
from ctrkit.io.types import binary_text, by_value, is_binary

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
    if pa.types.is_duration(cells.type):  # ISO 8601, whatever the unit
        return pc.binary_join_element_wise("PT", _seconds_text(span_seconds(cells)), "S", "")
    if pa.types.is_decimal(cells.type):
        return _decimal_text(cells)
    if pa.types.is_timestamp(cells.type) or pa.types.is_time(cells.type):  # whatever the unit
        return pc.replace_substring_regex(_cast_to_text(cells), r"(\.\d*[1-9])0*|\.0+", r"\1")
    if is_binary(cells.type):
        cells = cells.cast(pa.large_binary())
        if pc.match_substring_regex(cells, "[^ -~]").true_count:
            coded = cells.dictionary_encode()
            cells = by_value(coded.dictionary, binary_text).take(coded.indices)
    if pa.types.is_floating(cells.type):
        # Arrow would write a large whole float as 1e+10, which is not how its id is spelled.
        values = cells.to_numpy(zero_copy_only=False).astype(np.float64)
        whole = (values == np.floor(values)) & (np.abs(values) <= _EXACT_INTEGERS)
        integers = pa.array(np.where(whole, values, 0).astype(np.int64)).cast(pa.string())
        return pc.if_else(whole, integers, cells.cast(pa.string()))
    text = _cast_to_text(cells)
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


def as_released(cells: pa.Array) -> pa.Array:
    """Returns the text that a model of format 1 learned, where that depends on the type's unit."""
    tests = pa.types.is_decimal, pa.types.is_time, pa.types.is_timestamp, pa.types.is_duration
    return _cast_to_text(cells) if any(test(cells.type) for test in tests) else cells


def _cast_to_text(cells: pa.Array) -> pa.Array:
    return convert_cells(cells, lambda part: part.cast(pa.string()), "is not text or a number")


def _decimal_text(cells: pa.Array) -> pa.Array:
    """Spells it as the equal integer or float is spelled."""
    text = cells.cast(pa.string())
    if pc.match_substring(text, "E").true_count:
        text = by_value(cells, "{:f}".format)
    return pc.replace_substring_regex(text, r"(\.\d*[1-9])0*$|\.0+$", r"\1")


def _seconds_text(seconds: pa.Array) -> pa.Array:
    return _decimal_text(pc.round(seconds, 9).cast(pa.decimal128(38, 9)))


def _shown(cells: pa.Array, row: int) -> str:
    try:
        value = cells[row].as_py()
    except (ValueError, OverflowError, LookupError):  # such as a year or a zone that Python lacks
        return f"a value of type {cells.type}"
    return "an empty cell" if value is None else f"{value!r:.60}"
