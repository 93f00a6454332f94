"""Python values as `features.parser` reads them, without its fixed cost for each column.

Only the usual types are read here. Anything else, and every mistake, goes to the parser's rules.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit.features import cells, lists
from ctrkit.features.cells import LARGEST
from ctrkit.features.parser import read_seconds
from ctrkit.features.schema import Column
from ctrkit.inference.work import current_budget
from ctrkit.io.part import MAX_BYTES
from ctrkit.io.tables import as_arrow

_SPACES = "".join(map(chr, range(33)))
_MISSING = frozenset(cells.MISSING)
_LONGEST_MISSING = max(map(len, cells.MISSING))
_WHOLE = re.compile(r"(-?[0-9]+)\.0+")
_DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_SURROGATE = re.compile(r"[\ud800-\udfff]")  # not text that UTF-8 can hold
_ISO = re.compile(r"[2-9]\d{3}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?", re.ASCII)
_MANY = 64
_SAFE_LENGTH = MAX_BYTES // 4  # in characters


def text(value: Any, column: Column) -> str:
    """As a vocabulary holds it; empty if missing."""
    kind = type(value)
    if kind is int and value.bit_length() < 1000:
        return str(value)
    if value is None:
        return ""
    if kind is bool:
        return "true" if value else "false"
    if kind is float and value.is_integer() and abs(value) <= 2**53:
        return str(int(value))
    is_sound = (
        kind is str
        and len(value) <= _SAFE_LENGTH
        and (value.isascii() or not _SURROGATE.search(value))
    )
    if not is_sound:
        value = cells.as_text(_alone(value))[0].as_py() or ""
    value = value.strip(_SPACES)
    if len(value) <= _LONGEST_MISSING and value.lower() in _MISSING:
        return ""
    if value[-1] == "0" and "." in value and (whole := _WHOLE.fullmatch(value)):
        return whole[1]
    return value.encode().lower().decode() if column.ignore_case else str(value)


def texts(values: list[Any], column: Column) -> list[str]:
    """A long word of letters and digits, which most ids are, needs no change."""
    if column.ignore_case:
        return [text(value, column) for value in values]
    return [
        value
        if type(value) is str and _LONGEST_MISSING < len(value) < 99 and value.isalnum()
        else text(value, column)
        for value in values
    ]


def number(value: Any, column: Column) -> float:
    kind = type(value)
    if value is None:
        return math.nan
    if kind is str and _DECIMAL.fullmatch(value):
        value, kind = float(value), float
    if (kind is float or kind is int) and -LARGEST <= value <= LARGEST:
        return float(value)
    return float(cells.as_numbers(_alone(value), column.decimal_comma).clip(-LARGEST, LARGEST)[0])


def numbers(values: list[Any], column: Column) -> Any:
    if set(map(type, values)) <= {int, float, type(None)}:
        with suppress(OverflowError):
            if not (np.abs(found := np.array(values, np.float64)) > LARGEST).any():
                return found
    if (together := _as_strings(values)) is not None:
        return cells.as_numbers(together, column.decimal_comma).clip(-LARGEST, LARGEST)
    return [number(value, column) for value in values]


def seconds(value: Any, column: Column) -> float:
    if value is None:
        return math.nan
    if type(value) is str and not column.time_format and _ISO.fullmatch(value):
        try:
            time = datetime.fromisoformat(value)
            return time.replace(tzinfo=time.tzinfo or UTC).timestamp()
        except ValueError:
            pass
    if type(value) in (int, float) and not column.time_format and 1e9 < value < 1e10:
        return float(value)
    return float(read_seconds(column, _alone(value))[0])


def times(values: list[Any], column: Column) -> Any:
    if column.time_format and (together := _as_strings(values)) is not None:
        return read_seconds(column, together)
    return [seconds(value, column) for value in values]


def items(value: Any, column: Column) -> list[str]:
    if type(value) is str and "[" not in value and column.separator != " ":
        found = value.split(column.separator, lists.MAX_LIST_ITEMS)
    else:
        found = [] if value is None else value
    if type(found) is not list or len(found) > lists.MAX_LIST_ITEMS or not _are_plain(found):
        found = lists.as_lists(_alone(value), column.separator)[1].to_pylist()
    return [text(item, _ITEM) for item in found]


def count_items(value: Any, column: Column) -> int:
    """About how many items a list has, at little cost."""
    if type(value) is not str:
        return len(value) if isinstance(value, list | dict) else 1
    if "[" in value:
        return 1 + max(map(value.count, (column.separator, ",", " ")))
    return 1 + value.count(column.separator)


def weighted_items(value: Any, column: Column) -> tuple[list[str], list[float]]:
    if value is None:
        return [], []
    if pairs := _plain_pairs(value, column):
        names, weights = [name for name, _, _ in pairs], [float(pair[2]) for pair in pairs]
    elif (
        type(value) is dict and len(value) <= lists.MAX_LIST_ITEMS and _are_numbers(value.values())
    ):
        names, weights = list(map(str, value)), list(value.values())
    else:
        _, found, amounts = lists.as_weighted_lists(_alone(value), column.separator)
        names, weights = found.to_pylist(), amounts.clip(-LARGEST, LARGEST).tolist()
    return [text(name, _ITEM) for name in names], weights


def vector(value: Any, column: Column) -> Any:
    if type(value) is list and len(value) == column.length and _are_numbers(value):
        return value
    values = lists.as_vectors(_alone(value), column.separator, column.length)[1]
    return values.clip(-LARGEST, LARGEST) if len(values) else [math.nan] * column.length


_ITEM = Column("", "category", "")


def _are_plain(values: list[Any]) -> bool:
    return set(map(type, values)) <= {str, int}


def _plain_pairs(value: Any, column: Column) -> list[tuple[str, str, str]]:
    """Text such as a:1|b:0.5, cut at each item's last colon; empty if it is anything else."""
    if type(value) is not str or len(value) > lists.MAX_LIST_ITEMS or "[" in value:
        return []
    pairs = [item.rpartition(":") for item in value.split(column.separator)]
    is_plain = all(colon and len(n) < 30 and _DECIMAL.fullmatch(n) for _, colon, n in pairs)
    return pairs if is_plain else []


def _are_numbers(values: Any) -> bool:
    return set(map(type, values)) <= {float, int} and all(abs(v) <= LARGEST for v in values)


def _as_strings(values: list[Any]) -> pa.Array | None:
    """Many strings go to the parser's rules together, which pays their fixed cost once."""
    if len(values) < _MANY or not set(map(type, values)) <= {str, type(None)}:
        return None
    if budget := current_budget():
        budget.check()
    try:
        return pa.array(values, pa.string())
    except ValueError:
        return None


def _size(value: Any) -> int:
    """The number of items in a cell, at any depth."""
    if not isinstance(value, list | dict):
        return 0
    inner = value.values() if isinstance(value, dict) else value
    return len(value) + (sum(map(_size, inner)) if len(value) <= lists.MAX_LIST_ITEMS else 0)


def _alone(value: Any) -> pa.Array:
    """The way into the parser's rules, which take a hundred times as long for one value."""
    if budget := current_budget():
        budget.check()
    try:
        # Arrow would keep the interpreter lock for seconds over a cell that it then refuses.
        if _size(value) > 3 * lists.MAX_LIST_ITEMS:  # an item may be a name and a weight
            raise cells.CellError(0, f"the cell has more than {lists.MAX_LIST_ITEMS:,} items")
        return as_arrow([value])
    except (pa.ArrowException, TypeError, ValueError, RecursionError):
        raise cells.CellError(0, f"a value of type {type(value).__name__} cannot be read") from None
