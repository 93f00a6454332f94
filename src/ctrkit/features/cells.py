"""Arrow columns of any type to text, numbers, times and lists, by one set of rules."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.errors import DataError
from ctrkit.io.part import MAX_BYTES
from ctrkit.io.source import Block

# Lower case. These include every spelling that pandas turns into a null when it reads a file.
MISSING = ("", "?", "na", "n/a", "#n/a", "<na>", "nan", "-nan", "nat", "null", "none", "\\n")
_CURRENCY, _GROUPED = "[$€£¥₹]", r"\d{1,3}(,\d{3})+\.\d+"
# A number as a spreadsheet shows it.
FORMATTED = rf"^[+-]?({_CURRENCY} ?-?\d[\d,.]*|\d[\d,.]* ?({_CURRENCY}|%)|{_GROUPED})$"
_AS_CATEGORY = "; mend it, or declare the column with --categorical"
LARGEST = float(np.finfo(np.float32).max)
_EXACT_INTEGERS = 2.0**53
# A cast that fails takes Arrow longer for each cell than one that works, so a few go first.
_PROBED = 8
EPOCH_SECONDS = 1e11  # the year 5138; larger counts are of a finer unit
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
    text = _convert(cells, lambda part: part.cast(pa.string()), "is not text or a number")
    if text.nbytes > MAX_BYTES:
        sizes = pc.binary_length(text).fill_null(0).to_numpy()
        refuse_any(sizes > MAX_BYTES, text, "is longer than the 2 MiB limit")
    return text


def as_clean_text(cells: pa.Array) -> pa.Array:
    """Returns text without the space around it, and with nulls for the spellings of missing."""
    text = pc.ascii_trim_whitespace(as_text(cells))
    return pc.if_else(pc.is_in(pc.ascii_lower(text), pa.array(MISSING)), None, text)


def as_numbers(
    cells: pa.Array, decimal_comma: bool = False, remedy: str = _AS_CATEGORY
) -> np.ndarray:
    """Returns float64, with NaN for whatever is missing or infinite."""
    try:
        numbers = cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = as_clean_text(cells)
        if pc.match_substring_regex(text, FORMATTED).true_count:
            text = _unformatted(text)
        # 1,234 could be a thousand, unless training saw decimal commas in this column.
        digits = r"\d+" if decimal_comma else r"\d\d?|\d{4,}"
        if pc.any(pc.match_substring(text, ",")).as_py():
            text = pc.replace_substring_regex(text, rf"^([+-]?\d+),({digits})(e-2)?$", r"\1.\2\3")
        problem = f"is not a number{remedy}"
        numbers = _convert(text, lambda part: part.cast(pa.float64()), problem)
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values)


def as_float32(numbers: np.ndarray) -> np.ndarray:
    return numbers.clip(-LARGEST, LARGEST).astype(np.float32)


def as_seconds(cells: pa.Array, time_format: str | None = None) -> np.ndarray:
    """Returns seconds since 1970 in UTC, or NaN if missing. A time without a zone is in UTC."""
    is_native = pa.types.is_timestamp(cells.type) or pa.types.is_date(cells.type)
    if time_format and not is_native:
        parse = partial(pc.strptime, format=time_format, unit="us")
        cells = _convert(as_clean_text(cells), parse, f"is not a time like {time_format!r}")
    elif not is_native:
        try:
            as_numbers(cells.drop_null()[:_PROBED])
            return _epoch_seconds(as_numbers(cells))
        except CellError:
            problem = "is not an ISO 8601 time such as 2024-05-31 18:30:00"
            cells = _convert(as_clean_text(cells), _parse_times, problem)
    micros = cells.cast(pa.timestamp("us"), safe=False).cast(pa.int64())
    return np.asarray(micros.to_numpy(zero_copy_only=False) / 1e6)


def _unformatted(text: pa.Array) -> pa.Array:
    """Rewrites $1,234.50 as 1234.50, and 12% as 12e-2."""
    bare = pc.replace_substring_regex(text, rf" ?{_CURRENCY} ?", "")
    is_grouped = pc.match_substring_regex(text, rf"^[+-]?(\$\d{{1,3}}(,\d{{3}})+$|\D*{_GROUPED})")
    bare = pc.if_else(is_grouped, pc.replace_substring(bare, ",", ""), bare)
    return pc.replace_substring_regex(bare, r"(\d) ?%$", r"\1e-2")


def _epoch_seconds(counts: np.ndarray) -> np.ndarray:
    for _finer_unit in ("ms", "us", "ns"):
        counts = np.where(np.abs(counts) > EPOCH_SECONDS, counts / 1000, counts)
    return counts


def _parse_times(text: pa.Array) -> pa.Array:
    try:
        return text.cast(pa.timestamp("us"))
    except pa.ArrowInvalid:  # Arrow wants a zone on all or on none, and whole microseconds
        text = pc.replace_substring_regex(text, r"(\.\d{6})\d+", r"\1")
        text = pc.replace_substring_regex(text, r"^([\d-]{10})$", r"\1T00")
        text = pc.replace_substring_regex(text, r"([T ][\d:.]+)( ?UTC)?$", r"\1Z")
        return text.cast(pa.timestamp("us", "UTC"))


def _convert(cells: pa.Array, convert: Callable[[pa.Array], pa.Array], problem: str) -> pa.Array:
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
