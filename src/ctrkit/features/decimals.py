"""A quick reader for text that is a short decimal or spells missing, as most numbers are.

Arrow's cast has no spelling for missing, and it is many times slower once any cell fails.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from ctrkit._runtime.jit import kernel, signed, unsigned
from ctrkit.features.cells import MISSING
from ctrkit.features.spans import readable, spells_missing

_LEAST_CELLS = 1025  # more than a `Scorer` reads at once, so that it never waits for a compiler
# So many digits and their power of ten are exact in float64, so the quotient is rounded rightly.
_LONGEST = 15
_POWERS = np.array([10**power for power in range(_LONGEST)], np.float64)
_LONGEST_MISSING = max(map(len, MISSING))
_DOT, _ZERO, _MINUS, _SPACE = b".0- "


def read_decimals(cells: pa.Array) -> tuple[np.ndarray, pa.Array] | None:
    """Returns the numbers, and the cells with a null for each that was read. None if it cannot."""
    if len(cells) < _LEAST_CELLS or cells.type not in (pa.string(), pa.large_string()):
        return None
    if cells.offset:
        cells = pa.concat_arrays([cells])
    validity, offsets, data = cells.buffers()
    bounds = np.frombuffer(offsets, np.int32 if cells.type == pa.string() else np.int64)
    numbers, unread = np.empty(len(cells)), np.zeros(len(cells) // 8 + 1, np.uint8)
    bounds = bounds[: len(cells) + 1].astype(np.int64)
    _read(readable(data), bounds, readable(validity), numbers, unread)
    rest = pa.Array.from_buffers(cells.type, len(cells), [pa.py_buffer(unread), offsets, data])
    return numbers, rest


@kernel
def _read(data: Any, bounds: Any, validity: Any, numbers: Any, unread: Any) -> None:
    for cell in range(len(numbers)):
        start, end, numbers[cell] = bounds[cell], bounds[cell + 1], np.nan
        if start == end or (len(validity) and not validity[cell >> 3] >> (cell & 7) & 1):
            continue
        while start < end - 1 and data[unsigned(start)] == _SPACE:
            start += 1
        is_negative = data[unsigned(start)] == _MINUS
        at, digits, dot = start + is_negative, 0, -1
        while at < end <= start + _LONGEST:
            digit = signed(data[unsigned(at)]) - _ZERO
            if 0 <= digit <= 9:
                digits = 10 * digits + digit
            elif digit == _DOT - _ZERO and dot < 0:
                dot = at
            else:
                break
            at += 1
        if at == end and end - start > is_negative + (dot >= 0):
            size = digits / _POWERS[end - 1 - dot] if dot >= 0 else float(digits)
            numbers[cell] = -size if is_negative else size
        elif end - start > _LONGEST_MISSING or not spells_missing(data, start, end):
            unread[cell >> 3] |= 1 << (cell & 7)
