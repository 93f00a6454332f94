"""Arrow columns of any type to numbers."""

from __future__ import annotations

from functools import reduce
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ctrkit.features.cells import as_clean_text, as_text, convert_cells, refuse_any
from ctrkit.features.decimals import read_decimals

if TYPE_CHECKING:
    from ctrkit.export.graph import Graph, Value

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|(?i:inf|infinity))$"
_CURRENCY, _GROUPED = "[$€£¥₹]", r"\d{1,3}(,\d{3})+\.\d+"
# A number as a spreadsheet shows it.
FORMATTED = rf"^[+-]?({_CURRENCY} ?-?\d[\d,.]*|\d[\d,.]* ?({_CURRENCY}|%)|{_GROUPED})$"
_HAS_THOUSANDS = rf"^[+-]?(\$\d{{1,3}}(,\d{{3}})+$|\D*{_GROUPED})"
_GAPS = "\u00a0\u202f"  # the no-break spaces that spreadsheets put between thousands
_MARKS = f". {_GAPS}"
# 1.234,50 and 1 234,50. Without the comma, a point or a plain space could mean something else.
_THOUSANDS = rf"([{_MARKS}]\d{{3}})+,\d\d?|([{_GAPS}]\d{{3}})+"
CONTINENTAL = rf"^[+-]?({_CURRENCY} ?)?[1-9]\d{{0,2}}({_THOUSANDS})([ {_GAPS}]?{_CURRENCY})?$"
_MOST_PIECES = 6  # between the marks of one number
_AS_CATEGORY = "; mend it, or declare the column with --categorical"
LARGEST = float(np.finfo(np.float32).max)


def as_numbers(
    cells: pa.Array, decimal_comma: bool = False, remedy: str = _AS_CATEGORY
) -> np.ndarray:
    """Returns float64, with NaN for whatever is missing or infinite."""
    if pa.types.is_list(cells.type) or pa.types.is_large_list(cells.type):
        cells = _only_items(cells)
    if not (read := read_decimals(cells)):
        return _cast(cells, decimal_comma, remedy)
    numbers, rest = read
    is_done = rest.null_count == len(rest)
    return numbers if is_done else np.fmax(numbers, _cast(rest, decimal_comma, remedy))


def numbers_and_words(cells: pa.Array, decimal_comma: bool) -> tuple[np.ndarray, np.ndarray]:
    """Returns the numbers, with NaN for each word, and a mask of the words."""
    if pa.types.is_integer(cells.type) or pa.types.is_floating(cells.type):
        return as_numbers(cells), np.zeros(len(cells), bool)
    numbers, rest = read_decimals(text := as_text(cells)) or (np.nan, text)
    encoded = rest.dictionary_encode()
    values = _respelled(as_clean_text(encoded.dictionary), decimal_comma)
    is_word = pc.invert(pc.match_substring_regex(values, NUMBER)).fill_null(False)
    found = np.append(as_numbers(pc.if_else(is_word, None, values)), np.nan)
    places = encoded.indices.fill_null(len(values)).to_numpy()
    return np.fmax(numbers, found[places]), np.append(is_word, False).astype(bool)[places]


def _cast(cells: pa.Array, decimal_comma: bool, remedy: str) -> np.ndarray:
    try:
        numbers = cells.cast(pa.float64(), safe=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        text = _respelled(as_clean_text(cells), decimal_comma)
        problem = f"is not a number{remedy}"
        numbers = convert_cells(text, lambda part: part.cast(pa.float64()), problem)
    values = numbers.to_numpy(zero_copy_only=False)
    return np.where(np.isinf(values), np.nan, values)


def as_float32(numbers: np.ndarray) -> np.ndarray:
    return numbers.clip(-LARGEST, LARGEST).astype(np.float32)


def _respelled(text: pa.Array, decimal_comma: bool) -> pa.Array:
    """Rewrites amounts, percentages and decimal commas as plain numbers."""
    if (is_continental := pc.match_substring_regex(text, CONTINENTAL)).true_count:
        text = pc.if_else(is_continental, pc.replace_substring_regex(text, f"[{_MARKS}]", ""), text)
    if pc.match_substring_regex(text, FORMATTED).true_count:
        text = _unformatted(text)
    if pc.any(pc.match_substring(text, ",")).as_py():
        text = pc.replace_substring_regex(text, _with_comma(decimal_comma), r"\1.\2\3")
    return text


def _only_items(lists: pa.Array) -> pa.Array:
    """A list of one number, such as a dense slot of PaddleRec's, is that number."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    refuse_any(lengths > 1, lists, "is not a number")
    return lists.flatten().take(pa.array(lengths.cumsum() - 1, mask=lengths == 0))


def respelled_onnx(graph: Graph, text: Value, decimal_comma: np.ndarray) -> Value:
    """Does the same in the graph, for [rows, columns] with a `decimal_comma` for each column."""

    def without(text: Value, marks: str) -> Value:
        pieces = graph.tokens(text, f"[^{marks}]+", _MOST_PIECES)
        return reduce(
            graph.StringConcat, (graph.take(pieces, at, -1) for at in range(_MOST_PIECES))
        )

    text = graph.Where(graph.matches(text, CONTINENTAL), without(text, _MARKS), text)
    is_formatted = graph.matches(text, FORMATTED)
    is_grouped = graph.And(is_formatted, graph.matches(text, f"{_HAS_THOUSANDS}.*"))
    scale = graph.Where(graph.matches(text, ".*%"), graph.text("e-2"), graph.text(""))
    bare = graph.StringConcat(without(text, f"{_CURRENCY[1:-1]} %"), scale)
    text = graph.Where(is_grouped, without(bare, ","), graph.Where(is_formatted, bare, text))
    surely, maybe = (graph.matches(text, _with_comma(is_known)) for is_known in (False, True))
    halves = graph.tokens(text, "[^,]+", 2)
    whole = graph.StringConcat(graph.take(halves, 0, -1), graph.text("."))
    pointed = graph.StringConcat(whole, graph.take(halves, 1, -1))
    return graph.Where(graph.Or(surely, graph.And(maybe, decimal_comma)), pointed, text)


def _with_comma(decimal_comma: bool) -> str:
    """1,234 could be a thousand, unless training saw decimal commas in this column."""
    digits = r"\d+" if decimal_comma else r"\d\d?|\d{4,}"
    return rf"^([+-]?\d+),({digits})(e-2)?$"


def _unformatted(text: pa.Array) -> pa.Array:
    """Rewrites $1,234.50 as 1234.50, and 12% as 12e-2."""
    bare = pc.replace_substring_regex(text, rf" ?{_CURRENCY} ?", "")
    is_grouped = pc.match_substring_regex(text, _HAS_THOUSANDS)
    bare = pc.if_else(is_grouped, pc.replace_substring(bare, ",", ""), bare)
    return pc.replace_substring_regex(bare, r"(\d) ?%$", r"\1e-2")
