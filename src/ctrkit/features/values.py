"""What the kinds share for reading Python values.

A kind reads only the usual Python types itself. Any other value, and every mistake, goes to its
Arrow reader, which defines the rule but has a high fixed cost.
"""

import re
from typing import Any

import pyarrow as pa

from ctrkit._runtime.budget import current_budget
from ctrkit.features.cells import CellError
from ctrkit.features.lists import MAX_LIST_ITEMS
from ctrkit.features.numbers import LARGEST
from ctrkit.io.frames import as_arrow
from ctrkit.io.types import plain

DECIMAL = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_MANY = 64


def are_numbers(values: Any) -> bool:
    return set(map(type, values)) <= {float, int} and all(abs(v) <= LARGEST for v in values)


def as_strings(values: list[Any]) -> pa.Array | None:
    """Returns many strings as one Arrow array, to pay the fixed cost once; otherwise None."""
    if len(values) < _MANY or not set(map(type, values)) <= {str, type(None)}:
        return None
    if budget := current_budget():
        budget.check()
    try:
        return pa.array(values, pa.string())
    except ValueError:
        return None


def alone(value: Any) -> pa.Array:
    """Returns one value as an Arrow array. Reading it that way takes a hundred times as long."""
    if budget := current_budget():
        budget.check()
    try:
        # Arrow would keep the interpreter lock for seconds over a cell that it then refuses.
        if _size(value) > 3 * MAX_LIST_ITEMS:  # an item may be a name and a weight
            raise CellError(0, f"the cell has more than {MAX_LIST_ITEMS:,} items")
        return plain(as_arrow([value]))
    except (pa.ArrowException, TypeError, ValueError, RecursionError):
        raise CellError(0, f"a value of type {type(value).__name__} cannot be read") from None


def _size(value: Any) -> int:
    """Counts the items in a cell, at any depth."""
    if not isinstance(value, list | dict):
        return 0
    inner = value.values() if isinstance(value, dict) else value
    return len(value) + (sum(map(_size, inner)) if len(value) <= MAX_LIST_ITEMS else 0)
